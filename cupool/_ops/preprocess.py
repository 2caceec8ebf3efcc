"""Photos of mixed sizes to one normalised batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from .._arrays import Operand, as_operand, as_operands
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT, check_batch_fits
from .._engine.calls import Keep
from .._engine.checks import check_device
from .._engine.images import ImageRequest, execute_images
from .._specs.arguments import Factors, Sizes, dtype_name, flag, integer, integers, is_sequence, real
from .._specs.images import Cut, ImageFilter, Preprocess, View, batch_view
from .._specs.resize import check_filter
from .._tables.filters import Filter
from .._tables.pillow import GOES_VERTICALLY_FIRST, Resampling, premultiplies
from .._tables.ragged import Stretch
from .images import as_array, call_on_images, check_image, checked_resample

_OP = "preprocess"
_DTYPES = ("float32", "float16", "bfloat16")
_PLANAR, _CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)
_RGB = 3
_PILLOWS_NAMES = {"nearest": "NEAREST", "linear": "BILINEAR", "cubic": "BICUBIC", "lanczos3": "LANCZOS"}


def preprocess(
    images: Any,
    *,
    size: Sizes | None = None,
    shorter_side: SupportsIndex | None = None,
    crop: Sizes | None = None,
    boxes: Any = None,
    flip: Any = None,
    filter: str | int | Filter = "linear",
    mean: Factors = 0.0,
    std: Factors = 1.0,
    dtype: Any = "float32",
    channels_last: bool = False,
    pillow: bool = False,
    out: Any = None,
) -> Any:
    """Cut, resize, crop, flip and normalise photos of mixed sizes into one (N, C, H, W) batch.

    Only the pixels that the crop keeps are computed. Sizes and offsets round as torchvision's do.

    Parameters
    ----------
    images : sequence of arrays or PIL images
        Each is uint8 and (H, W, C) with any strides, or has mode L, LA, RGB or RGBA. All have the same 1 to 4
        channels and the same device. One (N, H, W, C) array serves too.
    size : int or (int, int), optional
        The (height, width) to resize to. One int is a square.
    shorter_side : int, optional
        Instead of `size`: the length of the shorter side, the other keeping its proportion, rounded down. With
        neither, nothing is resized.
    crop : int or (int, int), optional
        The (height, width) of the centre crop after the resize. Without it, all images must come to one size.
    boxes : (N, 4) ints, optional
        For each image, the (top, left, height, width) that is cut out before the resize.
    flip : (N,) bools, optional
        Which of the results to mirror left to right.
    filter : {"linear", "nearest", "cubic", "lanczos3", "lanczos5", "area"} or Filter
        Antialiased, as in `resize`. With `pillow`, one of the first four, or any filter of `cupool.pil`.
    mean, std : float, or a float for each channel
        The result is ``(x / 255 - mean) / std``, computed in float32.
    dtype : {"float32", "float16", "bfloat16"}
        Or a NumPy or torch dtype of that name. A bfloat16 array, unlike a tensor, needs ``ml_dtypes``.
    channels_last : bool
        Whether the channels are innermost in the result's memory. Its shape stays (N, C, H, W).
    pillow : bool
        Give exactly what Pillow 13's resize, followed by that formula, gives. Otherwise nothing is rounded to 8 bits
        or clipped, and alpha is a channel like any other.
    out : array, optional
        Where to write the result. It has the result's shape, dtype and device, and any strides.

    Returns
    -------
    array
        `out`, or an array of the first image's kind and device: NumPy's for a PIL image or an empty list.

    See Also
    --------
    cupool.pil.resize : Pillow's resize alone.
    """
    options = size, shorter_side, crop, boxes, flip, filter, mean, std, dtype, channels_last, pillow
    return call_on_images(_preprocess, images, options, out)


def _preprocess(images: Any, out: Any, keep: Keep | None, *options: Any) -> Any:
    size, shorter_side, crop, boxes, flip, filter, mean, std, dtype, channels_last, pillow = options
    sources, names, views = _checked_images(images)
    shapes = [shape[1:] for shape, _ in views for _ in range(shape[0])]
    sizing = _Sizing(size, shorter_side, crop)
    dtype, pillow = dtype_name(_OP, dtype, _DTYPES), flag(_OP, "pillow", pillow)
    order = _CHANNELS_LAST if flag(_OP, "channels_last", channels_last) else _PLANAR
    chosen = _checked_filter(filter, pillow)
    flips = [flag(_OP, f"flip[{n}]", each) for n, each in enumerate(_one_each("flip", flip, len(shapes), False))]
    regions = [_checked_box(n, box, shapes[n]) for n, box in enumerate(_one_each("boxes", boxes, len(shapes), None))]
    rows, columns, kept = sizing.stretches(regions)

    result = None if out is None else as_operand(_OP, "out", out)
    channels = views[0][0][3] if views else _channels_of_nothing(result, mean, std)
    means, stds = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    if not np.array(stds, np.float32).all():
        raise ValueError(f"{_OP}: std {std!r} must not be 0")
    if not sources:
        sources, names = [(result or as_operand(_OP, "images", np.empty(0))).empty((0,), (0,), "uint8")], ["images"]
    cuts = tuple([_cut(*each, channels, chosen) for each in zip(rows, columns, flips, strict=True)])
    spec = Preprocess(cuts, chosen, pillow, dtype, means, stds)
    is_list = isinstance(images, list | tuple)
    request = ImageRequest(_OP, spec, sources, names, views, (len(cuts), channels, *kept), order, is_list)
    return execute_images(request, out, keep if sources[0].value is images else None)


class _Sizing:
    """The arguments that decide what becomes of an image's height and width."""

    def __init__(self, size: Any, shorter_side: Any, crop: Any) -> None:
        if size is not None and shorter_side is not None:
            raise ValueError(f"{_OP}: size {size!r} and shorter_side {shorter_side!r} cannot both be given")
        self._size = None if size is None else integers(_OP, "size", size, 2, 1)
        self._side = None if shorter_side is None else integer(_OP, "shorter_side", shorter_side, 1, shorter_side)
        self._crop = None if crop is None else integers(_OP, "crop", crop, 2, 1)

    def stretches(self, cuts: Sequence[Sequence[int]]) -> tuple[list[Stretch], list[Stretch], Shape]:
        """Each image's stretch of rows and of columns, and the (height, width) that they all keep."""
        kept = self._crop or self._size or (self._resized(*cuts[0][2:]) if cuts else None)
        if kept is None:
            raise ValueError(f"{_OP}: images is empty, so size or crop must give the result's height and width")
        rows, columns = [], []
        for n, (top, left, height, width) in enumerate(cuts):
            new = self._resized(height, width)
            if max(new) >= AXIS_LIMIT:
                raise ValueError(f"{_OP}: images[{n}] comes to size {new}, which must be below 2**31")
            if self._crop is None and new != kept:
                raise ValueError(f"{_OP}: images[{n}] comes to size {new}, but images[0] to {kept}; give a crop")
            if new[0] < kept[0] or new[1] < kept[1]:
                raise ValueError(f"{_OP}: images[{n}] comes to size {new}, which is smaller than crop {kept}")
            rows.append(_centred(top, height, new[0], kept[0]))
            columns.append(_centred(left, width, new[1], kept[1]))
        return rows, columns, kept

    def _resized(self, height: int, width: int) -> Shape:
        if self._side is None:
            return self._size or (height, width)
        longer = int(self._side * max(height, width) / min(height, width))
        return (longer, self._side) if width <= height else (self._side, longer)


def _centred(origin: int, size: int, new_size: int, kept: int) -> Stretch:
    skipped = round((new_size - kept) / 2)  # a half goes to the even side
    return Stretch(origin, size, new_size, skipped, kept, 0.0, size / new_size, size == new_size)


def _cut(rows: Stretch, columns: Stretch, is_flipped: bool, channels: int, filter: ImageFilter) -> Cut:
    if not isinstance(filter, Resampling):
        return Cut(rows, columns, is_flipped=is_flipped)
    vertical_first = GOES_VERTICALLY_FIRST["13"](rows.in_size, columns.in_size, rows.out_size, columns.out_size)
    has_alpha = premultiplies(channels, filter, rows.is_copy and columns.is_copy)
    return Cut(rows, columns, vertical_first, has_alpha, is_flipped)


def _checked_images(images: Any) -> tuple[list[Operand], list[str], tuple[View, ...]]:
    """The arrays that hold the photos, their names and their views."""
    if is_list := isinstance(images, list | tuple):
        names = [f"images[{n}]" for n in range(len(images))]
        arrays = [as_array(_OP, name, image) for name, image in zip(names, images, strict=True)]
    elif hasattr(images, "shape") or hasattr(images, "__dlpack__"):
        names, arrays = ["images"], [images]
    else:
        raise TypeError(f"{_OP}: images is a {type(images).__name__}, but must be a list, a tuple or an array")
    sources, views = as_operands(_OP, names, arrays) if arrays else [], []
    for name, photo in zip(names, sources, strict=True):
        if len(photo.shape) != 4 - is_list:
            expected = "(H, W, C)" if is_list else "(N, H, W, C) or a list of images"
            raise ValueError(f"{_OP}: {name} has shape {photo.shape}, but must be {expected}")
        views.append(batch_view(photo.shape, photo.strides))
        check_image(_OP, name, photo, views[-1][0])
        check_batch_fits(_OP, views[-1][0][0])
        if photo.shape[-1] != sources[0].shape[-1]:
            raise ValueError(f"{_OP}: {name} has {photo.shape[2]} channels, but images[0] has {sources[0].shape[2]}")
        check_device(_OP, name, photo, sources[0].device)
    return sources, names, tuple(views)


def _channels_of_nothing(out: Operand | None, mean: Any, std: Any) -> int:
    """The channels of an empty list: what any argument says of them, or else RGB's."""
    if out and len(out.shape) == 4:
        return out.shape[1]
    return max((len(value) for value in (mean, std) if is_sequence(value)), default=_RGB)


def _checked_filter(filter: Any, pillow: bool) -> ImageFilter:
    if not pillow:
        check_filter(_OP, filter)
        return filter  # type: ignore[no-any-return]
    if isinstance(filter, str) and filter not in _PILLOWS_NAMES:
        names = ", ".join(_PILLOWS_NAMES)
        raise ValueError(f"{_OP}: with pillow=True, filter {filter!r} must be one of {names} or of cupool.pil's")
    return Resampling[_PILLOWS_NAMES[filter]] if isinstance(filter, str) else checked_resample(_OP, "filter", filter)


def _one_each(name: str, value: Any, count: int, default: Any) -> Sequence[Any]:
    if value is None:
        return [default] * count
    if not is_sequence(value):
        raise TypeError(f"{_OP}: {name} {value!r} must be a sequence with an entry for each image")
    if len(value) != count:
        raise ValueError(f"{_OP}: {name} has {len(value)} entries, but there are {count} images")
    entries: Sequence[Any] = value.tolist() if hasattr(value, "tolist") else value
    return [entry.tolist() if hasattr(entry, "tolist") else entry for entry in entries]


def _checked_box(n: int, box: Any, shape: Shape) -> Sequence[int]:
    if box is None:
        return 0, 0, *shape[:2]
    name = f"boxes[{n}]"
    if not is_sequence(box) or len(box) != 4:
        raise ValueError(f"{_OP}: {name} {box!r} must be (top, left, height, width)")
    top, left, height, width = cut = integers(_OP, name, box, 4, 0)
    if not (0 < height <= shape[0] - top and 0 < width <= shape[1] - left):
        raise ValueError(f"{_OP}: {name} {box!r} must be inside images[{n}], of size {shape[:2]}, and not empty")
    return cut


def _per_channel(name: str, value: Any, channels: int) -> tuple[float, ...]:
    entries = list(value) if is_sequence(value) else [value]
    if len(entries) not in (1, channels):
        raise ValueError(f"{_OP}: {name} {value!r} has {len(entries)} entries, but the images have {channels} channels")
    numbers = tuple([real(_OP, name, entry, value) for entry in entries])
    if not all(abs(number) <= float(np.finfo(np.float32).max) for number in numbers):
        raise ValueError(f"{_OP}: {name} {value!r} must be finite in float32")
    return numbers if len(numbers) == channels else numbers * channels
