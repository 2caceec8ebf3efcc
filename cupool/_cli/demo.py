"""``cupool demo``: pool and resize a picture on the best device present."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import avg_pool2d, global_avg_pool, gradcheck, interpolate
from .._base.extras import require
from .pictures import read_picture, write_side_by_side, zone_plate
from .processors import Processor, print_missing, processors

_SHRINK = 4
_SECONDS_PER_TIMING = 0.1


def run(image: Path | None, output: Path) -> int:
    require("scipy.optimize", "The demo")
    pixels = zone_plate() if image is None else read_picture(image)
    height, width, _ = pixels.shape
    size = max(height // _SHRINK, 1), max(width // _SHRINK, 1)
    (processor, *_), missing = processors()
    print_missing(missing)
    print(f"{image or 'zone plate'}, {width} x {height}, on {processor}")

    calls: dict[str, Callable[[Any], Any]] = {
        "avg_pool2d, window 3, stride 2": partial(avg_pool2d, kernel_size=3, stride=2, padding=1),
        "global_avg_pool": global_avg_pool,
        "bilinear": partial(interpolate, size=size, mode="bilinear"),
        "bilinear, antialiased": partial(interpolate, size=size, mode="bilinear", antialias=True),
    }
    with processor.chosen():
        x = processor.put(_as_batch(pixels))
        for name, call in calls.items():
            print(f"  {name:32} -> {call(x).shape!s:20} {_seconds(processor, partial(call, x)) * 1e3:8.3f} ms")
        panels = {name: processor.get(calls[name](x))[0].transpose(1, 2, 0) for name in list(calls)[-2:]}
        patch = processor.put(_as_batch(pixels[:12, :12].astype(np.float32)))
        report = gradcheck(interpolate, patch, 5, mode="bicubic", antialias=True)
    print(f"antialiased bicubic {report}")
    write_side_by_side(panels, output)
    print(f"wrote {output}")
    return 0 if report else 1


def _as_batch(pixels: NDArray[Any]) -> NDArray[Any]:
    """(H, W, C) as a channels_last (1, C, H, W), without a copy."""
    return pixels[None].transpose(0, 3, 1, 2)


def _seconds(processor: Processor, call: Callable[[], Any]) -> float:
    """The shortest of several calls, each waited for."""
    times: list[float] = []
    while sum(times) < _SECONDS_PER_TIMING:
        processor.wait()
        start = time.perf_counter()
        call()
        processor.wait()
        times.append(time.perf_counter() - start)
    return min(times)
