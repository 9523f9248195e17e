"""Runs one command of the proof so that, whatever it does, the proof goes on."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# Of a longer output, the middle is dropped.
MOST_BYTES = 60_000
# A process that is stuck inside the driver cannot be killed, so it is waited for only this long.
DYING_SECONDS = 2
MPS_CONTROL = "nvidia-cuda-mps-control"
MPS_SECONDS = 6

# The process groups that are running now.
running: set[int] = set()


@dataclass(frozen=True)
class Finished:
    # None if it ran out of time, and negative if a signal ended it.
    status: int | None
    output: str
    # Its standard output, if that was asked for apart.
    answer: str = ""


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def kill_all_that_run() -> None:
    for group in running.copy():
        kill_group(group)


def both_ends(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    text = file.read(MOST_BYTES if size <= MOST_BYTES else MOST_BYTES // 2)
    if size > MOST_BYTES:
        file.seek(size - MOST_BYTES // 2)
        text += b"\n[%d bytes are left out]\n" % (size - MOST_BYTES) + file.read(MOST_BYTES // 2)
    return text.decode(errors="replace")


def run_limited(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, seconds: float, wants_answer: bool = False
) -> Finished:
    """Its children end with it. Output goes to files, since a child that survives would hold a pipe open."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as answer:
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=answer if wants_answer else output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return Finished(127, str(error))
        running.add(process.pid)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            kill_group(process.pid)
            running.discard(process.pid)
        with suppress(subprocess.TimeoutExpired):
            process.wait(DYING_SECONDS)
        answer.seek(0)
        return Finished(status, both_ends(output), answer.read().decode(errors="replace"))


class MpsError(Exception):
    pass


@contextmanager
def private_mps(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Gives the environment of a client. Other programs do not find this daemon, and run as they did."""
    with tempfile.TemporaryDirectory(prefix="dlferry-mps-", ignore_cleanup_errors=True) as folder:
        private = {**environment, "CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}

        def control(*arguments: str, text: str = "") -> None:
            # The daemon outlives this command, so it gets a file and not a pipe.
            with tempfile.TemporaryFile() as output:
                try:
                    subprocess.run(
                        [MPS_CONTROL, *arguments],
                        input=text.encode(),
                        env=private,
                        stdout=output,
                        stderr=output,
                        timeout=MPS_SECONDS,
                        check=True,
                    )
                except (OSError, subprocess.SubprocessError) as error:
                    raise MpsError(f"{error}\n{both_ends(output)}") from error

        control("-d")
        try:
            # The daemon numbers the visible GPUs from 0 for its clients, which must not choose among them again.
            yield {name: value for name, value in private.items() if name != "CUDA_VISIBLE_DEVICES"}
        finally:
            # Without a time it would wait for ever for a server whose client was killed.
            control(text=f"quit -t {MPS_SECONDS // 2}\n")
