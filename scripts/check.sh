#!/usr/bin/env bash
# Runs every check, or the named ones. `./dev check` calls it from the repository's root, with the tools on PATH.
set -euo pipefail

sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

# build FOLDER OPTION...
build() {
  [[ -f $1/build.ninja ]] || meson setup "$@" >/dev/null
  ninja -C "$1" --quiet
}

# The main build runs the random tests in full.
test_briefly() { DLFERRY_TEST_PERCENT=10 meson test --no-rebuild --print-errorlogs --no-suite huge -C "$@"; }

build_host_only() { build build-host-only -Dcuda=disabled -Dpython=disabled -Dtools=disabled; }

# sanitize FOLDER SANITIZERS CXXFLAGS OPTION... It runs on the stand-in, which needs no particular architecture: a real driver
# and the sanitizers fight over the address space.
sanitize() {
  build "$1" -Db_sanitize="$2" -Doptimization=1 -Dcpp_args="$3" -Dc_args=-g1 --werror -Dgpu_architectures=90 \
    -Dpython=disabled -Dtools=disabled
  test_briefly "$1" --no-suite machine --timeout-multiplier 3 "${@:4}"
}

check_format() { scripts/format.sh --check; }

check_lint() {
  ruff check --quiet
  sources '*.py' '*.pyi' ':!**/test_*.py' ':!**/conftest.py' ':!**/tests/**' | xargs -0 mypy
  CARGO_TARGET_DIR=$PWD/build/bindings/rust/target \
    cargo clippy --quiet --manifest-path bindings/rust/Cargo.toml --locked --all-targets --features=cudarc,half,ndarray \
    -- -D warnings
  CGO_ENABLED=0 go -C bindings/go vet ./...
  CGO_ENABLED=0 go -C bindings/go vet ../../tests/packaging/go/main.go
  sources '*.sh' dev .ci/run | xargs -0 shellcheck --external-sources
}

check_tidy() {
  ./dev build
  build_host_only
  python3 scripts/tidy.py build build-host-only
}

check_abi() {
  ./dev build
  build_host_only
  pytest -q -p no:cacheprovider abi
}

# Only cuDNN's headers are fetched: the library that they depend on is hundreds of megabytes.
check_cudnn() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/dlferry/cudnn-9.20 manager
  manager=$(type -P micromamba || type -P mamba || type -P conda)
  [[ -d $folder/include ]] || "$manager" create -q -y --prefix "$folder" -c conda-forge --no-deps libcudnn-dev=9.20 >&2
  build build
  PYTHONPATH=build/bindings/python python3 scripts/cudnn_numbers.py "$folder/include/cudnn_graph.h"
}

check_host-only() {
  build_host_only
  test_briefly build-host-only
}

# A test asks for more memory than there is, and must see that fail.
check_asan() {
  ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
    sanitize build-asan address,undefined -g1
}

# Tests that start no thread can have no race, and one instruction set shows those of all.
check_tsan() {
  TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1:die_after_fork=0 \
    sanitize build-tsan thread '-g1 -DHWY_COMPILE_ONLY_STATIC' --no-suite={one-thread,kernels}
}

# `./dev soak dist` adds aarch64, the bundle, and UCX from Rust, Go and Julia.
check_dist() {
  ./dev build
  ./dev dist x86_64 wheels
  pytest -q -p no:cacheprovider tests/dist -k 'not aarch64 and not bundle and not ucx'
}

all=(format lint tidy abi cudnn host-only asan tsan dist)
(($#)) || set -- "${all[@]}"
for name; do
  declare -F "check_$name" >/dev/null || { echo "There is no check '$name'. There are: ${all[*]}" >&2 && exit 2; }
done

failed=()
for name; do
  echo "== $name"
  start=$SECONDS
  # Not in a condition, which would switch `set -e` off inside the check.
  set +e
  (set -e && "check_$name")
  status=$?
  set -e
  ((status == 0)) || failed+=("$name")
  echo "== $name took $((SECONDS - start)) s"
done
((${#failed[@]} == 0)) || echo "Failed: ${failed[*]}"
echo "$(($# - ${#failed[@]})) passed, ${#failed[@]} failed"
((${#failed[@]} == 0))
