"""Each language goes from build/dist to a transpose, by the very commands of docs/install.md."""

import re
import shutil

import pytest
from debian import ROOT, Debian, make_stock_root

TRANSPOSED = "1 4 2 5 3 6"
# Each row of the page's table: its folder in tests/packaging, and the page that opens with the same commands.
WAYS = {
    "C, on Debian": ("c", None),
    "C, anywhere": ("c", None),
    "Python": ("python", "python.md"),
    "Rust": ("rust", "rust.md"),
    "Go": ("go", "go.md"),
    "Julia": ("julia", "julia.md"),
}


def commands(way):
    row = re.search(rf"(?m)^\| \[?{way}\b[^|]*\| `(.*?)` \| `(.*?)` \|$", (ROOT / "docs/install.md").read_text())
    return row.groups()


def with_dlferry(way, folder):
    """Gives a machine on which the first command has run in a new project, and the second command."""
    make_stock_root()
    debian = Debian(folder)
    shutil.copytree(ROOT / "tests/packaging" / WAYS[way][0], debian.project, dirs_exist_ok=True)
    if way == "Go":
        debian.run("rm go.mod && go mod init transpose")
    if way == "Julia":
        # Pkg downloads a registry whenever it has none, needed or not. An empty one proves that it is not.
        registry = debian.layer / "root/.julia/registries/Empty/Registry.toml"
        registry.parent.mkdir(parents=True)
        registry.write_text('name = "Empty"\nuuid = "00000000-0000-0000-0000-000000000001"\n[packages]\n')
    add, run = (command.replace("DIST", "/dist") for command in commands(way))
    debian.run(add)
    return debian, run


@pytest.mark.parametrize("way", WAYS)
def test_two_commands_transpose_on_the_cpu_and_with_a_driver_on_the_gpu(way, tmp_path):
    debian, run = with_dlferry(way, tmp_path)
    assert debian.run(run) == TRANSPOSED
    assert "libcuda.so.1" in debian.attempt(f"{run} cuda").stderr
    debian.install_driver()
    assert debian.run(f"{run} cuda") == TRANSPOSED
    if way in ("Rust", "Go", "Julia"):
        assert "/chosen/libdlferry.so" in debian.attempt(f"export DLFERRY_LIBRARY=/chosen/libdlferry.so; {run}").stderr


@pytest.mark.parametrize("way", [way for way, (_, page) in WAYS.items() if page])
def test_each_page_opens_with_those_commands(way):
    opening = "".join((ROOT / "docs" / WAYS[way][1]).read_text().splitlines(keepends=True)[:12])
    assert "\n".join(commands(way)) in opening
