"""The measurement of ucx_bench.py, which first gives it a network of its own."""

import multiprocessing
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import dlferry
import torch
import torch.distributed as gloo
from dlferry import ucx

# UCX_TLS for dlferry, and for ucx_perftest. With "self", UCX reaches no other process, so dlferry uses its own socket,
# as it does by default between machines that have no RDMA.
TRANSPORTS = {"shared memory": ("all", "sm"), "TCP on loopback": ("self", "tcp")}
# For each group of rows: what is sent, what it is measured beside, and the ratio to reach.
TARGETS = {
    "square": [("dense", "ucx_perftest", 0.85), ("transposed", "gloo", 2.0)],
    "scattered": [("scattered", "one tensor", 0.8), ("scattered", "gather and gloo", 2.0)],
    "tall": [("tall", "transposed first", 1.0)],
}
PIECE_BYTES = 4096
TIMEOUT = 120


@dataclass(frozen=True)
class Setup:
    edge: int
    count: int
    pieces: int
    groups: list[str]
    store: str
    port: int
    token: str


@dataclass(frozen=True)
class Way:
    """Both processes make the same tensors, so that the receiver knows what must arrive."""

    send: Callable[[ucx.Connection], object]
    receive: Callable[[ucx.Connection], object]
    result: Any
    is_right: Callable[[], bool]
    nbytes: int
    count: int


def empty(shape: tuple[int, ...], dtype: str) -> Any:
    """On huge pages, as ucx_perftest's buffers are. PyTorch's own tensors are not."""
    return torch.from_dlpack(dlferry.empty(shape, dtype, "cpu"))


def counting(rows: int, columns: int) -> Any:
    return torch.arange(rows * columns, out=empty((rows * columns,), "int32")).reshape(rows, columns)


def square_ways(setup: Setup) -> dict[str, Way]:
    x, result = counting(setup.edge, setup.edge), counting(setup.edge, setup.edge)

    def way(send: Callable[[Any], object], receive: Callable[[Any], object], expected: Any) -> Way:
        return Way(send, receive, result, lambda: torch.equal(result, expected), x.nbytes, setup.count)

    return {
        "dense": way(lambda peer: peer.send(x), lambda peer: peer.receive_into(result), x),
        "transposed": way(lambda peer: peer.send(x.T), lambda peer: peer.receive_into(result), x.T),
        "gloo": way(lambda _: gloo.send(x.T.contiguous(), 0), lambda _: gloo.recv(result, 1), x.T),
    }


def scattered_ways(setup: Setup) -> dict[str, Way]:
    count, slots, width = setup.pieces, setup.pieces * 5 // 4, PIECE_BYTES // 4
    pool, result, packed = counting(slots, width), counting(slots, width), empty((count, width), "int32")
    random = torch.Generator().manual_seed(1)
    read, written = (torch.randperm(slots, generator=random)[:count] for _ in range(2))

    def scatter_from_gloo(_: object) -> None:
        gloo.recv(packed, 1)
        result.index_copy_(0, written, packed)

    def is_scattered() -> bool:
        return all(torch.equal(result[a], pool[b]) for a, b in zip(written.split(256), read.split(256), strict=True))

    def way(send: Callable[[Any], object], receive: Callable[[Any], object], is_right: Callable[[], bool]) -> Way:
        return Way(send, receive, result, is_right, packed.nbytes, 2)

    return {
        "scattered": way(
            lambda peer: peer.send(pool, src_index=read),
            lambda peer: peer.receive_into(result, dst_index=written),
            is_scattered,
        ),
        "one tensor": way(
            lambda peer: peer.send(pool[:count]),
            lambda peer: peer.receive_into(result[:count]),
            lambda: torch.equal(result[:count], pool[:count]),
        ),
        "gather and gloo": way(
            lambda _: gloo.send(torch.index_select(pool, 0, read, out=packed), 0), scatter_from_gloo, is_scattered
        ),
    }


def tall_ways(setup: Setup) -> dict[str, Way]:
    rows = 40 * setup.pieces
    x, result, turned = counting(rows, 16).view(torch.uint8), empty((64, rows), "uint8"), empty((64, rows), "uint8")
    dlferry.copy(turned, x.T)

    def transpose_and_send(peer: ucx.Connection) -> None:
        dlferry.copy(turned, x.T)
        peer.send(turned)

    def way(send: Callable[[Any], object]) -> Way:
        return Way(
            send, lambda peer: peer.receive_into(result), result, lambda: torch.equal(result, turned), x.nbytes, 2
        )

    return {"tall": way(lambda peer: peer.send(x.T)), "transposed first": way(transpose_and_send)}


WAYS = {"square": square_ways, "scattered": scattered_ways, "tall": tall_ways}


def join_gloo(setup: Setup, rank: int) -> None:
    gloo.init_process_group("gloo", init_method=f"file://{setup.store}", rank=rank, world_size=2)


def sender(setup: Setup, orders: Connection) -> None:
    join_gloo(setup, 1)
    for group in setup.groups:
        ways = WAYS[group](setup)
        for transports, _ in TRANSPORTS.values():
            os.environ["UCX_TLS"] = transports
            with ucx.connect("127.0.0.1", setup.port, token=setup.token, timeout=TIMEOUT) as peer:
                while name := orders.recv():
                    for _ in range(1 + ways[name].count):
                        ways[name].send(peer)


def bytes_per_second(name: str, way: Way, peer: ucx.Connection, orders: Connection) -> float:
    orders.send(name)
    way.receive(peer)
    way.result.zero_()
    # The sender has prepared one tensor meanwhile, so the clock starts when that one is here.
    way.receive(peer)
    start = time.perf_counter()
    for _ in range(way.count - 1):
        way.receive(peer)
    seconds = time.perf_counter() - start
    if not way.is_right():
        sys.exit(f"A tensor arrived wrong: {name}.")
    return (way.count - 1) * way.nbytes / seconds


def perftest(size: int, count: int, transports: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["ucx_perftest", "-t", "tag_bw", "-s", str(size), "-n", str(count), "-w", "2", "-f", "-p", str(port)]
    # With UCX's default segments it would be far slower on TCP.
    env = os.environ | {"UCX_TLS": transports, "UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
    # It says that it listens only if its output is not buffered.
    with subprocess.Popen(["stdbuf", "-oL", *command], stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            assert server.stdout
            next(line for line in server.stdout if "Waiting for connection" in line)
            report = subprocess.check_output([*command, "127.0.0.1"], text=True, timeout=TIMEOUT, env=env)
        finally:
            server.kill()
    # Iterations, three latencies, and then the average and the overall bandwidth in MiB/s.
    return float(report.splitlines()[-1].split()[5]) * 2**20


def measure(
    ways: dict[str, Way], peer: ucx.Connection, orders: Connection, rounds: int, transports: str
) -> dict[str, float]:
    speeds: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        if dense := ways.get("dense"):
            speeds["ucx_perftest"].append(perftest(dense.nbytes, dense.count, transports))
        for name, way in ways.items():
            speeds[name].append(bytes_per_second(name, way, peer, orders))
    orders.send(None)
    return {name: statistics.median(found) for name, found in speeds.items()}


def run(edge: int, count: int, pieces: int, rounds: int, only: str | None) -> list[dict[str, Any]]:
    os.environ.update(UCX_NET_DEVICES="lo", GLOO_SOCKET_IFNAME="lo", UCX_WARN_INVALID_CONFIG="n")
    token = secrets.token_hex()
    rows: dict[str, list[dict[str, Any]]] = {name: [] for name in TRANSPORTS}
    with tempfile.TemporaryDirectory() as folder, ucx.listen(token=token) as listener:
        setup = Setup(edge, count, pieces, [only] if only else list(TARGETS), f"{folder}/store", listener.port, token)
        orders, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=sender, args=(setup, theirs), daemon=True)
        process.start()
        join_gloo(setup, 0)
        for group in setup.groups:
            ways = WAYS[group](setup)
            for name, (transports, for_perftest) in TRANSPORTS.items():
                os.environ["UCX_TLS"] = transports
                with listener.accept(timeout=TIMEOUT) as peer:
                    speeds = measure(ways, peer, orders, rounds, for_perftest)
                rows[name] += [
                    {
                        "way": name,
                        "tensor": ours,
                        "peer": other,
                        "ours": speeds[ours],
                        "theirs": speeds[other],
                        "target": at,
                    }
                    for ours, other, at in TARGETS[group]
                ]
        process.join()
    return [row for found in rows.values() for row in found]
