#!/usr/bin/env bash
# For a release: makes the present interface the one that later changes are checked against.
#   ./dev run abi/release.sh
set -euo pipefail
cd "$(dirname "$0")/.."

ninja -C build dlferry-library
rm -rf abi/released
mkdir abi/released
cp -r include/dlferry abi/dlferry.map abi/layout.c abi/released
abi/describe.sh build/src/libdlferry.so >abi/released/libdlferry.abi
