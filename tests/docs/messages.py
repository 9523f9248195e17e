#!/usr/bin/env python3
"""A message that any language can cause spells no name of C's, except options.NAME, which each binding respells."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
RESPELLED = "dtype|axes|axis|bias|block|color|pairs|run_on|(tensor_)?scale(_out)?|(dst|src)_index|(source_)?stream"
C_NAME = re.compile(rf"\b(dlf_\w+|DLF_\w+|(desc|limits)\.\w+|options\.(?!({RESPELLED})\b)\w+)")
# Mistakes that no binding lets its caller make, those of a plugin's author, and includes.
ONLY_FROM_C = [
    "dlf_plugin",
    "DLF_PLUGIN",
    ".reserved",
    ".hpp",
    "mechanism is",
    "options.axis_count is 0",
    "options.axis_count is {}; it must be 0",
    "options.block_count is",
    "options.flags has the bits",
    "options.flags lacks",
]


def faults() -> Iterator[str]:
    for file in sorted([*ROOT.glob("src/**/*.?pp"), *ROOT.glob("ucx/src/*.?pp")]):
        for message in STRING.findall(file.read_text()):
            if (name := C_NAME.search(message)) and not any(words in message for words in ONLY_FROM_C):
                yield f"{file.relative_to(ROOT)} spells {name[0]} in {message}"


sys.exit("\n".join(faults()) or None)
