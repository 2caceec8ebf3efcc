"""Ordinary calls on which a simple method is many times slower than a good one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .images import pil_resize
from .workload import Workload, on_any_axes, resize

_MINUTE_OF_AUDIO = 60 * 48_000


def cliffs(device: str) -> Iterator[Workload]:
    if device == "cpu":
        for family in (_long_axes, _long_windows, _memory_orders, _narrow_arrays):
            yield from family()


def _long_axes() -> Iterator[Workload]:
    signal, audio = (1, 1, 10**7), (1, 1, _MINUTE_OF_AUDIO)
    doubling = resize(signal, (2 * 10**7,), "linear")
    shrinking = on_any_axes("", "resize", signal, size=(10**7 // 4,), filter="lanczos3")
    for workload, name in (doubling, "linear"), (shrinking, "lanczos3"):
        yield replace(workload, family="long axis", detail=f"first {name}", is_first_call=True)
    doubling, halving = (resize(audio, (size,), "linear") for size in (2 * _MINUTE_OF_AUDIO, _MINUTE_OF_AUDIO // 2))
    yield replace(doubling, family="long axis", detail="in turn with halving", alternates_with=halving)
    yield on_any_axes("order of passes", "resize", (1, 1, 2, 2000, 2000), size=(2000, 2, 2000))


def _long_windows() -> Iterator[Workload]:
    signal, photo = (1, 1, 10**6), (1, 3, 2000, 3000)
    for op, shape, size, dtype in [
        *(("avg_pool", signal, size, "float64") for size in (5, 1001, 10_001)),
        ("max_pool", signal, 10_001, "float64"),
        ("avg_pool", (1, 1, 1024, 1024), 201, "float32"),
        ("max_pool", photo, 3, "uint8"),
    ]:
        workload = on_any_axes("stride 1", op, shape, window=size, stride=1)
        yield replace(workload, detail=f"{op} {size}", dtype=dtype, layout=_layout(shape))


def _memory_orders() -> Iterator[Workload]:
    volume = on_any_axes("memory order", "max_pool", (1, 1, 256, 256, 160), window=2)
    yield replace(volume, detail="max_pool 2", layout="fortran")
    photo = on_any_axes("memory order", "resize", (1, 3, 2000, 3000), size=(500, 750))
    yield replace(photo, detail="resize", dtype="uint8", layout="reversed")
    yield replace(pil_resize((1, 3, 3000, 4000), (224, 224), "nearest"), layout="PIL")
    boxed = pil_resize((1, 3, 3000, 4000), (224, 224), "bicubic", box=(1000, 1000, 1300, 1300))
    yield replace(boxed, detail="small box", layout="PIL")


def _narrow_arrays() -> Iterator[Workload]:
    """Rows that fill a vector badly."""
    for shape, dtype in [((1, 1, 2000, 3000), "uint16"), *(((8, 64, 56, width), "uint8") for width in (56, 70, 94))]:
        yield Workload("halving", "avg_pool2d", shape, {"kernel_size": 2}, dtype)
    for side in range(4, 8):
        yield replace(resize((32, 512, side, side), (2 * side, 2 * side), "nearest"), family="small planes")


def _layout(shape: tuple[int, ...]) -> str:
    return "channels_last" if shape[1] > 1 else "contiguous"
