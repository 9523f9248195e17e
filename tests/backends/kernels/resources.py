"""Fails if a kernel spills, has too many registers or has lost its wide accesses, or the library has another fatbin."""

import re
import subprocess
import sys
from pathlib import Path

CUOBJDUMP, FATBIN, LIBRARY = sys.argv[1:]
# With more, an SM holds fewer than four blocks.
MOST_REGISTERS = 64
# These keep a block of texels on the stack, which must fit in what a driver gives each thread without being asked.
CODECS, MOST_STACK = {"dlf_encode_blocks", "dlf_decode_blocks", "dlf_halve_level"}, 1024
# Kernels behind the headline figures, and the accesses that they depend on.
WIDE_ACCESSES = {
    "dlf_pieces": ["LDG.E.128", "STG.E.128"],
    "dlf_rows_copy128": ["LDG.E.128", "STG.E.128"],
    "dlf_rows_32_to_16": ["LDG.E.128", "STG.E.64"],
    "dlf_rows_16_to_8": ["LDG.E.128", "STG.E.64"],
    "dlf_tiles_copy8": ["LDG.E.128", "STS.128", "STG.E.128"],
    "dlf_tiles_copy16": ["LDG.E.128", "STS.128", "STG.E.128"],
    "dlf_tiles_copy32": ["LDG.E.128", "STS.128", "STG.E.128"],
    "dlf_tiles_ragged_copy8": ["LDG.E.128", "STS.128", "STG.E.128"],
    "dlf_channels_split_8_to_16": ["LDG.E.64", "STG.E.128"],
    "dlf_gather_copy8": ["LDG.E.128", "STG.E.128"],
    "dlf_bricks_copy8": ["LDG.E.128", "STG.E.64"],
    "dlf_bricks_copy32": ["LDG.E.128", "STG.E.128"],
}


def dump(*options: str) -> str:
    return subprocess.run([CUOBJDUMP, *options, FATBIN], check=True, capture_output=True, text=True).stdout


def main() -> int:
    usage = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", dump("-res-usage"))
    faults = [
        f"{name} uses {int(stack) + int(local)} bytes of local memory"
        for name, _, stack, local in usage
        if int(stack) + int(local) > (MOST_STACK if name in CODECS else 0)
    ]
    faults += [
        f"{name} has {registers} registers"
        for name, registers, *_ in usage
        if int(registers) > MOST_REGISTERS and name not in {"dlf_general", *CODECS}
    ]
    faults += [] if Path(FATBIN).read_bytes() in Path(LIBRARY).read_bytes() else ["the library holds another fatbin"]
    faults += [f"{name} is missing" for name in WIDE_ACCESSES.keys() - {name for name, *_ in usage}]

    # One listing for each kernel and architecture.
    listings = dump("-sass", "-fun", ",".join(WIDE_ACCESSES)).split("Function : ")[1:]
    faults += [] if listings else ["there is no machine code"]
    for listing in listings:
        name = listing.split()[0]
        faults += [f"{name} has no {access}" for access in WIDE_ACCESSES[name] if access not in listing]

    print("\n".join(faults) or f"{len(usage)} kernels checked")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
