"""The geometry of `preprocess`: from its arguments to the size and the place of each photo in the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._specs.arguments import flag, integer, integers, is_sequence

_OP = "preprocess"

#: A top, left, height and width.
Rectangle = Sequence[int]


class Framing(NamedTuple):
    size: Shape  # the result's height and width
    regions: list[Rectangle]  # what each box cuts out of its photo
    placements: list[Rectangle]  # where each resized region lies in the result, before it is flipped
    flips: list[bool]
    is_padded: bool  # if not, every photo covers the result


def framing(
    shapes: Sequence[Shape],
    size: Any,
    shorter_side: Any,
    longer_side: Any,
    pad: Any,
    crop: Any,
    offsets: Any,
    boxes: Any,
    flip: Any,
) -> Framing:
    count = len(shapes)
    regions: list[Rectangle] = [(0, 0, shape[0], shape[1]) for shape in shapes]
    if boxes is not None:
        regions = [_checked_box(n, box, shapes[n]) for n, box in enumerate(_one_each(_OP, "boxes", boxes, count))]
    flips = [False] * count
    if flip is not None:
        flips = [flag(_OP, f"flip[{n}]", each) for n, each in enumerate(_one_each(_OP, "flip", flip, count))]
    sizes = _new_sizes(regions, size, shorter_side, longer_side)
    corners = None if offsets is None else pairs(_OP, "offsets", offsets, count, 1 - AXIS_LIMIT)

    if not isinstance(pad, str):
        least = (0, 0) if pad is None else integers(_OP, "pad", pad, 2, 1)
    elif pad == "largest":
        least = max((each[0] for each in sizes), default=0), max((each[1] for each in sizes), default=0)
    else:
        raise ValueError(f"{_OP}: pad {pad!r} must be 'largest' or made of integers")
    if crop is not None:
        result_size = integers(_OP, "crop", crop, 2, 1)
    else:
        first = sizes[0] if sizes else integers(_OP, "size", size, 2, 1) if _is_one_pair(size) else (0, 0)
        result_size = max(first[0], least[0]), max(first[1], least[1])
    if 0 in result_size:
        raise ValueError(f"{_OP}: images is empty, so size or crop or pad must give the result's height and width")

    placements: list[Rectangle] = []
    (rows, columns), (least_height, least_width) = result_size, least
    for n, (height, width) in enumerate(sizes):
        padded = height if height > least_height else least_height, width if width > least_width else least_width
        if padded[0] < rows or padded[1] < columns or (crop is None and padded != result_size):
            rule = f"but images[0] to {result_size}; give a crop or pad"
            rule = rule if crop is None else f"which is smaller than crop {result_size}"
            raise ValueError(f"{_OP}: images[{n}] comes to size {padded}, {rule}")
        if corners is None:
            # The crop's half is rounded to the even side, as in torchvision: up where the rest is 3 modulo 4.
            extra_rows, extra_columns = padded[0] - rows, padded[1] - columns
            top = (padded[0] - height) // 2 - (extra_rows + (extra_rows % 4 == 3)) // 2
            left = (padded[1] - width) // 2 - (extra_columns + (extra_columns % 4 == 3)) // 2
        else:
            top, left = corners[n]
            _check_offset(n, (top, left, height, width), result_size, is_padded=pad is not None)
        placements.append((top, left, height, width))
    return Framing(result_size, regions, placements, flips, pad is not None)


def pairs(op: str, name: str, value: Any, count: int, lowest: int) -> list[Shape]:
    """For each image, from one number, one pair, or a pair for each."""
    if _is_one_pair(value):
        return [_pair(op, name, value, lowest) if is_sequence(value) else integers(op, name, value, 2, lowest)] * count
    return [_pair(op, f"{name}[{n}]", each, lowest) for n, each in enumerate(_one_each(op, name, value, count))]


def _is_one_pair(value: Any) -> bool:
    return value is not None and not (is_sequence(value) and (len(value) == 0 or is_sequence(value[0])))


def _pair(op: str, name: str, value: Any, lowest: int) -> Shape:
    if not is_sequence(value) or len(value) != 2:
        raise ValueError(f"{op}: {name} {value!r} must be a pair: one number for the rows and one for the columns")
    return integer(op, name, value[0], lowest, value), integer(op, name, value[1], lowest, value)


def _one_each(op: str, name: str, value: Any, count: int) -> Sequence[Any]:
    if not is_sequence(value):
        raise TypeError(f"{op}: {name} {value!r} must be a sequence with an entry for each image")
    if len(value) != count:
        raise ValueError(f"{op}: {name} has {len(value)} entries, but there are {count} images")
    entries: Sequence[Any] = value.tolist() if hasattr(value, "tolist") else value
    return [entry.tolist() if hasattr(entry, "tolist") else entry for entry in entries]


def _new_sizes(regions: Sequence[Rectangle], size: Any, shorter_side: Any, longer_side: Any) -> list[Shape]:
    shorter = None if shorter_side is None else integer(_OP, "shorter_side", shorter_side, 1, shorter_side)
    longer = None if longer_side is None else integer(_OP, "longer_side", longer_side, 1, longer_side)
    if size is not None:
        if shorter or longer:
            rival = f"shorter_side {shorter}" if shorter else f"longer_side {longer}"
            raise ValueError(f"{_OP}: size {size!r} and {rival} cannot both be given")
        return pairs(_OP, "size", size, len(regions), 1)
    sizes: list[Shape] = []
    for n, (_, _, height, width) in enumerate(regions):
        short, long = (width, height) if width <= height else (height, width)
        if shorter:  # torchvision's rule, in the order of its operations
            short, long = shorter, int(shorter * long / short)
            if longer and long > longer:
                short, long = max(int(longer * short / long), 1), longer
        elif longer:  # and YOLO's
            short, long = max(round(short * (longer / long)), 1), longer
        sizes.append((long, short) if width <= height else (short, long))
        if long >= AXIS_LIMIT:
            raise ValueError(f"{_OP}: images[{n}] comes to size {sizes[n]}, which must be below 2**31")
    return sizes


def _checked_box(n: int, box: Any, shape: Shape) -> Rectangle:
    if box is None:
        return 0, 0, shape[0], shape[1]
    name = f"boxes[{n}]"
    if not is_sequence(box) or len(box) != 4:
        raise ValueError(f"{_OP}: {name} {box!r} must be (top, left, height, width)")
    top, left, height, width = region = integers(_OP, name, box, 4, 0)
    if not (0 < height <= shape[0] - top and 0 < width <= shape[1] - left):
        raise ValueError(f"{_OP}: {name} {box!r} must be inside images[{n}], of size {shape[:2]}, and not empty")
    return region


def _check_offset(n: int, placement: Rectangle, size: Shape, is_padded: bool) -> None:
    (top, left, height, width), (rows, columns) = placement, size
    if not (-height < top < rows and -width < left < columns):
        fault = f"lies outside the result, of size {size}"
    elif not is_padded and not (rows - height <= top <= 0 and columns - width <= left <= 0):
        fault = f"does not cover the result, of size {size}; give a pad to have the rest filled"
    else:
        return
    raise ValueError(f"{_OP}: at offsets[{n}] {(top, left)}, images[{n}] of size {(height, width)} {fault}")
