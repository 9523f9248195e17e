"""The manylinux wheels: one for Python 3.11, and one for every later version."""

import sys
from pathlib import Path

import binaries
import notices
from project import DIST, JOBS, ROOT, run

# The user brings these, as with a GPU's driver. The package opens nothing that needs one until it is asked to.
RUNTIMES = ["libucp.so.0", "libucs.so.0", "libOpenCL.so.1", "libvulkan.so.1", "libwgpu_native.so"]


def make_wheel(python: Path, name: str, environments: Path, scratch: Path) -> None:
    work, packers = scratch / name, environments / "dist/bin"
    # The oneAPI plugin needs a later C++ library than manylinux allows.
    options = ["-Dauto_features=enabled", "-Done_api=disabled", f"-Druntimes={(environments / 'runtimes').resolve()}"]
    settings = [f"-Cbuild-dir=build-{name}", f"-Ccompile-args={JOBS}", *(f"-Csetup-args={word}" for word in options)]
    run(python, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", *settings, "--wheel-dir", work, ROOT)

    (wheel,) = work.glob("*.whl")
    run(packers / "wheel", "unpack", wheel, "--dest", work / "unpacked")
    (folder,) = (work / "unpacked").iterdir()
    binaries.finish(folder, environments)
    (metadata,) = folder.glob("*.dist-info")
    notices.write(metadata, environments, [*notices.IN_LIBRARIES, *notices.IN_PYTHON, *notices.IN_PLUGINS])
    run(packers / "wheel", "pack", folder, "--dest-dir", work)

    policy = ["--plat=manylinux_2_28_x86_64", "--only-plat", *(f"--exclude={library}" for library in RUNTIMES)]
    run(packers / "auditwheel", "repair", *policy, "--wheel-dir", DIST, wheel)


def make_wheels(environments: Path, scratch: Path) -> None:
    make_wheel(environments / "dist/bin/python", "wheel-cp311", environments, scratch)
    make_wheel(Path(sys.executable), "wheel-abi3", environments, scratch)
