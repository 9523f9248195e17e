"""Sends tensors between two processes of this machine, beside ucx_perftest and torch.distributed on Gloo.

The contestants take turns, and each figure is the median of its rounds. Transposed tensors arrive row-major.
Scattered pieces go from random places in one pool to random places in another.
ucx_perftest listens on every address, so all of it runs in a new network namespace that has only the loopback device.
The exit status is 1 if a result is wrong.
"""

import argparse
import fcntl
import json
import os
import socket
import struct
import sys
from pathlib import Path

# From linux/sockios.h and linux/if.h.
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def leave_the_network() -> None:
    user, group = os.geteuid(), os.getegid()
    if user != 0:
        os.unshare(os.CLONE_NEWUSER)
        for name, text in ("uid_map", f"{user} {user} 1"), ("setgroups", "deny"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)
    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edge", type=int, default=4096, help="of the square of int32; the targets are for 4096")
    parser.add_argument("--count", type=int, default=16, help="squares in a round, at least 2")
    parser.add_argument("--pieces", type=int, default=100_000, help="of 4 KiB; the targets are for 100,000")
    parser.add_argument("--only", choices=["square", "scattered", "tall"], help="run one group of rows")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", action="store_true", help="print bytes a second, for a program")
    options = parser.parse_args()
    if min(options.edge, options.pieces, options.rounds) < 1 or options.count < 2:
        parser.error("--edge, --pieces and --rounds must be at least 1, and --count at least 2")
    try:
        leave_the_network()
    except OSError as error:
        sys.exit(f"Cannot make a network namespace, which needs root or user namespaces: {error}")
    # By default PyTorch's idle threads spin for 200 ms, through the next round.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    # Importing PyTorch starts threads, and a process that has any cannot enter a user namespace.
    from ucx_rounds import run

    rows = run(options.edge, options.count, options.pieces, options.rounds, options.only)
    if options.json:
        print(json.dumps(rows))
        return
    print(f"{options.edge**2 * 4 / 2**20:g} MiB a square, {len(os.sched_getaffinity(0))} CPUs; speeds in GB/s")
    print(f"{'':30}{'dlferry':>8}  {'beside':<23}{'ratio':>7}{'target':>8}")
    for row in rows:
        ratio = row["ours"] / row["theirs"]
        print(
            f"{row['way']:<18}{row['tensor']:<12}{row['ours'] / 1e9:8.2f}  {row['peer']:<17}{row['theirs'] / 1e9:6.2f}"
            f"{ratio:7.2f}{row['target']:8.2f}  {'met' if ratio >= row['target'] else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
