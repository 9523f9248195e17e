"""Compares the library's cudnnDataType_t numbers with those in the given cudnn_graph.h, both ways."""

import re
import sys
from pathlib import Path

import dlferry

# Those whose names are not simply ours in capitals. None has no counterpart.
NAMES = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "HALF": "float16",
    "BOOLEAN": "bool",
    "FP8_E4M3": "float8_e4m3fn",
    "FP8_E5M2": "float8_e5m2",
    "FP8_E8M0": "float8_e8m0fnu",
    "FP4_E2M1": "float4_e2m1fn",
    "COMPLEX_FP32": "complex64",
    "COMPLEX_FP64": "complex128",
    "FAST_FLOAT_FOR_FP8": None,
}


def our_name(number: int) -> str | None:
    try:
        name = dlferry.dtype_from_cudnn(number)
    except dlferry.UnsupportedError:
        return None
    return name if dlferry.dtype_to_cudnn(name) == number else f"{name}, but not back"


def main() -> None:
    entries = re.findall(r"CUDNN_DATA_(\w+)[ A-Z_]*= (\d+),", Path(sys.argv[1]).read_text())
    theirs = {int(number): NAMES.get(name, name.lower()) for name, number in entries}
    wrong = [number for number in range(256) if our_name(number) != theirs.get(number)]
    for number in wrong:
        print(f"{number} is {theirs.get(number)} in cuDNN, and {our_name(number)} here")
    print(f"{len(theirs)} numbers in the header, {len(wrong)} wrong")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
