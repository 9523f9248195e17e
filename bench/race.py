"""Verifies and times dlferry and its peers on one case."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import dlferry
from peers import Job, NumPy, Peer, Run
from scene import Scene

# The median seconds of each contender in one case. A workaround is named "library, workaround".
type Timings = dict[str, float]

# Short calls are timed in a loop of this long, so that reading the clock does not count.
LOOP_SECONDS = 0.005
# They also take this many times as many turns, since a shared core's speed changes from one loop to the next.
SHORT_ROUNDS = 4
# A thread that wakes may share its waker's core until the scheduler parts them, so a short turn is first run this long.
WARM_SECONDS = 0.025
# An idle thread that spins is noticed within this long, which is more than a tick of the kernel's accounts.
GLANCE_SECONDS = 0.005
# OpenMP's may spin for 0.2 s, where compare.py cannot shorten that.
MOST_GLANCES = 60
# A way that takes this many times as long as another peer's is not the fastest, and timing it again would take most of
# the run. PyTorch's plain way is timed in full all the same, since targets name it.
HOPELESS = 3


class WrongResultError(Exception):
    pass


@dataclass
class LeftOut:
    """The contenders that were not timed, each with its reason."""

    # They lack the type or the memory.
    absent: dict[str, str] = field(default_factory=dict)
    # They raised an error, or gave a wrong result.
    broken: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def if_it_fails(self, name: str) -> Iterator[None]:
        """A GPU is at hand rarely, so a peer's failure must not cost the figures of the others."""
        try:
            yield
        except Exception as error:
            if name == "dlferry":
                raise
            self.broken[name] = f"{type(error).__name__}: {error}"


def seconds_per_call(run: Run, calls: int = 1) -> float:
    """The last result is freed only after the clock has stopped."""
    start = time.perf_counter()
    for _ in repeat(None, calls):
        _made = run()
    return (time.perf_counter() - start) / calls


def wait_until_idle() -> None:
    """The last contender's threads would take the next one's cores."""
    for _ in range(MOST_GLANCES):
        start = time.process_time()
        time.sleep(GLANCE_SECONDS)
        if time.process_time() - start < GLANCE_SECONDS / 10:
            return


def warm_up(run: Run) -> None:
    end = time.perf_counter() + WARM_SECONDS
    while time.perf_counter() < end:
        run()


def run_and_wait(run: Run, peer: Peer) -> Any:
    made = run()
    peer.wait()
    return made


def dlferry_way(job: Job, peer: Peer, scene: Scene) -> tuple[Run, str]:
    """Outside the sweep of sizes, it gets the view that the peer gets. Also returns its route."""
    dst, src = job.dst, peer.permuted(job)
    factors: dict[str, Any] = {} if job.scale is None else {"scale": job.scale, "bias": job.bias}
    if job.call == "indexed":
        return partial(dlferry.copy_indexed, dst, src, dst_index=job.dst_rows, src_index=job.src_rows, **factors), ""
    if job.call == "gather":
        dst, src = (side.swapaxes(0, job.index_axis) for side in (dst, src))
        return partial(dlferry.copy_indexed, dst, src, src_index=job.src_rows), ""
    if scene.workload["family"] in ("sizes", "sweep") and not scene.uses_gpu:
        # Each library gets its own tensors, though ours can only be dense. Borrowing a peer's is a fixed cost of the
        # binding, which bindings/python/bench measures.
        dst = dlferry.to(dst, "cpu")
        src = dlferry.to(src, "cpu") if list(job.axes) == sorted(job.axes) else src
    route = dlferry.explain(dst, src, **factors)
    if job.call == "clone":
        return partial(dlferry.to, src, scene.destination, copy=True), route
    return partial(dlferry.copy, dst, src, **factors), route


def verify(scene: Scene, name: str, run: Run) -> float:
    """Returns how long this first call took."""
    scene.wipe()
    start = time.perf_counter()
    made = run()
    seconds = time.perf_counter() - start
    if not scene.is_right(made):
        raise WrongResultError(f"{name} gave a wrong result for the shape {scene.case['from']['shape']}")
    return seconds


def race(scene: Scene, contenders: dict[str, Run], left_out: LeftOut, repeats: int) -> Timings:
    """The run that is verified warms each up. Then they take turns, so that a busy moment falls on all alike."""
    calls, first = {}, {}
    for name, run in contenders.items():
        with left_out.if_it_fails(name):
            first[name] = verify(scene, name, run)
            # On a GPU the first call compiles or loads a kernel, so it says nothing of how long the others take.
            if repeats > 1 and scene.uses_gpu:
                first[name] = seconds_per_call(run)
            # A single repeat is a smoke test.
            is_short = repeats > 1 and first[name] < LOOP_SECONDS
            calls[name] = max(1, int(LOOP_SECONDS / min(seconds_per_call(run) for _ in range(3)))) if is_short else 1
    once = {name: seconds_per_call(contenders[name], calls[name]) if calls[name] > 1 else first[name] for name in calls}
    fastest = min((seconds for name, seconds in once.items() if name != "dlferry"), default=0)
    hopeless = {name for name in calls.keys() - {"dlferry", "pytorch"} if once[name] > HOPELESS * fastest}
    contenders = {name: contenders[name] for name in calls if name not in hopeless}
    samples: dict[str, list[float]] = {name: [once[name]] if name in hopeless else [] for name in calls}
    for _ in range(repeats * (SHORT_ROUNDS if max(calls.values(), default=1) > 1 else 1)):
        for name, run in contenders.items():
            if repeats > 1:
                wait_until_idle()
                if first[name] < 4 * WARM_SECONDS:
                    warm_up(run)
            samples[name].append(seconds_per_call(run, calls[name]))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def time_case(scene: Scene, peers: list[Peer], left_out: LeftOut, repeats: int) -> tuple[Timings, str]:
    """Also returns dlferry's route."""
    jobs: dict[Peer, Job] = {}
    contenders: dict[str, Run] = {}
    for peer in peers:
        with left_out.if_it_fails(peer.name):
            try:
                jobs[peer] = scene.job(peer)
            except TypeError as error:
                left_out.absent[peer.name] = str(error)
                continue
            for way, run in peer.ways(jobs[peer]):
                name = f"{peer.name}, {way}" if way else peer.name
                contenders[name] = partial(run_and_wait, run, peer) if scene.uses_gpu else run
    # A dlferry.Tensor can be neither sliced nor viewed, so dlferry works on a peer's arrays, as it does in use.
    if not scene.uses_gpu:
        jobs[NumPy()] = scene.job(NumPy())
    route = ""
    lenders = [peer for peer, job in jobs.items() if not job.flips]
    if contenders and lenders and not scene.workload["from_c"]:
        contenders["dlferry"], route = dlferry_way(jobs[lenders[0]], lenders[0], scene)
    return race(scene, contenders, left_out, repeats), route
