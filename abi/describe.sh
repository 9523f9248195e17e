#!/usr/bin/env bash
# Prints the interface of the given library, for abidiff, with nothing in it of the machine that built it.
set -euo pipefail

command -v abidw >/dev/null || { echo "Install libabigail: on Debian, the package abigail-tools." >&2 && exit 1; }
abidw --exported-interfaces-only --headers-dir "$(dirname "$0")/../include" --drop-private-types \
  --drop-undefined-syms --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash "$1"
