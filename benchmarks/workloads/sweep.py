"""A shape sweep round the standard workloads, on which a kernel that was tuned to those alone would fall behind.

The cases are small, so that all of them run in a few minutes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from .standard import variants
from .workload import Shape, Workload, resize

_CHANNELS = (1, 3, 4, 20, 96)
# A photo's height and width for each ratio: those that enlarge start smaller.
_RATIOS = {1 / 40: (1201, 1603), 1 / 7: (701, 933), 1 / 2: (482, 642), 0.9: (333, 501), 2: (161, 243), 8: (45, 61)}


def sweep(device: str) -> Iterator[Workload]:
    for workload in (*_pools(), *_feature_maps(), *_photos()):
        yield from variants(workload, [workload.dtype])


def _pools() -> Iterator[Workload]:
    for channels in _CHANNELS:
        shape = (_batch(channels), channels, 57, 61)
        yield _window("average", shape, 3, 2, 1)
        yield _window("average", shape, 2, 2, 0)
        yield _window("max", shape, 2, 2, 0)
        yield Workload("global", "global_avg_pool", shape)
        yield Workload("adaptive", "adaptive_avg_pool2d", shape, {"output_size": (7, 5)})
    for family in ("average", "max"):
        yield _window(family, (4, 96, 35, 35), 3, 1, 1)
        yield _window(family, (8, 20, 57, 61), 5, 3, 2)
        yield _window(family, (8, 20, 57, 61), 7, 7, 0)
        yield _window(family, (8, 20, 4001), 4, 4, 0)
        yield _window(family, (2, 20, 17, 30, 31), 2, 2, 0)
    yield _window("average", (8, 256, 28, 28), 2, 2, 0)
    yield _window("average", (8, 96, 1001), 3, 1, 1)
    yield _window("average", (2, 4, 33, 45, 47), 3, 2, 1)
    yield Workload("adaptive", "adaptive_avg_pool1d", (8, 20, 4001), {"output_size": (100,)})
    yield Workload("adaptive", "adaptive_avg_pool3d", (2, 20, 17, 30, 31), {"output_size": (4, 7, 7)})


def _feature_maps() -> Iterator[Workload]:
    for channels, mode in product((20, 96), ("nearest", "bilinear", "bicubic")):
        yield resize((_batch(channels) // 2, channels, 29, 31), (58, 62), mode)
        yield resize((_batch(channels), channels, 57, 61), (28, 30), mode)
    for mode in ("nearest", "linear"):
        yield resize((8, 20, 1001), (4004,), mode)
        yield resize((8, 20, 4004), (1001,), mode)
    for mode in ("nearest", "trilinear"):
        yield resize((1, 20, 9, 20, 21), (18, 40, 42), mode)
        yield resize((1, 4, 34, 62, 66), (17, 31, 33), mode)


def _photos() -> Iterator[Workload]:
    filters = [("nearest", False), ("bilinear", False), ("bicubic", False), ("bilinear", True)]
    for (ratio, sizes), (mode, antialias), dtype in product(_RATIOS.items(), filters, ("float32", "uint8")):
        if ratio < 1 or not antialias:
            size = tuple(round(length * ratio) for length in sizes)
            yield replace(resize((1, 3, *sizes), size, mode, antialias=antialias), dtype=dtype)
    for channels, (mode, antialias) in product((1, 4), filters):
        yield replace(resize((1, channels, 375, 501), (224, 224), mode, antialias=antialias), dtype="uint8")


def _window(family: str, shape: Shape, size: int, stride: int, padding: int) -> Workload:
    op = f"{'avg' if family == 'average' else family}_pool{len(shape) - 2}d"
    arguments = {"kernel_size": size, "stride": stride, "padding": padding}
    return Workload(f"{family} {size}/{stride}", op, shape, arguments)


def _batch(channels: int) -> int:
    """About the same number of planes for any channel count."""
    return 192 // channels
