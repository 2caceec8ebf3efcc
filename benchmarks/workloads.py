"""What is timed, as data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

Shape = tuple[int, ...]

MODES = ("nearest", "nearest-exact", "area", "bilinear", "bicubic", "lanczos")


@dataclass(frozen=True)
class Workload:
    """``cupool.<op>(x, **arguments)``, or its backward, for an (N, C, ...) array x."""

    family: str
    op: str
    shape: Shape
    arguments: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    layout: str = "contiguous"
    direction: str = "forward"

    @property
    def name(self) -> str:
        words = [self.family]
        if self.arguments.get("antialias"):
            words.append(self.arguments["mode"])
        words.append(_sizes(self.shape))
        if size := self.arguments.get("size") or self.arguments.get("output_size"):
            words += ["to", _sizes(size)]
        if self.arguments.get("align_corners"):
            words.append("align_corners")
        return " ".join([*words, self.dtype, self.layout, self.direction])

    @property
    def channels_last(self) -> bool:
        return self.layout == "channels_last"

    @property
    def backward(self) -> bool:
        return self.direction == "backward"

    @property
    def returns_indices(self) -> bool:
        """Whether the timed call gives a pair: values, and int64 indices."""
        return bool(self.arguments.get("return_indices")) and not self.backward

    @property
    def memory_order(self) -> Shape:
        """The axes from the slowest in memory to the fastest."""
        spatial = range(2, len(self.shape))
        return (0, *spatial, 1) if self.channels_last else (0, 1, *spatial)


def resize(
    shape: Shape, size: Shape, mode: str = "bilinear", *, antialias: bool = False, align_corners: bool = False
) -> Workload:
    """A resize, with those of the two options that `mode` can have."""
    arguments: dict[str, Any] = {"size": size, "mode": mode}
    if mode == "lanczos":
        arguments.update(antialias=True, align_corners=False)
    elif mode in ("bilinear", "bicubic"):
        arguments.update(antialias=antialias, align_corners=align_corners)
    trend = "down" if math.prod(size) < math.prod(shape[2:]) else "up"
    return Workload("antialias" if arguments.get("antialias") else f"{mode} {trend}", "interpolate", shape, arguments)


@dataclass(frozen=True)
class _Row:
    """A workload, and the dtypes, directions and devices in which it runs. On CUDA float16 joins the dtypes."""

    workload: Workload
    dtypes: Sequence[str] = ("float32",)
    directions: Sequence[str] = ("forward", "backward")
    devices: Sequence[str] = ("cpu", "cuda")


_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
_VOLUME = {"axes": (2, 3, 4), "antialias": False}  # as SciPy's zoom
_FLOATS = ("float32", "float16")
_PIXELS = ("float32", "uint8")

_ROWS = [
    *(_Row(Workload("average", "avg_pool2d", (batch, 64, 112, 112), _WINDOW)) for batch in (1, 128)),
    _Row(Workload("max", "max_pool2d", (32, 64, 112, 112), _WINDOW)),
    _Row(Workload("max with indices", "max_pool2d", (32, 64, 112, 112), {**_WINDOW, "return_indices": True})),
    *(
        _Row(Workload("global", "global_avg_pool", shape), _FLOATS, ["forward"])
        for shape in [(32, 256, 112, 112), (2, 3, 2048000), (32, 20, 512), (128, 2048, 7, 7)]
    ),
    _Row(Workload("global", "global_avg_pool", (32, 256, 56, 56)), _FLOATS, ["backward"]),
    _Row(Workload("adaptive", "adaptive_avg_pool2d", (32, 512, 14, 14), {"output_size": (7, 7)})),
    _Row(Workload("adaptive", "adaptive_avg_pool2d", (8, 256, 60, 60), {"output_size": (6, 6)})),
    *(_Row(resize((1, 3, 2345, 2456), (1234, 1345), align_corners=aligned), _PIXELS) for aligned in (False, True)),
    *(_Row(resize((4, 3, 1200, 1300), (200, 300), align_corners=aligned), ["uint8"]) for aligned in (False, True)),
    _Row(resize((8, 256, 32, 32), (64, 64))),
    _Row(Workload("volume", "resize", (1, 1, 256, 256, 256), {**_VOLUME, "size": (192, 192, 192)})),
    _Row(resize((32, 3, 1080, 1920), (720, 1280), antialias=True), _PIXELS, devices=["cuda"]),
    *(
        _Row(resize((1, channels, 906, 438), size, mode, antialias=True), _PIXELS)
        for mode in ("bilinear", "bicubic")
        for channels in (3, 1)
        for size in [(196, 320), (220, 460), (96, 120), (196, 1200), (1200, 120)]
    ),
]


def select(
    device: str,
    words: Sequence[str] = (),
    *,
    backward: bool = False,
    mode: str | None = None,
    size: Shape | None = None,
) -> list[Workload]:
    """The workloads of a device whose names hold all of `words`. `mode` and `size` replace those of the resizes."""
    by_name = {}  # one mode or size can make several rows the same
    for row in _ROWS:
        if device in row.devices:
            by_name.update({workload.name: workload for workload in _variants(row, device, mode, size)})
    return matching(by_name.values(), words, backward)


def matching(workloads: Iterable[Workload], words: Sequence[str], backward: bool) -> list[Workload]:
    return [
        workload
        for workload in workloads
        if (backward or not workload.backward) and all(word in workload.name for word in words)
    ]


def _variants(row: _Row, device: str, mode: str | None, size: Shape | None) -> Iterator[Workload]:
    workload = row.workload
    if workload.op == "interpolate":
        given = workload.arguments
        workload = resize(workload.shape, **{**given, "mode": mode or given["mode"], "size": size or given["size"]})
    dtypes = [*row.dtypes, "float16"] if device == "cuda" else row.dtypes
    layouts = ["contiguous", "channels_last"] if workload.shape[1] > 1 else ["contiguous"]
    for direction, dtype, layout in product(row.directions, dtypes, layouts):
        if direction == "forward" or "float" in dtype:
            yield replace(workload, dtype=dtype, layout=layout, direction=direction)


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape))
