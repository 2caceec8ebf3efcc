"""Photos of mixed sizes to a model's input: one normalised batch, or packed patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from .._arrays import as_operand
from .._base.layout import Shape, record
from .._engine.calls import Keep
from .._specs.arguments import Factors, Sizes, flag, integer
from .._specs.images import Cut, ImageFilter, Preprocess, PreprocessPatches
from .._tables.filters import Filter
from .._tables.pillow import GOES_VERTICALLY_FIRST, Resampling, premultiplies
from .._tables.ragged import Stretch
from .framing import Rectangle, framing, pairs
from .images import call_on_images
from .photos import Photos, checked_filter, checked_normalisation, per_channel
from .types import PhotoFilterName, typed_for_photos

_PLANAR, _CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)


@typed_for_photos
def preprocess(
    images: Any,
    *,
    size: Sizes | Sequence[Sizes] | None = None,
    shorter_side: SupportsIndex | None = None,
    longer_side: SupportsIndex | None = None,
    pad: Sizes | Literal["largest"] | None = None,
    fill: Factors = 0,
    crop: Sizes | None = None,
    offsets: Sizes | Sequence[Sizes] | None = None,
    boxes: Any = None,
    flip: Any = None,
    filter: PhotoFilterName | int | Filter = "linear",
    antialias: bool = True,
    channels: SupportsIndex | None = None,
    channel_axis: SupportsIndex = -1,
    mean: Factors = 0.0,
    std: Factors = 1.0,
    dtype: Any = "float32",
    channels_last: bool = False,
    pillow: bool = False,
    return_placements: bool = False,
    out: Any = None,
) -> Any:
    """Cut, resize, pad, crop, flip and normalise photos of mixed sizes into one (N, C, H, W) batch.

    Only the pixels that the crop keeps are computed. Sizes and offsets round as torchvision's do.

    Parameters
    ----------
    images : sequence of arrays or PIL images
        An array is uint8 and (H, W) or (H, W, C) with any strides, and its 1 to 4 channels are L, LA, RGB or RGBA. A
        PIL image may have any 8-bit mode. All are on one device. One (N, H, W, C) array, such as a clip, serves too.
    size : int, (int, int) or (N, 2) ints, optional
        The (height, width) to resize to, for all photos or for each. One int is a square.
    shorter_side : int, optional
        Instead of `size`: the length of the shorter side, the other keeping its proportion, rounded down.
    longer_side : int, optional
        Instead of `size`: the length of the longer side, the other keeping its proportion, rounded to the nearest.
        With `shorter_side` it is only a limit, as torchvision's ``max_size``. Without a size or a side, photos
        keep their sizes.
    pad : int, (int, int) or "largest", optional
        The least (height, width) of each resized photo, or the batch's largest. Of p pixels, ``p // 2`` go before.
    fill : float, or a float for each channel
        The padding's pixel, from 0 to 255. It is normalised like any other.
    crop : int or (int, int), optional
        The (height, width) of the centre crop after the padding. Without it, all images must come to one size.
    offsets : (int, int) or (N, 2) ints, optional
        Instead of centring: the (top, left) of the resized photo's corner in the result, before the flip. Negative
        ones crop. Unless `pad` is given, the photo must cover the result.
    boxes : (N, 4) ints, optional
        For each image, the (top, left, height, width) that is cut out before the resize.
    flip : (N,) bools, optional
        Which of the results to mirror left to right.
    filter : str, int or Filter
        One of `resize`'s, ``"bilinear"``, ``"bicubic"``, ``"lanczos"``, or one of Pillow's constants. With `pillow`,
        only those that Pillow has.
    antialias : bool
        When shrinking, widen the filter so that every input counts. Nearest and area ignore it.
    channels : int, optional
        The result's, to which photos are converted as by Pillow's ``convert``. By default those of `out`, `mean` or
        `std`; or else the photos' own, if they agree; or else 3.
    channel_axis : {-1, 0}
        0 for arrays that are (C, H, W).
    mean, std : float, or a float for each channel
        The result is ``(x / 255 - mean) / std``, computed in float32.
    dtype : {"float32", "float16", "bfloat16", "uint8"}
        Or a NumPy or torch dtype of that name. uint8 gives the rounded pixels, and takes no `mean` or `std`. A
        bfloat16 array, unlike a tensor, needs ``ml_dtypes``.
    channels_last : bool
        Whether the channels are innermost in the result's memory. Its shape stays (N, C, H, W).
    pillow : bool
        Give exactly what Pillow 13's resize on x86, followed by that formula, gives. Otherwise nothing is rounded to
        8 bits or clipped, and alpha is a channel like any other.
    return_placements : bool
        Whether to give the placements too.
    out : array, optional
        Where to write the result. It has the result's shape, dtype and device, and any strides.

    Returns
    -------
    batch : array
        `out`, or an array of the first image's kind and device: NumPy's for a PIL image or an empty list.
    placements : (N, 4) NumPy array of ints
        Only with `return_placements`. The top, left, height and width of each whole resized photo in the result, after
        the flip. A cropped photo reaches beyond the result.

    See Also
    --------
    preprocess_patches : The same pixels as rows of patches.
    cupool.pil.resize : Pillow's resize alone.
    """
    geometry = size, shorter_side, longer_side, pad, crop, offsets, boxes, flip
    pixels = filter, antialias, pillow, channels, channel_axis, mean, std, dtype
    return call_on_images(_preprocess, images, (geometry, pixels, fill, channels_last, return_placements), out)


@typed_for_photos
def preprocess_patches(
    images: Any,
    sizes: Sizes | Sequence[Sizes],
    patch: SupportsIndex,
    *,
    merge: SupportsIndex = 1,
    repeat: SupportsIndex = 1,
    filter: PhotoFilterName | int | Filter = "linear",
    antialias: bool = True,
    channels: SupportsIndex | None = None,
    channel_axis: SupportsIndex = -1,
    mean: Factors = 0.0,
    std: Factors = 1.0,
    dtype: Any = "float32",
    pillow: bool = False,
    out: Any = None,
) -> Any:
    """Resize and normalise photos, each to a size of its own, into one array with a row for each patch.

    This is how Qwen2-VL's processor packs them. Rows go by photo, then by block of `merge` x `merge` patches, and then
    within the block, each in row-major order. A row is (channel, `repeat`, y, x).

    Parameters
    ----------
    images : sequence of arrays or PIL images
        As in `preprocess`.
    sizes : int, (int, int) or (N, 2) ints
        The (height, width) to resize to, for all photos or for each. They are multiples of ``patch * merge``.
    patch : int
        The side of a patch, in pixels.
    merge : int
        The side of a block, in patches.
    repeat : int
        How many times a row holds each channel of its patch, for a model that takes that many frames at once.
    filter, antialias, channels, channel_axis, mean, std, dtype, pillow, out
        As in `preprocess`.

    Returns
    -------
    array
        Of shape (patches, ``channels * repeat * patch * patch``): `out`, or of the first image's kind and device.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> photos = [np.zeros((50, 70, 3), np.uint8), np.zeros((30, 30), np.uint8)]
    >>> cupool.preprocess_patches(photos, [(56, 84), (28, 28)], 14, merge=2, repeat=2).shape
    (28, 1176)
    """
    pixels = filter, antialias, pillow, channels, channel_axis, mean, std, dtype
    return call_on_images(_preprocess_patches, images, (sizes, patch, merge, repeat, pixels), out)


def _preprocess(images: Any, out: Any, keep: Keep | None, *options: Any) -> Any:
    op, (geometry, pixels, fill, channels_last, return_placements) = "preprocess", options
    filter, antialias, pillow, channels, channel_axis, mean, std, dtype = pixels
    photos = Photos(op, images, channel_axis)
    (rows, columns), regions, placements, flips, is_padded = framing(photos.shapes, *geometry)
    filtering = checked_filter(op, filter, antialias, pillow)
    out_shape = () if out is None else as_operand(op, "out", out).shape
    channels = photos.channels(channels, out_shape[1] if len(out_shape) == 4 else None, mean, std)
    normalisation = checked_normalisation(op, channels, mean, std, dtype)
    fills = per_channel(op, "fill", fill, channels)
    if not 0 <= min(fills) <= max(fills) <= 255:
        raise ValueError(f"{op}: fill {fill!r} must be a pixel, from 0 to 255")
    order = _CHANNELS_LAST if flag(op, "channels_last", channels_last) else _PLANAR
    return_placements = flag(op, "return_placements", return_placements)

    cuts = _cuts(regions, placements, flips, [(rows, columns)] * len(flips), channels, filtering)
    has_margins = is_padded and any(
        cut.corner != (0, 0) or cut.rows.outputs < rows or cut.columns.outputs < columns for cut in cuts
    )
    spec = Preprocess(cuts, *filtering, normalisation, fills if has_margins else None)
    batch = photos.run(spec, (len(cuts), channels, rows, columns), order, out, None if return_placements else keep)
    if not return_placements:
        return batch
    placed = np.array(placements, np.int64).reshape(-1, 4)
    placed[flips, 1] = columns - placed[flips, 1] - placed[flips, 3]
    return batch, placed


def _preprocess_patches(images: Any, out: Any, keep: Keep | None, *options: Any) -> Any:
    op, (sizes, patch, merge, repeat, pixels) = "preprocess_patches", options
    filter, antialias, pillow, channels, channel_axis, mean, std, dtype = pixels
    photos = Photos(op, images, channel_axis)
    patch, merge = integer(op, "patch", patch, 1, patch), integer(op, "merge", merge, 1, merge)
    repeat = integer(op, "repeat", repeat, 1, repeat)
    sizes = pairs(op, "sizes", sizes, len(photos.shapes), 1)
    for n, size in enumerate(sizes):
        if size[0] % (patch * merge) or size[1] % (patch * merge):
            raise ValueError(f"{op}: sizes[{n}] {size} must be multiples of patch * merge, which is {patch * merge}")
    filtering = checked_filter(op, filter, antialias, pillow)
    out_shape, each_channel = () if out is None else as_operand(op, "out", out).shape, repeat * patch**2
    channels = photos.channels(channels, out_shape[1] // each_channel if len(out_shape) == 2 else None, mean, std)
    normalisation = checked_normalisation(op, channels, mean, std, dtype)

    regions, placements = ([(0, 0, *each[:2]) for each in shapes] for shapes in (photos.shapes, sizes))
    cuts = _cuts(regions, placements, [False] * len(sizes), sizes, channels, filtering)
    spec = PreprocessPatches(cuts, *filtering, normalisation, None, patch, merge, repeat)
    count = sum(height * width for height, width in sizes) // patch**2
    return photos.run(spec, (count, channels * each_channel), (0, 1), out, keep)


def _cuts(
    regions: Sequence[Rectangle],
    placements: Sequence[Rectangle],
    flips: Sequence[bool],
    sizes: Sequence[Shape],
    channels: int,
    filtering: tuple[ImageFilter, bool, bool],
) -> tuple[Cut, ...]:
    """The part of each resized region that lies inside a result of its size."""
    cuts, (filter, _, is_pillows) = [], filtering
    for region, placement, is_flipped, size in zip(regions, placements, flips, sizes, strict=True):
        (y, x, old_height, old_width), (top, left, height, width), (bottom, right) = region, placement, size
        skipped_rows, top = (-top, 0) if top < 0 else (0, top)
        skipped_columns, left = (-left, 0) if left < 0 else (0, left)
        rows = height - skipped_rows if height - skipped_rows < bottom - top else bottom - top
        columns = width - skipped_columns if width - skipped_columns < right - left else right - left
        if rows < 1 or columns < 1:  # a centred crop of one pixel can miss a padded photo of one pixel
            skipped_rows, skipped_columns, rows, columns, top, left = 0, 0, 1, 1, bottom, 0
        vertical_first = has_alpha = False
        if is_pillows and isinstance(filter, Resampling):
            vertical_first = GOES_VERTICALLY_FIRST["13"](old_height, old_width, height, width)
            has_alpha = premultiplies(channels, filter, (old_height, old_width) == (height, width))
        down = y, old_height, height, skipped_rows, rows, 0.0, old_height / height, old_height == height
        across = x, old_width, width, skipped_columns, columns, 0.0, old_width / width, old_width == width
        corner = top, right - left - columns if is_flipped else left
        cut = record(Stretch, down), record(Stretch, across), vertical_first, has_alpha, is_flipped, corner
        cuts.append(record(Cut, cut))
    return tuple(cuts)
