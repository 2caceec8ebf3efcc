"""Launches of map_elements.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from ...._base.layout import UNIT_AUX_AXIS, AuxAxis, merged
from ...interface import Conversion, Elementwise, Guard, Step
from ..runtime.device import Device, Kernel
from ..runtime.launch import Role, Run
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, Struct, ceil_div, fast_divmod, fits_int, pack_length

# In the order of the kernel's ``Function``.
_FUNCTIONS = ("product", "root", "power", "abs", "sign")
_SIMPLE_POWERS = {0: "product", 1: "product", 2: "product", 0.5: "root", -0.5: "root"}
_CONVERSIONS = ("copy", "quotient", "differs", "fill")
_UNUSED = dict.fromkeys(["exponent", "scale", *Guard._fields, "keeps_zero", "has_factor", "constant", "rounds_away"], 0)
_AXIS = Struct("ElementAxis", size=FAST_DIVMOD, source_stride="int64", target_stride="int64", factor_stride="int64")


@cache
def _parameters(rank: int) -> Struct:
    return Struct(
        f"MapParameters<{rank}>",
        axes=(_AXIS, rank),
        length="int64",
        packs="int64",
        exponent="float64",
        scale="float64",
        **dict.fromkeys(Guard._fields, "float64"),
        keeps_zero="int32",
        has_factor="int32",
        constant="int64",
        rounds_away="int32",
    )


def map_elements(device: Device, elementwise: Elementwise) -> Step:
    axes, source_dtype, target_dtype, factor_dtype, function, exponent, scale, guard = elementwise
    formula = function if function in ("abs", "sign") else _SIMPLE_POWERS.get(exponent, "power")
    launch = _launcher(
        device,
        "map_elements",
        ("source", "target", "aux" if factor_dtype else "source"),
        (source_dtype, target_dtype, factor_dtype or source_dtype),
        axes,
        _FUNCTIONS.index(formula),
        exponent=exponent,
        scale=scale,
        **guard._asdict(),
        keeps_zero=function == "power_or_zero",
        has_factor=factor_dtype is not None,
    )
    return Step(launch)


def convert_elements(device: Device, conversion: Conversion) -> Step:
    axes, source_dtype, target_dtype, aux_dtype, function, _, rounds_away = conversion
    dtypes = source_dtype, target_dtype, aux_dtype or source_dtype
    launch = _launcher(
        device,
        "convert_elements",
        ("source", "target", "aux" if aux_dtype else "source"),
        tuple("uint8" if dtype == "bool" else dtype for dtype in dtypes),
        axes,
        _CONVERSIONS.index(function),
        has_factor=aux_dtype is not None,
        constant=int.from_bytes(conversion.element.tobytes(), "little", signed=True),
        rounds_away=rounds_away,
    )
    return Step(launch)


def clearer(device: Device, dtype: str, sizes_and_strides: Sequence[tuple[int, int]]) -> Run:
    """A launch that fills its target with zeros."""
    in_memory_order = sorted(sizes_and_strides, key=lambda axis: -abs(axis[1]))
    axes = merged([AuxAxis(size, size, 0, stride, 0) for size, stride in in_memory_order]) or [UNIT_AUX_AXIS]
    return _launcher(device, "clear", ("target",), (dtype,), axes)


def _launcher(
    device: Device,
    name: str,
    roles: tuple[Role, ...],
    dtypes: tuple[str, ...],
    axes: Sequence[AuxAxis],
    *arguments: int,
    **values: Any,
) -> Run:
    pack, length = pack_length(*dtypes), axes[-1].target_size
    sizes = [*(axis.target_size for axis in axes[:-1]), ceil_div(length, pack)]
    spans = [sum(axis.target_size * abs(axis[array]) for axis in axes) for array in (2, 3, 4)]
    packs = math.prod(sizes)
    template = (*dtypes, "int" if fits_int(packs * pack, *spans) else "int64", len(axes), pack, *arguments)
    packed = [(fast_divmod(size), *axis[2:]) for size, axis in zip(sizes, axes, strict=True)]
    kernel = Kernel("resample/map_elements.cu", name, template, _parameters(len(axes)), roles)
    return device.launcher(
        kernel, ceil_div(packs, BLOCK_SIZE), _UNUSED | values | {"axes": packed, "length": length, "packs": packs}
    )
