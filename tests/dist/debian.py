"""A stock Debian 12 with no package manager but its own, no variable set, and nothing of ours but build/dist."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIST = ROOT / "build/dist"
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dlferry"
STOCK = ENVIRONMENTS / "debian-12"
# The toolchains of C and Python. Debian 12 has no Julia, and its Rust and Go are too old, so those are ./dev's.
PACKAGES = "ca-certificates,gcc,libc6-dev,pkgconf,python3-venv"
COMPILERS = ["cargo", "rustc", "go", "julia"]
# Cargo and Go fetch one or two dependencies, in whatever way this machine reaches them.
NETWORK = ["/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt"]


def make_stock_root() -> None:
    if not STOCK.exists():
        unfinished = STOCK.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        subprocess.run(["mmdebstrap", "--variant=minbase", f"--include={PACKAGES}", "--format=directory", "bookworm", unfinished], check=True)
        unfinished.rename(STOCK)


class Debian:
    """What its commands write goes to a layer in `folder`, so the stock root stays as it was made."""

    def __init__(self, folder: Path) -> None:
        self.layer, self.work = folder / "layer", folder / "work"
        self.project = self.layer / "root/transpose"
        for place in self.work, self.project, self.layer / "usr/local/bin":
            place.mkdir(parents=True)
        self.toolchains = (ENVIRONMENTS / "languages").resolve()
        for name in COMPILERS:
            (self.layer / "usr/local/bin" / name).symlink_to(self.toolchains / "bin" / name)

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        mounts: list[str | Path] = ["--overlay-src", STOCK, "--overlay", self.layer, self.work, "/"]
        mounts += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys", "--ro-bind", DIST, "/dist"]
        for path in str(self.toolchains), *NETWORK:
            mounts += ["--ro-bind", path, path]
        # What a login sets, and the way to the network.
        variables = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        variables |= {"HOME": "/root", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
        command = [ENVIRONMENTS / "dist/bin/bwrap", *mounts, "--chdir", "/root/transpose", "bash", "-ec", script]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def run(self, script: str) -> str:
        finished = self.attempt(script)
        assert finished.returncode == 0, f"{script}\n{finished.stdout[-4000:]}\n{finished.stderr[-4000:]}"
        return finished.stdout.strip()

    def install_driver(self) -> None:
        """Puts the stand-in where NVIDIA's driver would be."""
        folder = self.layer / "usr/lib/x86_64-linux-gnu"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "build/tests/standin/libcuda.so.1", folder)
