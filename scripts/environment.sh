# shellcheck shell=bash
# Sourced by ./dev: puts the tools of environment.yml on PATH, making or updating that environment first.
# Without a package manager it accepts the system's tools, or says what they lack.

environments=${XDG_CACHE_HOME:-$HOME/.cache}/dlferry
environment=$environments/env
languages=$environments/languages
peer_wheels=$environments/peers/wheels
# Where the plugins' runtimes are, once enter_runtimes has installed them.
runtimes=

# Makes the environment $1 from the file $2, or with $3 from its lines above "From here on: $3". Nothing is done if the
# environment was last made from that text, or from that and more. Fails without a package manager.
make_environment() {
  local manager wanted verb=(env create)
  wanted=$(sed "/# From here on: ${3:-nothing}/,\$d" "$2")
  [[ ! -f $1/environment.yml || $(<"$1/environment.yml")$'\n' != "$wanted"$'\n'* ]] || return 0
  for manager in micromamba mamba conda ''; do
    ! type -P "$manager" >/dev/null || break
  done
  [[ -n $manager ]] || return 1
  if [[ -d $1/conda-meta ]]; then
    verb=(env update)
    # micromamba's update would also upgrade what already suffices.
    [[ $manager != micromamba ]] || verb=(install)
  fi
  echo "Bringing $1 up to date with $manager. The first time takes a few minutes." >&2
  mkdir -p "${1%/*}"
  echo "$wanted" >"$1.yml"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$manager" "${verb[@]}" --prefix "$1" --file "$1.yml" >&2 || exit
  mv "$1.yml" "$1/environment.yml"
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
    echo "Or install these, and for CUDA a toolkit from 12.8 to 13.x:"
    printf '  %s\n' "${missing[@]}"
  } >&2
  exit 1
}

# The plugins' runtimes are large, and their libraries would clash with those of the tools, so they live apart.
enter_runtimes() {
  local folder=$environments/runtimes
  make_environment "$folder/main" plugins/runtimes/main.yml || return 0
  make_environment "$folder/pocl" plugins/runtimes/pocl.yml || return 0
  make_environment "$folder/tools" plugins/runtimes/tools.yml || return 0
  runtimes=$folder
  local vendors=$runtimes/main/etc/OpenCL/vendors
  [[ -e $vendors/pocl.icd ]] || cp "$runtimes/pocl/etc/OpenCL/vendors/pocl.icd" "$vendors"
  # A caller who names the machine's own drivers gets those. PoCL is for the tests alone, since it can crash lavapipe.
  export OCL_ICD_VENDORS=${OCL_ICD_VENDORS:-$vendors/intel-ocl-cpu.icd}
  export VK_DRIVER_FILES=${VK_DRIVER_FILES:-${VK_ICD_FILENAMES:-$runtimes/main/share/vulkan/icd.d}}
}

# For what the system's tools cannot stand in for. $1 names a file of scripts/environments.
need_environment() {
  make_environment "$environments/$1" "scripts/environments/$1.yml" ||
    { echo "This needs micromamba (https://mamba.readthedocs.io), mamba or conda." >&2 && exit 1; }
}

# The peers of the benchmark and the tests that the tools' environment lacks. OpenCV is its makers' wheel, which is a
# tenth of conda-forge's. Wheels go in Python's user folder, since Meson gives each test a PYTHONPATH of its own.
enter_peers() {
  local folder wheels=('opencv-python-headless==5.1.*' torchao==0.18.0 ispc-texcomp==1.0.1 texture2ddecoder==1.0.6)
  make_environment "$environments/peers" scripts/environments/peers.yml || return 0
  export DLFERRY_ONEDNN=$environments/peers/lib/libdnnl.so.3 PYTHONUSERBASE=$peer_wheels
  folder=$(python3 -c 'import site; print(site.getusersitepackages())')
  cmp -s - "$folder/installed.txt" <<<"${wheels[*]}" && return
  rm -rf "$peer_wheels"
  python3 -m pip install --quiet --no-deps --no-compile --target "$folder" "${wheels[@]}" >&2
  echo "${wheels[*]}" >"$folder/installed.txt"
}

# $1 is the command of ./dev that the tools are for.
enter_environment() {
  # Tests are told by Meson which plugins to use.
  [[ ! $1 =~ ^(run|bench|compare)$ ]] ||
    export DLFERRY_PLUGIN_PATH=${DLFERRY_PLUGIN_PATH:+$DLFERRY_PLUGIN_PATH:}$PWD/build/plugins
  [[ $1 == demo || $1 == install || $1 == format ]] || enter_runtimes
  # Only what runs the bindings' compilers waits for them. Without a package manager, those of the system serve.
  [[ ! $1 =~ ^(test|check|format|soak|dist)$ ]] || make_environment "$languages" bindings/languages.yml || :
  local unneeded=
  case $1 in
  demo | install | bench) unneeded=tests ;;
  build | test | bundle | dist | compare) unneeded=checks ;;
  esac
  if ! make_environment "$environment" environment.yml $unneeded; then
    require_system_tools "$1"
    return
  fi
  # Not activated, since that would inject compiler flags such as -DNDEBUG.
  export PATH=$environment/bin:$languages/bin:$PATH CC='ccache gcc' CXX='ccache g++'
  export PKG_CONFIG_PATH=$environment/lib/pkgconfig:$environment/share/pkgconfig
  # Paths below the checkout are hashed as relative ones, so that every checkout shares one compiler cache.
  export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
  [[ $1 != run ]] || export PYTHONUSERBASE=$peer_wheels
  [[ $1 != test && $1 != compare ]] || enter_peers
}
