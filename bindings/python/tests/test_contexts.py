import dlferry
import numpy as np
import pytest
from driver import on_host

X = np.arange(6, dtype=np.int32).reshape(2, 3)


def test_the_cpu_has_no_handles():
    cpu = dlferry.Context(" CPU ")
    assert (cpu.device, cpu.native, cpu.stream) == ("cpu", 0, 0)
    assert cpu.description in repr(cpu)


def test_a_created_context_has_memory_of_its_own(cuda):
    primary = dlferry.to(X, "cuda")
    with dlferry.Context.create() as created:
        assert created.native != cuda.context.native
        moved = dlferry.to(primary, created, stream=created.stream)
        assert moved.address != primary.address
        with dlferry.Context.adopt("cuda", created.native) as adopted:
            assert dlferry.to(moved, adopted).address == moved.address
        created.trim()
    np.testing.assert_array_equal(on_host(moved), X)


def test_a_closed_context_is_an_error_to_use():
    with dlferry.Context("cpu") as context:
        tensor = dlferry.to(X, context, copy=True)
    context.close()
    for use in (context.trim, lambda: context.device, lambda: dlferry.to(X, context)):
        with pytest.raises(dlferry.InvalidArgumentError, match="closed"):
            use()
    assert "closed" in repr(context)
    np.testing.assert_array_equal(on_host(tensor), X)


def test_partitions_share_out_the_sms_and_give_them_back(cuda):
    assert cuda.context.mechanism is None
    small, rest = dlferry.Context.partition([10, 0])
    with small, rest:
        assert small.mechanism == "green"
        assert small.sm_count >= 10
        assert small.sm_count + rest.sm_count == cuda.context.sm_count
        with pytest.raises(dlferry.UnavailableError):
            dlferry.Context.partition([1])
        tensor = dlferry.to(dlferry.to(X, "cuda"), small, axes=(1, 0), stream=small.stream)
    (whole,) = dlferry.Context.partition([0])
    assert whole.sm_count == cuda.context.sm_count
    np.testing.assert_array_equal(on_host(tensor), X.T)


def test_run_on_confines_the_kernels(standin):
    src = dlferry.to(X, "cuda")
    (small,) = dlferry.Context.partition([16])
    standin.library.standin_reset_counts()
    dlferry.to(src, "cuda", axes=(1, 0), run_on=small)
    assert standin.first_launch_sm_count() == 16


def test_exec_affinity_says_that_it_needs_mps(standin):
    with pytest.raises(dlferry.UnsupportedError, match="MPS"):
        dlferry.Context.partition([16], mechanism="exec_affinity")
