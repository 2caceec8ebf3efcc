"""The workloads behind the published figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from .workload import Workload, on_any_axes, resize


@dataclass(frozen=True)
class _Row:
    """A workload, and the dtypes, directions and devices in which it runs. On CUDA float16 joins the dtypes."""

    workload: Workload
    dtypes: Sequence[str] = ("float32",)
    directions: Sequence[str] = ("forward", "backward")
    devices: Sequence[str] = ("cpu", "cuda")


_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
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
    _Row(on_any_axes("volume", "resize", (1, 1, 256, 256, 256), size=(192, 192, 192), antialias=False)),
    _Row(resize((32, 3, 1080, 1920), (720, 1280), antialias=True), _PIXELS, devices=["cuda"]),
    *(
        _Row(resize((1, channels, 906, 438), size, mode, antialias=True), _PIXELS)
        for mode in ("bilinear", "bicubic")
        for channels in (3, 1)
        for size in [(196, 320), (220, 460), (96, 120), (196, 1200), (1200, 120)]
    ),
]


def standard(device: str) -> Iterator[Workload]:
    for row in _ROWS:
        if device in row.devices:
            dtypes = dict.fromkeys([*row.dtypes, "float16"] if device == "cuda" else row.dtypes)
            yield from variants(row.workload, list(dtypes), row.directions)


def variants(
    workload: Workload, dtypes: Sequence[str] = ("float32",), directions: Sequence[str] = ("forward", "backward")
) -> Iterator[Workload]:
    """In both layouts, unless it has one channel. Only floats have a backward."""
    layouts = ["contiguous", "channels_last"] if workload.shape[1] > 1 else ["contiguous"]
    for direction, dtype, layout in product(directions, dtypes, layouts):
        if direction == "forward" or "float" in dtype:
            yield replace(workload, dtype=dtype, layout=layout, direction=direction)


def kernelbench(device: str) -> Iterator[Workload]:
    """The six pools of KernelBench's first level, whose inputs have up to 17 GB."""
    pools = [
        ("max_pool1d", (64, 192, 65536), {"kernel_size": 8, "stride": 1, "padding": 4, "dilation": 3}),
        ("max_pool2d", (32, 64, 512, 512), {"kernel_size": 4, "stride": 1, "padding": 1}),
        ("max_pool3d", (16, 32, 128, 128, 128), {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 3}),
        ("avg_pool1d", (64, 128, 65536), {"kernel_size": 8, "stride": 1, "padding": 4}),
        ("avg_pool2d", (16, 64, 2048, 2048), {"kernel_size": 11}),
        ("avg_pool3d", (16, 32, 128, 128, 256), _WINDOW),
    ]
    return (Workload(f"KernelBench {op}", op, shape, arguments) for op, shape, arguments in pools)
