"""Rewrites the table of formats in docs/arrays.md from the library's own. With --check, it fails if that is stale."""

import re
import sys
from pathlib import Path

from dlferry import ArrayFormat

PAGE = Path(__file__).parents[1] / "docs/arrays.md"
HEADING = "| Format | Number | Channels | Stores | Needs flags |\n|---|---|---|---|---|\n"


def storage(one: ArrayFormat) -> str:
    if one.planes > 1:
        return f"{one.planes} planes of {one.dtype}"
    if one.block_edge > 1:
        return f"{one.values} {one.dtype} a {one.block_edge}x{one.block_edge} block"
    if one.normalized or not one.values:
        return f"{one.dtype}{' codes' if one.normalized else ''}"
    return f"{one.values} {one.dtype} a texel, packed"


def row(one: ArrayFormat) -> str:
    flags = f"{one.flags:#x}" if one.flags else ""
    return f"| `{one.name}` | {one.number:#04x} | {one.channels or '1, 2 or 4'} | {storage(one)} | {flags} |\n"


def main() -> None:
    present = PAGE.read_text()
    table = HEADING + "".join(map(row, ArrayFormat.all()))
    wanted, tables = re.subn(re.escape(HEADING) + r"(\|.*\n)*", table, present)
    if tables != 1:
        sys.exit(f"{PAGE} must have one table that starts with:\n{HEADING}")
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(wanted)
    elif wanted != present:
        sys.exit(f"{PAGE} is stale: ./dev run python scripts/array_formats.py")


if __name__ == "__main__":
    main()
