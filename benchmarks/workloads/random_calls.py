"""Seeded random calls, over the ops, dtypes, layouts, ranks, windows and ratios that the manual allows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

from .images import RESAMPLINGS, pil_resize
from .workload import Shape, Workload, on_any_axes, resize

#: The larger of a call's input and output has at least so many bytes.
FEWEST_BYTES = 100_000
# The check builds the whole table of an axis for a backward, and torch's float32 coordinates end near here.
_LONGEST_AXIS = 2**22

# An entry that is repeated is drawn more often.
_FLOATS = ("float32",) * 4 + ("float16", "bfloat16", "float64")
_AVERAGED = (*_FLOATS, "uint8", "uint8", "uint8", "uint16", "int16")
_COMPARED = (*_AVERAGED, "int8", "int32", "int64")
_LAYOUTS = ("contiguous",) * 4 + ("channels_last",) * 3 + ("fortran", "reversed")
_CHANNELS = (1, 1, 1, 2, 3, 3, 3, 4, 7, 20, 64, 96, 256)
_WINDOWS = (1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 8, 11, 16)
_LONG_WINDOWS = (31, 64, 201, 1001)
_WHOLE_RATIOS = (1 / 16, 1 / 4, 1 / 3, 1 / 2, 1 / 2, 1, 2, 2, 3, 4)


def random_call(seed: int, number: int, most_bytes: float) -> Workload:
    """Each call has a generator of its own, so that it can be run again by itself."""
    random = Random(f"{seed} {number}")
    draw = random.choice([_sliding] * 5 + [_resize] * 5 + [_adaptive] * 2 + [_lp_or_unpool, _pillow])
    nbytes = _log_uniform(random, FEWEST_BYTES, most_bytes)
    rank = 2 if draw is _pillow else random.choice([1, 2, 2, 2, 3])
    while True:  # until the larger of the two arrays has about the size that was drawn
        workload = draw(random, _shape(random, rank, nbytes / _log_uniform(random, 1, 64)))
        shapes = workload.shape, workload.output_shape
        larger = max(map(math.prod, shapes)) * workload.itemsize
        is_in_range = max(nbytes / 2, FEWEST_BYTES) <= larger <= min(2 * nbytes, most_bytes)
        if is_in_range and min(shapes[1]) > 0 and max(*shapes[0], *shapes[1]) <= _LONGEST_AXIS:
            break
    if draw is not _pillow:
        is_backward = "float" in workload.dtype and workload.operation != "unpool" and random.random() < 0.3
        is_backward &= workload.operation != "max" or not workload.window or max(workload.window.size) <= _WINDOWS[-1]
        workload = replace(workload, layout=random.choice(_LAYOUTS), direction="backward" if is_backward else "forward")
    shown = {name: value for name, value in workload.arguments.items() if name not in ("axes", "size", "output_size")}
    words = [f"{name}={value}".replace(" ", "") for name, value in shown.items() if value and name != "align_corners"]
    return replace(workload, family=workload.op, detail=" ".join([f"#{number}:", *words]))


def _sliding(random: Random, shape: Shape) -> Workload:
    rank, name, is_on_any_axes = len(shape) - 2, random.choice(["avg", "max"]), random.random() < 0.5
    has_indices = name == "max" and not is_on_any_axes and random.random() < 0.3
    sizes = _LONG_WINDOWS if not has_indices and random.random() < 0.15 else _WINDOWS
    dilations = (1, 1, 1, 1, 1, 2, 3) if name == "max" or is_on_any_axes else (1,)

    def axis() -> Shape:
        size = random.choice(sizes)
        stride = random.choice([1, 2, size, size, random.randint(1, size)])
        return size, stride, random.choice([0, size // 2]), random.choice(dilations)

    size, stride, padding, dilation = zip(*_for_each_axis(random, rank, axis), strict=True)
    shape = (*shape[:2], *(max(n, k * d) for n, k, d in zip(shape[2:], size, dilation, strict=True)))
    arguments: dict[str, Any] = {"stride": stride, "padding": padding}
    arguments |= {"dilation": dilation} if max(dilation) > 1 else {}
    arguments |= {"count_include_pad": random.random() < 0.5} if name == "avg" else {}
    if is_on_any_axes:
        workload = on_any_axes("", f"{name}_pool", shape, window=size, **arguments)
    else:
        arguments |= {"ceil_mode": random.random() < 0.2} | ({"return_indices": True} if has_indices else {})
        workload = Workload("", f"{name}_pool{rank}d", shape, {"kernel_size": size, **arguments})
    return replace(workload, dtype=random.choice(_COMPARED if name == "max" else _AVERAGED))


def _adaptive(random: Random, shape: Shape) -> Workload:
    name = random.choice(["avg", "max"])
    workload = Workload("", f"global_{name}_pool", shape)
    if random.random() < 0.7:
        sizes = tuple(round(_log_uniform(random, 1, n)) for n in shape[2:])
        workload = Workload("", f"adaptive_{name}_pool{len(sizes)}d", shape, {"output_size": sizes})
    return replace(workload, dtype=random.choice(_COMPARED if name == "max" else _AVERAGED))


def _lp_or_unpool(random: Random, shape: Shape) -> Workload:
    rank, size = len(shape) - 2, random.choice([2, 2, 3, 4])
    if random.random() < 0.5:
        return Workload("", f"max_unpool{rank}d", shape, {"kernel_size": size}, random.choice(_FLOATS))
    arguments = {"norm_type": random.choice([1, 2, 2, 3, 1.5]), "kernel_size": size, "stride": random.choice([1, size])}
    return Workload("", f"lp_pool{rank}d", shape, arguments, random.choice(_FLOATS))


def _resize(random: Random, shape: Shape) -> Workload:
    rank, size, antialias = len(shape) - 2, _new_size(random, shape), random.random() < 0.5
    aligned = not antialias and random.random() < 0.2
    if random.random() < 0.5:
        linear = ("linear", "bilinear", "trilinear")[rank - 1]
        modes = ["nearest", "nearest-exact", "area", linear, linear, *["bicubic", "lanczos"] * (rank == 2)]
        workload = resize(shape, size, name := random.choice(modes), antialias=antialias, align_corners=aligned)
    else:
        name = random.choice(["nearest", "linear", "linear", "cubic", "lanczos3", "lanczos5", "area"])
        options = {} if name in ("nearest", "area") else {"antialias": antialias, "align_corners": aligned}
        workload = on_any_axes("", "resize", shape, size=size, filter=name, **options)
    return replace(workload, dtype=random.choice(_COMPARED if name.startswith("nearest") else _AVERAGED))


def _pillow(random: Random, shape: Shape) -> Workload:
    shape = (1, random.choice([1, 3, 3, 4]), *(round(n * math.sqrt(shape[0] * shape[1])) for n in shape[2:]))
    workload = pil_resize(shape, _new_size(random, shape), random.choice(list(RESAMPLINGS)))
    return replace(workload, layout=random.choice(["channels_last", "PIL"]))


def _new_size(random: Random, shape: Shape) -> Shape:
    def ratio() -> float:
        return random.choice(_WHOLE_RATIOS) if random.random() < 0.4 else _log_uniform(random, 1 / 40, 8)

    ratios = _for_each_axis(random, len(shape) - 2, ratio)
    return tuple(max(round(n * each), 1) for n, each in zip(shape[2:], ratios, strict=True))


def _shape(random: Random, rank: int, elements: float) -> Shape:
    """Mostly of about equal sides, and now and then of very unequal ones."""
    batch, channels = random.choice([1, 1, 1, 2, 8, 32]), random.choice(_CHANNELS)
    spread = random.choice([1.3, 1.3, 1.3, 30])
    sides = [_log_uniform(random, 1 / spread, spread) for _ in range(rank)]
    scale = (elements / batch / channels / math.prod(sides)) ** (1 / rank)
    multiple = random.choice([1, 1, 4])  # real sizes are often round, which makes whole ratios exact
    return (batch, channels, *(max(round(side * scale / multiple), 1) * multiple for side in sides))


def _for_each_axis(random: Random, rank: int, draw: Callable[[], Any]) -> list[Any]:
    return [draw()] * rank if random.random() < 0.7 else [draw() for _ in range(rank)]


def _log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
