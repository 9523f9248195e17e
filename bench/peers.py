"""The ways in which other libraries can do a workload, hand-written workarounds included."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onednn

# Does the work once. A clone returns its result.
type Run = Callable[[], Any]


@dataclass
class Job:
    """One case, as a library's own arrays."""

    src: Any
    dst: Any
    axes: tuple[int, ...]
    # Axes of `src` that are still to be turned round, where the library has no negative strides.
    flips: tuple[int, ...]
    call: str
    scale: Any
    bias: Any
    src_rows: Any
    dst_rows: Any
    # Along which a gather picks `src_rows`.
    index_axis: int


class Peer:
    """A library that is timed beside dlferry."""

    name: str
    module: str
    has_negative_strides = True

    def version(self) -> str:
        return str(importlib.import_module(self.module).__version__)

    def adopt(self, tensor: Any, dtype: str) -> Any:
        """The library's view of a dlferry tensor of unsigned codes. TypeError if it lacks the type or memory."""
        raise NotImplementedError

    def broadcast(self, array: Any, shape: list[int]) -> Any:
        return np.broadcast_to(array, shape)

    def permuted(self, job: Job) -> Any:
        return job.src.transpose(job.axes)

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        """The library's plain way, named "", and then any workarounds. None if it cannot do the job."""
        raise NotImplementedError

    def wait(self) -> None:
        """Returns once the library's queued work has finished."""


def factored(job: Job, values: Any) -> Any:
    """Works in place. `values` are float32, so that the result is rounded to its own type only once."""
    values *= job.scale
    if job.bias is not None:
        values += job.bias
    return values


class NumPy(Peer):
    name = module = "numpy"

    def adopt(self, tensor: Any, dtype: str) -> Any:
        if tensor.device != "cpu":
            raise TypeError("it has no GPU arrays")
        return np.from_dlpack(tensor).view(dtype)

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        src = self.permuted(job)
        if job.call == "gather":
            take = partial(src.take, job.src_rows, job.index_axis, job.dst)
            yield "", take
            # To check the entries before it writes, the plain way goes through a temporary.
            yield "unchecked", partial(take, "clip")
            return
        if job.scale is None:
            yield "", partial(np.copyto, job.dst, src, casting="unsafe")
            return
        scratch = np.empty(src.shape, np.float32)

        def scaled() -> None:
            np.copyto(scratch, src)
            np.copyto(job.dst, factored(job, scratch), casting="unsafe")

        yield "", scaled


class OneDNN(NumPy):
    name = "onednn"

    def __init__(self, threads: int) -> None:
        self.library = onednn.Library(threads)

    def version(self) -> str:
        return self.library.version

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        if job.call == "copy" and job.scale is None:
            with suppress(NotImplementedError):
                yield "", onednn.Reorder(self.library, job.dst, self.permuted(job))


class OpenCV(NumPy):
    """`blobFromImages`, which makes uint8 NHWC images a float32 NCHW batch."""

    name, module = "opencv", "cv2"

    def __init__(self, threads: int) -> None:
        self.cv2 = importlib.import_module(self.module)
        self.cv2.setNumThreads(threads)

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        if (job.axes, job.src.dtype, job.dst.dtype, job.scale) == ((0, 3, 1, 2), np.uint8, np.float32, None):
            # Only this form writes to a batch that exists.
            parameters = self.cv2.dnn.Image2BlobParams()
            yield "", partial(self.cv2.dnn.blobFromImagesWithParams, list(job.src), job.dst, parameters)


class PyTorch(Peer):
    name, module = "pytorch", "torch"
    has_negative_strides = False

    def __init__(self, threads: int) -> None:
        self.torch = importlib.import_module(self.module)
        self.torch.set_num_threads(threads)

    def broadcast(self, array: Any, shape: list[int]) -> Any:
        return array.expand(shape)

    def permuted(self, job: Job) -> Any:
        return job.src.permute(job.axes)

    def adopt(self, tensor: Any, dtype: str) -> Any:
        if tensor.device != "cpu" and not self.torch.cuda.is_available():
            raise TypeError("this build has no CUDA")
        return self.torch.from_dlpack(tensor).view(getattr(self.torch, dtype))

    def wait(self) -> None:
        if self.torch.cuda.is_initialized():
            self.torch.cuda.synchronize()

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        dst, src = job.dst, self.permuted(job)

        def into(target: Any, values: Callable[[], Any]) -> Run:
            return lambda: target.copy_(values())

        def batch() -> None:
            for to, source in pairs:
                to.copy_(source, non_blocking=True)

        def indexed() -> None:
            rows = factored(job, src[job.src_rows].float()).to(dst.dtype).view(self.torch.uint8).to(dst.device)
            dst.view(self.torch.uint8)[dst_rows] = rows

        if job.call == "batch":
            pairs = [(dst[to], src[at]) for to, at in zip(job.dst_rows.tolist(), job.src_rows.tolist(), strict=True)]
            yield "", batch
        elif job.call == "indexed":
            dst_rows = job.dst_rows.to(dst.device)
            yield "", indexed
        elif job.call == "gather":
            yield "", partial(self.torch.index_select, src, job.index_axis, job.src_rows, out=dst)
        elif job.call == "clone":
            yield "", lambda: src.to(dst.device)
        elif job.flips:
            yield "", into(dst, lambda: job.src.flip(job.flips).permute(job.axes))
        elif job.scale is not None:
            scratch = self.torch.empty(src.shape, dtype=self.torch.float32, device=src.device)
            yield "", into(dst, lambda: factored(job, scratch.copy_(src)))
        else:
            yield "", partial(dst.copy_, src)
            if dst.is_cuda and not src.is_cuda:
                yield "changed on the GPU", into(dst, lambda: job.src.to(dst.device).permute(job.axes))
            if dst.is_cuda != src.is_cuda:
                pinned = self.torch.empty(job.src.shape, dtype=src.dtype, pin_memory=True)
                yield "through pinned", into(dst, lambda: self.onward(pinned.copy_(job.src), dst).permute(job.axes))
            if dst.is_cuda and not src.is_cuda and dst.dtype != src.dtype:
                converted = self.torch.empty(dst.shape, dtype=dst.dtype, pin_memory=True)
                yield "changed into pinned", lambda: dst.copy_(converted.copy_(src), non_blocking=True)

    @staticmethod
    def onward(pinned: Any, dst: Any) -> Any:
        return pinned.to(dst.device, non_blocking=True)


class CuPy(Peer):
    name = module = "cupy"

    def __init__(self) -> None:
        self.cupy = importlib.import_module(self.module)

    def adopt(self, tensor: Any, dtype: str) -> Any:
        if dtype.startswith(("bfloat", "float8")):
            raise TypeError(f"it cannot compute in {dtype}")
        return (np if tensor.device == "cpu" else self.cupy).from_dlpack(tensor).view(dtype)

    def wait(self) -> None:
        self.cupy.cuda.Device().synchronize()

    def ways(self, job: Job) -> Iterator[tuple[str, Run]]:
        dst, src = job.dst, self.permuted(job)
        up, down = isinstance(src, np.ndarray), isinstance(dst, np.ndarray)

        def batch() -> None:
            for to, source in pairs:
                to.set(source)

        def download() -> None:
            if dst.flags.c_contiguous:
                src.get(out=dst)
            else:
                dst[...] = src.get()

        def on_gpu() -> None:
            values = self.cupy.asarray(job.src).transpose(job.axes)
            if job.scale is not None:
                values = factored(job, values.astype(np.float32, order="C"))
            self.cupy.copyto(dst, values, casting="unsafe")

        if up and down:
            return
        if job.call == "batch":
            pairs = [(dst[to], src[at]) for to, at in zip(job.dst_rows.tolist(), job.src_rows.tolist(), strict=True)]
            yield "", batch
        elif job.call == "clone":
            yield "", src.get
        else:
            yield "", download if down else on_gpu
            if up and src.dtype == dst.dtype and src.flags.c_contiguous:
                yield "set", lambda: dst.set(src)


MAKERS: dict[str, Callable[[int], Peer]] = {
    "pytorch": PyTorch,
    "onednn": OneDNN,
    "opencv": OpenCV,
    "cupy": lambda _: CuPy(),
    "numpy": lambda _: NumPy(),
}


def load_peers(names: list[str], threads: int) -> tuple[list[Peer], dict[str, str]]:
    """Those of the named peers that are here, and why each of the others is missing."""
    peers, missing = [], {}
    for name in names:
        try:
            peers.append(MAKERS[name](threads))
        except ImportError as error:
            missing[name] = str(error).strip().splitlines()[0]
    return peers, missing
