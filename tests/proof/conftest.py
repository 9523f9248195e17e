import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["DLFERRY_BUILD"])


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """It is moved after it was made, as it is on its way to a GPU. Making it fails if it is too large."""
    made, moved = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("moved") / "the bundle"
    subprocess.run([sys.executable, ROOT / "scripts/bundle.py", "--build", BUILD, "--into", made], check=True)
    return (made / "bundle").rename(moved)


@pytest.fixture
def environment(tmp_path):
    """The stand-ins for NVIDIA's driver and tools, and nothing that leads back to the checkout's code."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("DLFERRY_", "PYTHON"))}
    return kept | {
        "LD_LIBRARY_PATH": str(BUILD / "tests/standin"),
        "PATH": f"{Path(__file__).parent / 'standins'}:{os.environ['PATH']}",
        "MPS_REQUESTS": str(tmp_path / "mps-requests"),
    }
