"""The arguments that `preprocess` and `preprocess_patches` share: the photos, and what is done to their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from .._arrays import as_operand, as_operands
from .._arrays.pictures import MODES, PLAIN_MODES, own_pixels, picture_type, plain_channels
from .._backends.images import MOST_CHANNELS
from .._base.layout import Order, Shape
from .._base.limits import check_batch_fits
from .._engine.calls import Keep
from .._engine.checks import check_device
from .._engine.images import ImageRequest, execute_images, refuse_traced
from .._specs.arguments import dtype_name, flag, integer, is_sequence, real
from .._specs.images import ImageFilter, Normalisation, Preprocess, View, batch_view
from .._tables.filters import NAMED, Filter
from .._tables.pillow import Resampling
from .images import check_size, checked_resample, read_picture

_DTYPES = ("float32", "float16", "bfloat16", "uint8")
_RGB = 3
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_ZERO_IN_FLOAT32 = 2.0**-150  # the largest number that rounds to it
_OTHER_NAMES = {"bilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos3"}
_NAMES = ("nearest", *NAMED, "area", *_OTHER_NAMES)
_PILLOWS = {
    "nearest": Resampling.NEAREST,
    "linear": Resampling.BILINEAR,
    "cubic": Resampling.BICUBIC,
    "lanczos3": Resampling.LANCZOS,
}
_channels_last = itemgetter(0, 2, 3, 1)
_OURS = {resample: name for name, resample in _PILLOWS.items()}


class Photos:
    """The checked `images` of a call. A PIL image is not read until the call knows how much of it counts."""

    def __init__(self, op: str, images: Any, channel_axis: Any) -> None:
        self._op, self._images, self._is_list = op, images, isinstance(images, list | tuple)
        if self._is_list:
            self._names, values = _numbered_names(len(images)), images
        elif hasattr(images, "shape") or hasattr(images, "__dlpack__"):
            self._names, values = ("images",), [images]
        else:
            raise TypeError(f"{op}: images is a {type(images).__name__}, but must be a list, a tuple or an array")
        self._is_planar = self._has_channels_first(channel_axis)
        picture = picture_type()
        self._pictures: dict[int, Any] = {n: value for n, value in enumerate(values) if isinstance(value, picture)}
        if self._pictures:  # each has a stand-in until it is read
            values = [self._stand_in(n) if n in self._pictures else value for n, value in enumerate(values)]
        self._sources = as_operands(op, self._names, values) if values else []
        if values:
            refuse_traced(op, self._sources[0])
        self._views = self._checked_views()
        #: Each photo's height, width and channels.
        self.shapes = [shape[1:] for shape, _ in self._views]
        if not self._is_list:
            check_batch_fits(op, self._sources[0].shape[0])
            self.shapes *= self._sources[0].shape[0]

    def channels(self, given: Any, of_out: int | None, mean: Any, std: Any) -> int:
        """The result's."""
        if given is not None:
            if (channels := integer(self._op, "channels", given, 1, given)) > MOST_CHANNELS:
                raise ValueError(f"{self._op}: channels {given!r} must be 1 to {MOST_CHANNELS}")
            return channels
        # A mean of one entry stands for all channels, so it tells their number only where there is no photo.
        own = {shape[3] for shape, _ in self._views}
        fewest = 2 if own else 1
        counts = [len(each) for each in (mean, std) if is_sequence(each) and fewest <= len(each) <= MOST_CHANNELS]
        if of_out and of_out <= MOST_CHANNELS:
            return of_out
        return max(counts) if counts else min(own) if len(own) == 1 else _RGB

    def run(self, spec: Preprocess, out_shape: Shape, order: Order, out: Any, keep: Keep | None) -> Any:
        op, sources, views, names = self._op, self._sources, self._views, self._names
        if self._pictures:
            cuts, mode = list(spec.cuts), PLAIN_MODES[len(spec.normalisation.means)]
            for n, picture in self._pictures.items():
                # The kernels convert among the plain modes, but know nothing of a colour that stands for transparency.
                if (picture.mode == mode or "transparency" not in picture.info) and (own := own_pixels(picture)):
                    sources[n], views[n] = as_operand(op, "image", own[0]), own[1]
                else:
                    sources[n], cuts[n] = read_picture(op, picture, mode, spec, cuts[n])
                    views[n] = batch_view(sources[n].shape, sources[n].strides)
            spec = replace(spec, cuts=tuple(cuts))
        if not sources:
            model = as_operand(op, "out", np.empty(0) if out is None else out)
            sources, names = [model.empty((0,), (0,), "uint8")], ("images",)
        request = ImageRequest(op, spec, sources, names, tuple(views), out_shape, order, self._is_list)
        return execute_images(request, out, keep if sources[0].value is self._images else None)

    def _has_channels_first(self, axis: Any) -> bool:
        """The axis counts in a photo. For one 4-D array, 1 and 3 can only count in that array."""
        number = integer(self._op, "channel_axis", axis, -3, axis)
        if number not in (-3, 0, -1, 2) and (self._is_list or number not in (1, 3)):
            raise ValueError(f"{self._op}: channel_axis {axis!r} must be -1 for (H, W, C) photos, or 0 for (C, H, W)")
        return number in (-3, 0, 1)

    def _stand_in(self, n: int) -> Any:
        picture = self._pictures[n]
        picture.load()  # which may settle the mode and the size
        if MODES.get(picture.mode, MODES["F"])[1].itemsize > 1:
            raise ValueError(
                f"{self._op}: images[{n}] has mode {picture.mode!r}, which is not an 8-bit one; convert it first"
            )
        size, channels = picture.size[::-1], (plain_channels(picture.mode),)
        return np.ndarray(channels + size if self._is_planar else size + channels, np.uint8, b"\0", 0, (0, 0, 0))

    def _checked_views(self) -> list[View]:
        op, is_planar, ranks, views = self._op, self._is_planar, (2, 3) if self._is_list else (4,), []
        device = self._sources[0].device if self._sources else None
        for name, photo in zip(self._names, self._sources, strict=True):
            shape = photo.shape
            if photo.dtype != "uint8":
                raise TypeError(f"{op}: {name} has dtype {photo.dtype}, but must have uint8")
            if photo.device != device:
                check_device(op, name, photo, device)
            if len(shape) not in ranks:
                axes = "C, H, W" if is_planar else "H, W, C"
                expected = f"({axes}) or (H, W)" if self._is_list else f"(N, {axes}) or a list of images"
                raise ValueError(f"{op}: {name} has shape {shape}, but must be {expected}")
            view = batch_view(shape, photo.strides)
            if is_planar and len(shape) > 2:
                view = _channels_last(view[0]), _channels_last(view[1])
            _, height, width, channels = view[0]
            if not 1 <= channels <= MOST_CHANNELS:
                rule = f"must have 1 to {MOST_CHANNELS} channels on its {'first' if is_planar else 'last'} axis"
                if not is_planar and 1 <= height <= MOST_CHANNELS:
                    rule += "; for (C, H, W) photos, give channel_axis=0"
                raise ValueError(f"{op}: {name} has shape {shape}, but {rule}")
            check_size(op, name, shape, height, width)
            views.append(view)
        return views


@lru_cache(maxsize=4)
def _numbered_names(count: int) -> tuple[str, ...]:
    return tuple([f"images[{n}]" for n in range(count)])


def checked_filter(op: str, filter: Any, antialias: Any, pillow: Any) -> tuple[ImageFilter, bool, bool]:
    """An `ImageSpec`'s filter, antialias and is_pillows."""
    antialias, pillow = flag(op, "antialias", antialias), flag(op, "pillow", pillow)
    if isinstance(filter, str):
        if filter not in _NAMES:
            raise ValueError(f"{op}: filter {filter!r} is not one of {', '.join(_NAMES)}")
        filter = _OTHER_NAMES.get(filter, filter)
    elif not isinstance(filter, Filter):
        filter = checked_resample(op, "filter", filter)
    if not pillow:
        return _OURS.get(filter, filter), antialias, False
    if not isinstance(resample := _PILLOWS.get(filter, filter), Resampling):
        raise ValueError(f"{op}: with pillow=True, filter {filter!r} must be one of {', '.join(_PILLOWS)} or Pillow's")
    if not antialias and resample is not Resampling.NEAREST:
        raise ValueError(f"{op}: antialias False cannot go with pillow=True, since Pillow always antialiases")
    return resample, True, True


def checked_normalisation(op: str, channels: int, mean: Any, std: Any, dtype: Any) -> Normalisation:
    means, stds = per_channel(op, "mean", mean, channels), per_channel(op, "std", std, channels)
    if min(map(abs, stds)) <= _ZERO_IN_FLOAT32:
        raise ValueError(f"{op}: std {std!r} must not be 0")
    name = dtype_name(op, dtype, _DTYPES)
    if name == "uint8" and (any(means) or set(stds) != {1}):
        raise ValueError(f"{op}: dtype uint8 gives the bytes themselves, so it takes no mean {mean!r} or std {std!r}")
    return Normalisation(name, means, stds)


def per_channel(op: str, name: str, value: Any, channels: int) -> tuple[float, ...]:
    entries: Sequence[Any] = list(value) if is_sequence(value) else [value]
    if len(entries) not in (1, channels):
        raise ValueError(f"{op}: {name} {value!r} has {len(entries)} entries, but the result has {channels} channels")
    numbers = tuple([real(op, name, entry, value) for entry in entries])
    if not all(abs(number) <= _LARGEST_FLOAT32 for number in numbers):
        raise ValueError(f"{op}: {name} {value!r} must be finite in float32")
    return numbers if len(numbers) == channels else numbers * channels
