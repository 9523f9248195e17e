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
# What is sent, dlferry's peer for it, and the ratio to reach.
TARGETS = [("dense", "ucx_perftest", 0.85), ("transposed", "gloo", 2.0)]
TIMEOUT = 120


@dataclass(frozen=True)
class Setup:
    edge: int
    count: int
    store: str
    port: int
    token: str


def square(edge: int) -> Any:
    """On huge pages, as ucx_perftest's buffers are. PyTorch's own tensors are not."""
    values = torch.arange(edge * edge, dtype=torch.int32).reshape(edge, edge)
    return torch.from_dlpack(dlferry.to(values, "cpu", copy=True))


def join_gloo(setup: Setup, rank: int) -> None:
    gloo.init_process_group("gloo", init_method=f"file://{setup.store}", rank=rank, world_size=2)


def sender(setup: Setup, orders: Connection) -> None:
    join_gloo(setup, 1)
    tensor = square(setup.edge)
    for transports, _ in TRANSPORTS.values():
        os.environ["UCX_TLS"] = transports
        with ucx.connect("127.0.0.1", setup.port, token=setup.token, timeout=TIMEOUT) as peer:
            ways: dict[str, Callable[[], object]] = {
                "dense": lambda: peer.send(tensor),
                "transposed": lambda: peer.send(tensor.T),
                "gloo": lambda: gloo.send(tensor.T.contiguous(), 0),
            }
            while way := orders.recv():
                for _ in range(1 + setup.count):
                    ways[way]()


def bytes_per_second(setup: Setup, receive: Callable[[Any], object], result: Any, expected: Any) -> float:
    receive(result)
    result.zero_()
    # The sender has prepared one tensor meanwhile, so the clock starts when that one is here.
    receive(result)
    start = time.perf_counter()
    for _ in range(setup.count - 1):
        receive(result)
    seconds = time.perf_counter() - start
    if not torch.equal(result, expected):
        sys.exit("A tensor arrived wrong.")
    return float((setup.count - 1) * result.nbytes / seconds)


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


def measure(setup: Setup, peer: ucx.Connection, orders: Connection, rounds: int, transports: str) -> dict[str, float]:
    tensor, result = square(setup.edge), square(setup.edge)
    ways: dict[str, tuple[Callable[[Any], object], Any]] = {
        "dense": (peer.receive_into, tensor),
        "transposed": (peer.receive_into, tensor.T),
        "gloo": (lambda into: gloo.recv(into, 1), tensor.T),
    }
    speeds: dict[str, list[float]] = {way: [] for way in ("ucx_perftest", *ways)}
    for _ in range(rounds):
        speeds["ucx_perftest"].append(perftest(tensor.nbytes, setup.count, transports))
        for way, (receive, expected) in ways.items():
            orders.send(way)
            speeds[way].append(bytes_per_second(setup, receive, result, expected))
    orders.send(None)
    return {way: statistics.median(found) for way, found in speeds.items()}


def run(edge: int, count: int, rounds: int) -> list[dict[str, Any]]:
    os.environ.update(UCX_NET_DEVICES="lo", GLOO_SOCKET_IFNAME="lo", UCX_WARN_INVALID_CONFIG="n")
    token = secrets.token_hex()
    rows = []
    with tempfile.TemporaryDirectory() as folder, ucx.listen(token=token) as listener:
        setup = Setup(edge, count, f"{folder}/store", listener.port, token)
        orders, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=sender, args=(setup, theirs), daemon=True)
        process.start()
        join_gloo(setup, 0)
        for name, (transports, for_perftest) in TRANSPORTS.items():
            os.environ["UCX_TLS"] = transports
            with listener.accept(timeout=TIMEOUT) as peer:
                speeds = measure(setup, peer, orders, rounds, for_perftest)
            rows += [
                {
                    "way": name,
                    "tensor": ours,
                    "peer": other,
                    "ours": speeds[ours],
                    "theirs": speeds[other],
                    "target": at,
                }
                for ours, other, at in TARGETS
            ]
        process.join()
    return rows
