"""Moves tensors between processes and machines, on UCX. Traffic is not encrypted.

`timeout` limits, in seconds, the wait for the peer's counterpart of a call. After a TimedOutError or a
KeyboardInterrupt in that wait, nothing has happened and the call may be made again.
"""

from ._native import Arrival, Connection, Listener, _load_ucx, connect, listen

__all__ = ["Arrival", "Connection", "Listener", "connect", "listen"]

_load_ucx()
Arrival.__module__ = Connection.__module__ = Listener.__module__ = __name__
