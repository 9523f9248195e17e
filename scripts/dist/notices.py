"""The notices of others' code in what we publish. Their texts come from the packages that the code came from."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from project import TOOLS

NAME = "THIRD-PARTY-NOTICES.txt"
# What is compiled or copied into each part, by the names of its conda packages.
IN_LIBRARIES = ["dlpack", "libhwy", "libsodium", "libstdcxx", "libgcc"]
IN_COMMAND = ["cli11", "nlohmann_json"]
IN_PYTHON = ["nanobind"]
IN_PLUGINS = ["opencl-headers", "libvulkan-headers", "webgpu-headers"]


def records(prefix: Path) -> list[dict[str, Any]]:
    return [json.loads(file.read_bytes()) for file in sorted(prefix.glob("conda-meta/*.json"))]


def owners(files: Iterable[str]) -> list[str]:
    """The packages of the tools' environment that hold a file whose path ends in one of these."""
    endings = tuple(f"/{file}" for file in files)
    return [record["name"] for record in records(TOOLS) if any(f"/{file}".endswith(endings) for file in record["files"])]


def notice(record: dict[str, Any]) -> str:
    package = Path(record["link"]["source"])
    if not package.is_dir():
        sys.exit(f"The licence of {record['name']} was in {package}, which is gone. Delete ./dev's tools, and try again.")
    # GCC's packages install their licence, and the others leave it in the package manager's cache.
    files = [*package.glob("info/licenses/**/*"), *package.glob("share/licenses/**/*")]
    texts = [file.read_text(errors="replace").strip() for file in sorted(files) if file.is_file()]
    if not texts:
        sys.exit(f"{package} holds no licence.")
    return "\n\n".join([f"{'=' * 80}\n{record['name']} {record['version']}\n{'=' * 80}", *texts])


def write(folder: Path, environments: Path, packages: Iterable[str]) -> None:
    installed = {record["name"]: record for prefix in (environments / "runtimes/main", TOOLS) for record in records(prefix)}
    opening = "dlferry holds code of the projects below. These terms are theirs, and say nothing of dlferry's own."
    folder.mkdir(parents=True, exist_ok=True)
    (folder / NAME).write_text("\n\n".join([opening, *(notice(installed[name]) for name in sorted({*packages}))]) + "\n")
