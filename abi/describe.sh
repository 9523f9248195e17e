#!/usr/bin/env bash
# Builds the library with debug information, and describes its interface in build-abi/libdlferry.abi.
set -euo pipefail
cd "$(dirname "$0")/.."

command -v abidw >/dev/null || { echo "Install libabigail: on Debian, the package abigail-tools." >&2 && exit 1; }
[[ -f build-abi/build.ninja ]] || meson setup build-abi --buildtype=debug --werror --auto-features=disabled >/dev/null
ninja -C build-abi --quiet
abidw --exported-interfaces-only --headers-dir include --drop-private-types --drop-undefined-syms --no-corpus-path \
  --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash --out-file build-abi/libdlferry.abi \
  build-abi/src/libdlferry.so
