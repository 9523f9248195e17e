#!/usr/bin/env bash
# Formats the sources in place, or with --check fails if that would change one.
set -euo pipefail

clang_format=(-i)
[[ ${1:-} != --check ]] || clang_format=(--dry-run --Werror)
# The released headers stay as they were released.
git ls-files -z --cached --others --exclude-standard '*.[ch]' '*.[ch]pp' '*.cu' '*.cuh' ':!abi/released' |
  xargs -0 clang-format "${clang_format[@]}"
ruff format --quiet "$@"
