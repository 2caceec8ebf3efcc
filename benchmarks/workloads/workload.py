"""One call of cupool, and what it computes in terms that do not depend on the function's name."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Shape = tuple[int, ...]

MODES = ("nearest", "nearest-exact", "area", "bilinear", "bicubic", "lanczos")


class Window(NamedTuple):
    """A sliding window. The first four have an entry for each spatial axis."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    ceil_mode: bool
    counts_padding: bool


class Sampling(NamedTuple):
    """A resize. Its filter is one of `cupool.resize`'s, or "sharp cubic" (a = -0.75), or "floor", torch's nearest."""

    filter: str
    antialias: bool  # and some axis shrinks, so that it has an effect
    align_corners: bool


@dataclass(frozen=True)
class Workload:
    """``cupool.<op>(x, **arguments)``, or its backward, for an (N, C, ...) array x.

    The layout is "contiguous", "channels_last", "fortran", "reversed" (channels_last, with BGR viewed as RGB) or "PIL".
    An op on any axes names all the spatial ones. For `preprocess`, the shape, dtype and layout are the result's,
    and for `preprocess_patches` those of the resized photos before they are cut up.
    """

    family: str
    op: str
    shape: Shape
    arguments: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    layout: str = "contiguous"
    direction: str = "forward"
    detail: str = ""  # what tells it from others of its family and shape
    is_first_call: bool = False  # whether cupool's cache is emptied before every call
    alternates_with: Workload | None = None  # another call that is made, and timed, with each of this one
    labels: tuple[int, int] | None = None  # for a vote: how many there are to draw from, and the side of their cubes

    @property
    def name(self) -> str:
        words = [self.family, self.detail]
        if self.arguments.get("antialias") and "mode" in self.arguments and not self.detail:
            words.append(self.arguments["mode"])
        words.append("x".join(map(str, self.shape)))
        if self.arguments.keys() & {"size", "output_size"}:
            words += ["to", "x".join(map(str, self.output_shape[2:]))]
        if self.arguments.get("align_corners"):
            words.append("align_corners")
        return " ".join(filter(None, [*words, self.dtype, self.layout, self.direction]))

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def channels_last(self) -> bool:
        return self.layout not in ("contiguous", "fortran")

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
        axes = tuple(range(len(self.shape)))
        return (0, *axes[2:], 1) if self.channels_last else axes[::-1] if self.layout == "fortran" else axes

    @property
    def takes_photos(self) -> bool:
        """Whether the input is a list of uint8 photos."""
        return self.op in ("preprocess", "preprocess_patches")

    @property
    def operation(self) -> str:
        """One of "mean", "max", "lp", "unpool", "resize", "labels" and the names of the image functions."""
        if self.op in ("resize_labels", "resize_argmax"):
            return "labels"
        if self.op == "interpolate":
            return "mean" if self.arguments["mode"] == "area" else "resize"
        words = {"avg": "mean", "unpool": "unpool", "max": "max", "lp_": "lp"}
        return next((operation for word, operation in words.items() if word in self.op), self.op)

    @property
    def window(self) -> Window | None:
        """None for a resize, and for an adaptive or global pool."""
        get = self.arguments.get
        if not (size := get("kernel_size") or get("window")):
            return None
        given = size, get("stride", size), get("padding", 0), get("dilation", 1)
        size, stride, padding, dilation = ((each,) * self.rank if isinstance(each, int) else each for each in given)
        counts_padding = get("count_include_pad", self.op != "avg_pool")
        return Window(size, stride, padding, dilation, get("ceil_mode", False), counts_padding)

    @property
    def sampling(self) -> Sampling | None:
        if self.operation not in ("resize", "labels"):
            return None
        get = self.arguments.get
        antialias, name = get("antialias", self.op != "interpolate"), get("filter", "linear")
        if self.op == "interpolate":
            names = {"nearest": "floor", "nearest-exact": "nearest", "lanczos": "lanczos3"}
            name = (names | {"bicubic": "cubic" if antialias else "sharp cubic"}).get(self.arguments["mode"], "linear")
        return Sampling(
            name, antialias and self.shrinks and name not in ("nearest", "area"), get("align_corners", False)
        )

    @property
    def shrinks(self) -> bool:
        return any(m < n for n, m in zip(self.shape, self.output_shape, strict=True))

    @property
    def output_shape(self) -> Shape:
        """Of the forward."""
        sizes, window = self.shape[2:], self.window
        if window and self.operation == "unpool":
            sizes = tuple(n * stride for n, stride in zip(sizes, window.stride, strict=True))
        elif window:
            sizes = tuple(_window_count(*axis, window.ceil_mode) for axis in zip(sizes, *window[:4], strict=True))
        elif self.op == "pil.resize":
            sizes = self.arguments["size"][::-1]
        elif not self.takes_photos:
            sizes = self.arguments.get("size") or self.arguments.get("output_size") or (1,) * self.rank
        return (self.shape[0], 1 if self.op == "resize_argmax" else self.shape[1], *sizes)

    @property
    def itemsize(self) -> int:
        return int(self.dtype.lstrip("bfloatuin")) // 8

    @property
    def nbytes(self) -> int:
        """Of the input and the output."""
        return (math.prod(self.shape) + math.prod(self.output_shape)) * self.itemsize


def resize(
    shape: Shape, size: Shape, mode: str = "bilinear", *, antialias: bool = False, align_corners: bool = False
) -> Workload:
    """An `interpolate`, with those of the two options that `mode` can have."""
    arguments: dict[str, Any] = {"size": size, "mode": mode}
    if mode == "lanczos":
        arguments.update(antialias=True, align_corners=False)
    elif mode.endswith(("linear", "cubic")):
        arguments.update(antialias=antialias, align_corners=align_corners)
    trend = "down" if math.prod(size) < math.prod(shape[2:]) else "up"
    return Workload("antialias" if arguments.get("antialias") else f"{mode} {trend}", "interpolate", shape, arguments)


def on_any_axes(family: str, op: str, shape: Shape, **arguments: Any) -> Workload:
    """A `resize`, an `avg_pool` or a `max_pool`."""
    return Workload(family, op, shape, {"axes": tuple(range(2, len(shape))), **arguments})


def _window_count(n: int, size: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> int:
    room = n + 2 * padding - (size - 1) * dilation - 1
    last = -(-room // stride) if ceil_mode else room // stride
    return last + (last * stride < n + padding)  # a last window must start inside the input
