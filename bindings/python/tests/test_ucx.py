import math
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dlferry
import numpy as np
import pytest
from dlferry import ucx
from driver import on_host

TOKEN = "a secret"
HOST = "127.0.0.1"
# Long enough for a busy machine. It only keeps a failure from hanging the run.
PATIENCE = 60
X = np.arange(2 * 3 * 4, dtype=np.int32).reshape(2, 3, 4)


@pytest.fixture
def other():
    """Makes the peer's calls on another thread, which works only if ours release the GIL."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


@pytest.fixture
def listener(other):
    with ucx.listen(token=TOKEN, max_bytes=1 << 20, silence=math.inf) as made:
        yield made


@pytest.fixture
def pair(listener, other):
    """A connection that was made, and the one that was accepted for it."""
    accepted = other(listener.accept, timeout=PATIENCE)
    with ucx.connect(HOST, listener.port, token=TOKEN, timeout=PATIENCE) as near, accepted.result() as far:
        yield near, far


def assert_usable(pair, other):
    sent = other(pair[0].send, X, timeout=PATIENCE)
    np.testing.assert_array_equal(np.from_dlpack(pair[1].receive(timeout=PATIENCE)), X)
    sent.result()


def test_a_tensor_is_transposed_and_converted_on_either_side(pair, other, memory, other_memory):
    near, far = pair
    sent = other(near.send, dlferry.to(X, memory), dtype="int16", axes=(1, 0, -1), timeout=PATIENCE)
    received = far.receive(other_memory, dtype=np.float32, axes=(-1, 0, 1), timeout=PATIENCE)
    sent.result()
    assert (received.device, received.dtype) == (other_memory.device, "float32")
    np.testing.assert_array_equal(on_host(received), X.transpose(2, 1, 0))


def test_a_view_is_received_into_a_view(pair, other):
    near, far = pair
    whole = np.full((2, 3, 8), -1, np.int8)
    sent = other(far.send, (10 * X)[::-1], timeout=PATIENCE)
    near.receive_into(whole[..., ::2], saturate=True, timeout=PATIENCE)
    sent.result()
    np.testing.assert_array_equal(whole[..., ::2], np.minimum(10 * X[::-1], 127))
    assert (whole[..., 1::2] == -1).all()


def test_chosen_blocks_of_every_layer_cross_with_factors_on_either_side(pair, memory):
    near, far = pair
    pools = [np.full((2, 5, 4), -1, np.float32) for _ in range(3)]
    layers = [dlferry.to(X + i, memory) for i in range(3)]
    sent = near.send_batch(layers, src_index=[2, 0], axis=1, scale=2, dtype="float16", non_blocking=True)
    far.receive_batch_into(pools, dst_index=[1, 4], axis=-2, bias=0.5, pairs=[None, None, {"bias": 1}])
    assert sent.wait(PATIENCE)
    for i, pool in enumerate(pools):
        np.testing.assert_array_equal(pool[:, [1, 4]], 2 * (X + i)[:, [2, 0]] + (1 if i == 2 else 0.5))
        assert (pool[:, [0, 2, 3]] == -1).all()


def test_blocks_are_quantised_by_the_sender_and_restored_by_the_receiver(pair):
    near, far = pair
    x = np.linspace(-9, 9, 4 * 64, dtype=np.float32).reshape(4, 64)
    values, expected_scales = dlferry.quantize(x, "cpu", dtype="int8", block=(1, 32))
    scales = np.zeros((4, 2), np.float32)
    sent = near.send(x, dtype="int8", block=(1, 32), scale_out=scales, non_blocking=True)
    restored = far.receive(dtype="float32", block=(1, 32), scale=expected_scales, timeout=PATIENCE)
    sent.wait()
    np.testing.assert_array_equal(scales, expected_scales)
    np.testing.assert_array_equal(restored, np.asarray(values) * scales.repeat(32, axis=1))


def test_new_tensors_arrive_in_order_in_the_background(pair):
    near, far = pair
    one, many = far.receive(non_blocking=True), far.receive_batch(pairs=[{"axes": (-1, 0)}, None], non_blocking=True)
    assert not one.done and not many.wait(0.01)
    with pytest.raises(dlferry.TimedOutError, match="under way"):
        one.result(timeout=0)
    near.send(X, timeout=PATIENCE)
    near.send_batch((X[0], X[0, 0, :0]), timeout=PATIENCE)
    np.testing.assert_array_equal(one.result(), X)
    assert [tensor.shape for tensor in many.result()] == [(4, 3), (0,)]
    assert one.result() is one.result()
    sent = near.send_batch([], non_blocking=True)
    assert far.receive_batch(timeout=PATIENCE) == [] and sent.wait()


def test_both_peers_send_from_and_receive_into_one_pool_at_once(pair):
    pools = [dlferry.to(X + 100 * i, "cpu", copy=True) for i in range(2)]
    events = []
    for peer, pool in zip(pair, pools, strict=True):
        events.append(peer.send(pool, src_index=[0], non_blocking=True, timeout=PATIENCE))
        events.append(peer.receive_into(pool, dst_index=[1], non_blocking=True, timeout=PATIENCE))
    assert all(event.wait() for event in events)
    np.testing.assert_array_equal(pools[0], [X[0], X[0] + 100])
    np.testing.assert_array_equal(pools[1], [X[0] + 100, X[0]])


def test_a_failure_reaches_every_pending_event(pair):
    near, far = pair
    with pytest.raises(dlferry.InvalidArgumentError, match=r"src_index\[0\] is 2"):
        near.send(X, src_index=[2], non_blocking=True)
    refused = [near.send_batch([X, X], non_blocking=True) for _ in range(2)]
    with pytest.raises(dlferry.InvalidArgumentError, match="2 tensors, but the receiver expects 1"):
        far.receive(timeout=PATIENCE)
    for event in refused:
        with pytest.raises(dlferry.InvalidArgumentError, match="expects 1"):
            event.wait()
    pending = [near.send(X, non_blocking=True), near.receive(non_blocking=True), near.receive(non_blocking=True)]
    far.close()
    for event in pending:
        with pytest.raises(dlferry.DisconnectedError):
            event.wait()


@pytest.mark.parametrize("sends", [False, True])
def test_a_call_does_not_take_the_place_of_one_that_has_failed(pair, other, sends):
    call = pair[0].send if sends else pair[0].receive_into
    call(X.copy(), non_blocking=True, timeout=0.05)
    with pytest.raises(TimeoutError, match="the peer did not"):
        call(X.copy())
    assert_usable(pair, other)


def test_a_pool_outlives_the_failure_of_its_transfers(pair):
    pool = dlferry.to(X, "cpu", copy=True)
    received = [pair[0].receive_into(pool, non_blocking=True, timeout=0.2) for _ in range(2)]
    for event in received:
        with pytest.raises(TimeoutError):
            event.wait()
    np.testing.assert_array_equal(np.from_dlpack(pool), X)

    sent = pair[0].send(pool, non_blocking=True, timeout=0.05)
    pool[...] = 0
    assert not np.from_dlpack(pool).any()
    with pytest.raises(TimeoutError):
        sent.wait()


def test_scales_that_overlap_are_refused_before_the_peer_is_asked(pair):
    options = {"block": (1, 1, None), "pairs": [{"scale_out": np.zeros((2, 3, 1), np.float32)}] * 2, "timeout": 0}
    with pytest.raises(dlferry.InvalidArgumentError, match="overlap"):
        pair[0].send_batch([X, X], dtype="int8", **options)
    with pytest.raises(dlferry.InvalidArgumentError, match="overlap"):
        pair[0].receive_batch_into(list(np.zeros((2, *X.shape), np.int8)), **options)


def test_a_process_may_exit_with_calls_under_way(listener):
    program = f"""if True:
        import numpy
        from dlferry import ucx
        peer = ucx.connect({HOST!r}, {listener.port}, token={TOKEN!r})
        events = [peer.send(numpy.zeros((4096, 4096), "int8").T, non_blocking=True) for _ in range(50)]
        peer.receive(non_blocking=True)
        events[0].wait()"""
    with subprocess.Popen([sys.executable, "-c", program]) as process, listener.accept(timeout=PATIENCE) as peer:
        with pytest.raises(dlferry.DisconnectedError):
            while True:
                peer.receive_into(np.empty((4096, 4096), np.int8), timeout=PATIENCE)
        assert process.wait(PATIENCE) == 0


def test_a_send_follows_the_transfer_that_fills_its_tensor(pair, other, streams, gate):
    near, far = pair
    source = dlferry.to(X, "cuda")
    gate.hold(streams[0])
    sent = other(near.send, dlferry.to(source, "cuda_host", stream=streams[0], non_blocking=True), timeout=PATIENCE)
    with pytest.raises(TimeoutError):
        far.receive(timeout=0.05)
    gate.open()
    np.testing.assert_array_equal(np.from_dlpack(far.receive(timeout=PATIENCE)), X)
    sent.result()


def echo(port):
    with ucx.connect(HOST, port, token=TOKEN, timeout=PATIENCE) as connection:
        for _ in range(8):
            connection.send(connection.receive(timeout=PATIENCE), axes=(1, 0), timeout=PATIENCE)


def test_another_process_gets_tensors_in_order_and_its_close_is_seen(listener):
    process = multiprocessing.get_context("spawn").Process(target=echo, args=(listener.port,), daemon=True)
    process.start()
    with listener.accept(timeout=PATIENCE) as connection:
        for rows in range(8):
            x = np.random.default_rng(rows).random((60 * rows, 300))[:, ::-2]
            connection.send(x, timeout=PATIENCE)
            np.testing.assert_array_equal(np.from_dlpack(connection.receive(timeout=PATIENCE)), x.T)
        with pytest.raises(dlferry.DisconnectedError) as raised:
            connection.receive(timeout=PATIENCE)
    assert raised.value.native_code == 0
    process.join(PATIENCE)
    assert process.exitcode == 0


@pytest.fixture(params=["accept", "connect", "send", "receive", "receive_into"])
def lonely_call(request, listener, pair):
    """A call whose counterpart nobody makes."""
    return {
        "accept": listener.accept,
        "connect": lambda **timeout: ucx.connect(HOST, listener.port, token=TOKEN, **timeout),
        "send": lambda **timeout: pair[0].send(X + 1, **timeout),
        "receive": pair[1].receive,
        "receive_into": lambda **timeout: pair[1].receive_into(X.copy(), **timeout),
    }[request.param]


@pytest.mark.parametrize("timeout", [0, 0.15])
def test_a_timeout_changes_nothing(lonely_call, pair, other, timeout):
    with pytest.raises(TimeoutError, match=f"after {float(timeout)} s: .* within the timeout") as raised:
        lonely_call(timeout=timeout)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (dlferry.TimedOutError, str(raised.value))
    assert_usable(pair, other)


def test_ctrl_c_ends_a_wait_and_changes_nothing(lonely_call, pair, other):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            lonely_call(timeout=PATIENCE)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert raised.value.__context__ is None
    assert_usable(pair, other)


def test_closing_ends_another_threads_wait_and_later_calls(listener, pair):
    for endpoint, call in (listener, listener.accept), (pair[0], pair[0].receive):
        threading.Timer(0.05, endpoint.close).start()
        with pytest.raises(ConnectionError):
            call(timeout=PATIENCE)
        endpoint.close()
        with pytest.raises(dlferry.DisconnectedError, match="is closed"):
            call()


@pytest.mark.parametrize("size", [5, (1 << 20) + 1], ids=["another shape", "above max_bytes"])
def test_a_refused_tensor_fails_on_both_sides_and_the_next_follows(pair, other, size):
    near, far = pair
    sent = other(near.send, np.zeros(size, np.int8), timeout=PATIENCE)
    with pytest.raises(dlferry.Error, match=str(size)):
        far.receive_into(X.copy(), timeout=PATIENCE) if size == 5 else far.receive(timeout=PATIENCE)
    assert isinstance(sent.exception(), dlferry.InvalidArgumentError)
    assert_usable(pair, other)


def test_an_accept_that_times_out_says_why_a_client_was_turned_away(listener, other):
    guess = other(ucx.connect, HOST, listener.port, token="a guess", timeout=PATIENCE)
    while not guess.done():
        with pytest.raises(TimeoutError):
            listener.accept(timeout=0.05)
    with pytest.raises(TimeoutError, match="turned away: the token is wrong"):
        listener.accept(timeout=0.25)


def test_a_wrong_token_is_refused_and_the_listener_goes_on(listener, other):
    accepted = other(listener.accept, timeout=PATIENCE)
    with pytest.raises(dlferry.InvalidArgumentError, match="token"):
        ucx.connect(HOST, listener.port, token="a guess", timeout=PATIENCE)
    with ucx.connect(HOST, listener.port, token=TOKEN, timeout=PATIENCE) as near, accepted.result() as far:
        assert_usable((near, far), other)


@pytest.mark.parametrize(
    "wrong", [{"token": ""}, {"token": f"{TOKEN}\0"}, {"port": 1 << 16}, {"max_bytes": 0}, {"silence": 0}], ids=str
)
def test_a_bad_argument_is_named_and_the_token_is_not_shown(wrong):
    with pytest.raises(dlferry.InvalidArgumentError, match=next(iter(wrong))) as raised:
        ucx.listen(**{"token": TOKEN} | wrong)
    assert TOKEN not in str(raised.value)
