#!/usr/bin/env bash
# For a release: makes the present interface the one that later changes are checked against.
#   ./dev run abi/release.sh
set -euo pipefail
cd "$(dirname "$0")/.."

abi/describe.sh
rm -rf abi/released
mkdir abi/released
cp -r include/dlferry abi/dlferry.map abi/layout.c build-abi/libdlferry.abi abi/released
