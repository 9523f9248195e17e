"""Times dlferry beside OpenCV on one NV12 frame, on the host. Run it with `./dev compare video`."""

import argparse
import importlib
import os
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import dlferry
import numpy as np
from race import seconds_per_call, wait_until_idle, warm_up

type Ways = dict[str, Callable[[], Any]]

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
# OpenCV's NV12 is BT.601 with nearest chroma, so that is the same job. Bilinear chroma is more work, and has no target.
JUDGED = "dlferry, nearest"


def frame_of(height: int, width: int) -> Any:
    """Chroma varies slowly, so that both ways of interpolating it agree. OpenCV clips luma below 16, so none is."""
    luma = np.random.default_rng(1).integers(16, 236, (height, width))
    rows, columns = np.mgrid[: height // 2, : width // 2]
    chroma = 128 + 100 * np.dstack([np.sin(columns / 200), np.cos(rows / 200)])
    return np.vstack([luma, chroma.reshape(height // 2, width)]).astype(np.uint8)


def ways_of_dlferry(dst: Any, frame: Any, **options: Any) -> Ways:
    luma, chroma = np.split(frame, [len(frame) * 2 // 3])

    def convert(method: Any) -> Any:
        dlferry.yuv_to_rgb(dst, luma, chroma[:, ::2], chroma[:, 1::2], color="bt601", chroma=method, **options)
        return dst

    return {f"dlferry, {method}": partial(convert, method) for method in ("nearest", "bilinear")}


def to_rgb8(cv2: Any, frame: Any, rgb: Any) -> Ways:
    theirs = partial(cv2.cvtColor, frame, cv2.COLOR_YUV2RGB_NV12, rgb)
    return {"cvtColor": theirs} | ways_of_dlferry(np.empty_like(rgb), frame)


def to_model_input(cv2: Any, frame: Any, rgb: Any) -> Ways:
    """OpenCV's blobs cannot be float16, so it writes float32. It gets a blob that exists, as dlferry does."""
    parameters = cv2.dnn.Image2BlobParams()
    parameters.mean, parameters.scalefactor = (255 * MEAN).tolist(), (1 / (255 * DEVIATION)).tolist()
    blob = np.empty((1, 3, *rgb.shape[:2]), np.float32)

    def theirs() -> Any:
        return cv2.dnn.blobFromImageWithParams(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, rgb), blob, parameters)[0]

    scale, bias = (factor.reshape(3, 1, 1) for factor in (1 / (255 * DEVIATION), -MEAN / DEVIATION))
    ours = ways_of_dlferry(np.empty(blob.shape[1:], np.float16), frame, axes=(2, 0, 1), scale=scale, bias=bias)
    return {"cvtColor, blobFromImage": theirs} | ours


def race(title: str, ways: Ways, code: float, target: float, repeats: int) -> None:
    """The first way is OpenCV's, and `code` is what one code of RGB is worth in the result."""
    theirs = next(iter(ways))
    wanted = ways[theirs]().astype(np.float32)
    for name, run in ways.items():
        if (error := np.abs(run() - wanted).max() / code) > (1.5 if name == JUDGED else 3):
            raise SystemExit(f"{title}: {name} differs from OpenCV by {error:.1f} codes")
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, run in ways.items():
            wait_until_idle()
            warm_up(run)
            samples[name].append(seconds_per_call(run, 3))
    seconds = {name: statistics.median(timings) for name, timings in samples.items()}
    print(title)
    for name, own in seconds.items():
        ratio = seconds[theirs] / own
        verdict = f"  target {target}x: {'met' if ratio >= target else 'missed'}" if name == JUDGED else ""
        print(f"  {name:24} {own * 1e3:7.2f} ms {ratio:6.2f}x{verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both libraries")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    # The library reads this before its first transfer.
    os.environ["DLFERRY_NUM_THREADS"] = str(arguments.threads)
    cv2 = importlib.import_module("cv2")
    cv2.setNumThreads(arguments.threads)
    frame, rgb = frame_of(1080, 1920), np.empty((1080, 1920, 3), np.uint8)
    print(f"1080p NV12 beside OpenCV {cv2.__version__}, threads: {arguments.threads}")
    race("to RGB8", to_rgb8(cv2, frame, rgb), 1, 1, arguments.repeats)
    code = 1 / (255 * float(DEVIATION.min()))
    race("to normalised float16 NCHW", to_model_input(cv2, frame, rgb), code, 3, arguments.repeats)


if __name__ == "__main__":
    main()
