import dlferry
import numpy as np
import pytest

SIDE, STEPS = 4096, 500
ROUNDS = range(1, 5)


@pytest.fixture
def slowly_shift(jax):
    """Moves the rows down by STEPS and adds as much, in a loop that JAX queues on its own stream."""
    return jax.jit(lambda x: jax.lax.fori_loop(0, STEPS, lambda _, y: jax.numpy.roll(y, 1, axis=0) + 1, x))


def counting(start):
    return np.arange(start, start + SIDE * SIDE, dtype=np.int32).reshape(SIDE, SIDE)


def shifted(start):
    return np.roll(counting(start), STEPS, axis=0) + STEPS


def test_an_array_is_read_after_jax_has_computed_it(jax, slowly_shift):
    for start in ROUNDS:
        result = dlferry.to(slowly_shift(jax.device_put(counting(start))), "cpu", axes=(1, 0))
        assert np.array_equal(np.from_dlpack(result), shifted(start).T)


def test_an_array_that_is_ready_may_be_read_with_no_stream(jax):
    array = jax.device_put(counting(1)).block_until_ready()
    assert np.array_equal(np.from_dlpack(dlferry.to(array, "cpu", stream=-1)), counting(1))


def test_a_result_is_not_reused_while_jax_reads_it(jax, slowly_shift):
    # The sum reads the batch again when the loop has ended, long after Python has dropped it.
    model = jax.jit(lambda x: slowly_shift(x) + x)
    batches = [counting(start) for start in ROUNDS]
    outputs = [model(jax.numpy.from_dlpack(dlferry.to(batch, "cuda"))) for batch in batches]
    for start, output in zip(ROUNDS, outputs, strict=True):
        assert np.array_equal(output, shifted(start) + counting(start))


def test_jax_waits_for_a_result_that_is_still_being_written(jax):
    for start in ROUNDS:
        pinned = dlferry.to(counting(start), "cuda_host")
        array = jax.numpy.from_dlpack(dlferry.to(pinned, "cuda", axes=(1, 0), non_blocking=True))
        assert np.array_equal(array + 1, counting(start).T + 1)


@pytest.mark.parametrize("name", ["bool", "bfloat16", "float8_e4m3fn"])
def test_a_result_is_shared_and_holds_what_jax_would_convert_to(jax, name):
    dtype = getattr(jax.numpy, name)
    values = np.linspace(-100, 100, 2001, dtype=np.float32).reshape(23, 87)
    array = jax.device_put(values)
    tensor = dlferry.to(array, array.device, dtype=dtype, axes=(1, 0))
    result = jax.numpy.from_dlpack(tensor)
    assert result.unsafe_buffer_pointer() == tensor.address
    np.testing.assert_array_equal(np.asarray(result), values.T.astype(dtype), strict=True)
