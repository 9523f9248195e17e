#!/usr/bin/env bash
# Formats the sources in place, or with --check fails if that would change one.
set -euo pipefail

sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

clang_format=(-i)
[[ ${1:-} != --check ]] || clang_format=(--dry-run --Werror)
# The released headers stay as they were released.
sources '*.[ch]' '*.[ch]pp' '*.cu' '*.cuh' ':!abi/released' ':!abi/oldest' | xargs -0 clang-format "${clang_format[@]}"
ruff format --quiet "$@"
cargo fmt --manifest-path bindings/rust/Cargo.toml "$@"
sources 'tests/*.rs' | xargs -0 rustfmt --edition 2024 --config-path bindings/rust "$@"
if (($#)); then sources '*.go' | xargs -0 gofmt -d; else sources '*.go' | xargs -0 gofmt -w; fi
