# shellcheck shell=bash
# Sourced by ./dev: puts the tools of environment.yml on PATH, making or updating that environment first.
# Without a package manager it accepts the system's tools, or says what they lack.

environment=${XDG_CACHE_HOME:-$HOME/.cache}/dlferry/env
# The copy of environment.yml that the environment was last made from.
made_from=$environment/environment.yml

make_environment() {
  local manager=$1 verb=(env create)
  if [[ -d $environment/conda-meta ]]; then
    verb=(env update)
    # micromamba's update would also upgrade what already suffices.
    [[ $manager != micromamba ]] || verb=(install)
  fi
  echo "Bringing the tools in $environment up to date with $manager. The first time takes a few minutes." >&2
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$manager" "${verb[@]}" --prefix "$environment" --file environment.yml >&2
  cp environment.yml "$made_from"
}

compiles() { "${CXX:-c++}" -std=c++20 -fsyntax-only -xc++ - <<<"$1" 2>/dev/null; }

require_system_tools() {
  local missing=()
  command -v meson >/dev/null || missing+=("Meson 1.4 or later")
  command -v ninja >/dev/null || missing+=("Ninja")
  command -v pkg-config >/dev/null || missing+=("pkg-config")
  compiles '#include <format>' || missing+=("GCC 13 or later, as c++ or in \$CXX")
  compiles $'#include <dlpack/dlpack.h>\nstatic_assert(DLPACK_MINOR_VERSION >= 3);' || missing+=("DLPack 1.3 or later")
  pkg-config --exists 'libhwy >= 1.4' 2>/dev/null || missing+=("Highway 1.4 or later")
  [[ $1 != test ]] || pkg-config --exists 'catch2-with-main >= 3' 2>/dev/null || missing+=("Catch2 3")
  ((${#missing[@]})) || return 0
  {
    echo "Install micromamba (https://mamba.readthedocs.io), mamba or conda, and ./dev will fetch every tool itself."
    echo "Or install these, and for CUDA the CUDA 12.9 toolkit:"
    printf '  %s\n' "${missing[@]}"
  } >&2
  exit 1
}

# $1 is the command of ./dev that the tools are for.
enter_environment() {
  local manager
  if ! cmp -s environment.yml "$made_from"; then
    for manager in micromamba mamba conda ''; do
      ! type -P "$manager" >/dev/null || break
    done
    if [[ -z $manager ]]; then
      require_system_tools "$1"
      return
    fi
    make_environment "$manager"
  fi
  # Not activated, since that would inject compiler flags such as -DNDEBUG.
  export PATH=$environment/bin:$PATH CC='ccache gcc' CXX='ccache g++'
  export PKG_CONFIG_PATH=$environment/lib/pkgconfig:$environment/share/pkgconfig
  # Paths below the checkout are hashed as relative ones, so that every checkout shares one compiler cache.
  export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
}
