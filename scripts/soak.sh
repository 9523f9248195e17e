#!/usr/bin/env bash
# The long forms of the tests. `./dev soak` calls it from the repository's root, with the tools on PATH.
#
#   DLFERRY_TEST_SECONDS   600; how long the load, and each fuzz target, runs
#   DLFERRY_TEST_PERCENT   1000; how many rounds the random tests make, against those of `./dev test`
#   DLFERRY_FUZZ_TARGETS   all; names such as "tensors names"
set -euo pipefail
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

seconds=${DLFERRY_TEST_SECONDS:-600}
percent=${DLFERRY_TEST_PERCENT:-1000}
unset DLFERRY_TEST_SECONDS DLFERRY_TEST_PERCENT

# What parses, checks and plans. The kernels come as they are from the main build, which keeps this one short.
instrumented=(src/{api,core,plan}/*.cpp src/transfer/transfer.cpp src/backends/{plugin/file,cuda/array_rules}.cpp
  ucx/src/{chunks,error,wire}.cpp)

clang() {
  local gcc
  gcc=$(dirname "$(realpath "$(g++ -print-libgcc-file-name)")")
  # shellcheck disable=SC2046
  ccache clang++-22 --gcc-install-dir="$gcc" --sysroot="$(g++ -print-sysroot)" -isystem "$gcc/../../../../include" \
    $(pkg-config --cflags cuda-12.9) -Iinclude -Isrc -Ibuild/src -Itests -Iucx/src -std=c++20 -O1 -gline-tables-only -w \
    -fsanitize=address,undefined -fno-sanitize-recover=all "$@"
}

# Compiles each source for libFuzzer, and prints its object's name.
instrument() {
  for source; do
    mkdir -p "build/fuzz/${source%/*}"
    clang -fsanitize=fuzzer-no-link -c "$source" -o "build/fuzz/$source.o" || return
    echo "build/fuzz/$source.o"
  done
}

# run_suites PERCENT OPTION...: of `meson test`, in the main build.
run_suites() {
  ./dev build
  DLFERRY_TEST_PERCENT=$1 meson test -C build --no-rebuild --print-errorlogs --timeout-multiplier 0 "${@:2}"
}

# Each target keeps its corpus in build/fuzz, and an input that fails goes there too: give that file to the target's
# program to repeat the failure.
soak_fuzz() {
  local name objects all=()
  ninja -C build --quiet src/libdlferry-internals.a tests/support/libsupport.a tests/standin/libcuda.so.1 \
    tests/fuzz/any-table.so
  for name in $(git grep -l '^bool try_input(.*{' tests/fuzz); do all+=("$(basename "$name" .cpp)"); done
  objects=$(instrument "${instrumented[@]}" tests/fuzz/{descriptor,target}.cpp)
  for name in ${DLFERRY_FUZZ_TARGETS:-${all[*]}}; do
    # shellcheck disable=SC2046,SC2086
    clang -fsanitize=fuzzer $(instrument "tests/fuzz/$name.cpp") $objects build/tests/support/libsupport.a \
      build/src/libdlferry-internals.a -Wl,-rpath,"$(pkg-config --variable=libdir libhwy)" -o "build/fuzz/$name"
    mkdir -p "build/fuzz/$name-corpus"
    TIMEFORMAT="$name: %0R s on the clock, %0U s of user time and %0S s of system time"
    time LD_LIBRARY_PATH=build/tests/standin STANDIN_GPUS=2 STANDIN_MEMORY_MIB=256 DLFERRY_PLUGIN_PATH='' \
      DLFERRY_ANY_TABLE_PLUGIN=$PWD/build/tests/fuzz/any-table.so "build/fuzz/$name" -max_total_time="$seconds" \
      -max_len=1024 -len_control=0 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="build/fuzz/$name-" \
      "build/fuzz/$name-corpus"
  done
}

soak_load() { DLFERRY_TEST_SECONDS=$seconds run_suites 100 --suite load --verbose; }

soak_faults() { run_suites "$percent" --suite faults; }

soak_random() { run_suites "$percent" --suite transfer --suite host --suite kernels --suite plugins; }

# Only src/ and the stand-in's copy of the kernels are compiled anew: the tests come from the compiler's cache.
soak_coverage() {
  need_environment coverage
  [[ -f build-coverage/build.ninja ]] ||
    CXX="$PWD/scripts/cover.sh $CXX" meson setup build-coverage -Dcpp_link_args=--coverage \
      -D{python,tools,ucx,opencl,vulkan,web_gpu,one_api,rocm,vpi}=disabled >/dev/null
  find build-coverage -name '*.gcda' -delete
  DLFERRY_TEST_PERCENT=10 meson test -C build-coverage --print-errorlogs --timeout-multiplier 10 \
    --suite={standin,host,kernels,plugins,fuzz,faults}
  "$environments/coverage/bin/gcovr" build-coverage --filter src/ --merge-mode-functions=merge-use-line-min \
    --gcov-ignore-parse-errors=all --txt --fail-under-line 90
}

soak_dist() {
  ./dev dist
  pytest -q -p no:cacheprovider tests/dist --durations=0
}

# Runs the host's kernels on NEON, and a whole transfer on the stand-in. An emulator says nothing of speed.
soak_aarch64() {
  type -P qemu-aarch64 mmdebstrap >/dev/null || { echo "This needs Debian's qemu-user and mmdebstrap." >&2 && exit 1; }
  need_environment aarch64
  python3 scripts/dist/emulate.py "$environments"
}

# The oldest and the newest toolkit that we accept each build the library, which then runs on the stand-in.
soak_toolkits() {
  local toolkit
  ./dev build
  for toolkit in cuda-12.8 cuda-13; do
    need_environment $toolkit
    [[ -f build-$toolkit/build.ninja ]] ||
      meson setup build-$toolkit --native-file <(echo "[binaries]"$'\n'"nvcc = '$environments/$toolkit/bin/nvcc'") \
        -Dauto_features=disabled -Dcuda=enabled --werror >/dev/null
    ninja -C build-$toolkit --quiet
    # The tests' own RPATH leads to the main build, so the library is put ahead of it.
    LD_PRELOAD=build-$toolkit/src/libdlferry.so.0 LD_LIBRARY_PATH=build/tests/standin STANDIN_GPUS=2 DLFERRY_TEST_GPUS=2 \
      DLFERRY_TEST_PERCENT=10 build/tests/contract --rng-seed=1 '[transfer]~[huge]~[host]'
  done
}

soak_candle() {
  ./dev build
  meson test -C build --no-rebuild --print-errorlogs --benchmark --suite candle
  CARGO_TARGET_DIR=$PWD/build/bindings/rust/target \
    cargo clippy --quiet --manifest-path bindings/rust/Cargo.toml --locked --all-targets --features=candle,cudarc -- -D warnings
}

all=(fuzz load faults random coverage dist aarch64 toolkits candle)
(($#)) || set -- "${all[@]}"
for name; do
  declare -F "soak_$name" >/dev/null || { echo "There is no soak '$name'. There are: ${all[*]}" >&2 && exit 2; }
done
for name; do
  echo "== $name"
  "soak_$name"
done
