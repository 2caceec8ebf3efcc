"""xarray's `DataArray`: dimension names for axes, and a result with its attributes and new coordinates."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from xarray import DataArray, Variable

from .._base.layout import Shape
from .._specs.spec import Request
from .._tables.resampling import Grid, size_ratio

# Centres fall between the times of coarser units than microseconds, which still reach 290,000 years.
_COARSE_TIME_UNITS = ("s", "ms")


def numbered_axes(
    op: str, x: DataArray, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with numbers for names. A size or a window may be a mapping, which gives the axes too."""

    def number(argument: str, name: Any) -> Any:
        if isinstance(name, Hashable) and name in x.dims:
            return x.dims.index(name)
        if isinstance(name, str):
            raise ValueError(f"{op}: {argument} has {name!r}, which is not one of the dimensions {x.dims}")
        return [number(argument, each) for each in name] if isinstance(name, list | tuple) else name

    def listed(lengths: Any) -> Any:
        if not isinstance(lengths, Mapping):
            return lengths
        if kwargs.get("axes") is not None:
            raise ValueError(f"{op}: {lengths!r} names the axes, so axes {kwargs['axes']!r} must be left out")
        kwargs["axes"] = list(lengths)
        return list(lengths.values())

    kwargs = dict(kwargs)
    args = tuple(map(listed, args))
    for name in kwargs.keys() & {"size", "window", "taps"}:
        kwargs[name] = listed(kwargs[name])
    return args, kwargs | {name: number(name, kwargs[name]) for name in kwargs.keys() & {"axes", "class_axis"}}


def labelled(request: Request, x: DataArray, data: Any) -> DataArray:
    """`data` is the request's result. Coordinates that cannot be interpolated are dropped, as are the classes'."""
    centres = {x.dims[axis]: each for axis, each in _centres(request, x.shape)}
    dropped = [] if (axis := request.spec.dropped_axis()) is None else [x.dims[axis]]
    moved = {name: each.variable for name, each in x.coords.items() if {*centres, *dropped} & {*each.dims}}
    kept = x.coords.to_dataset().drop_vars(moved).coords
    result = DataArray(data, kept, [dim for dim in x.dims if dim not in dropped], x.name, x.attrs)
    return result.assign_coords(
        {
            name: _interpolated(each, centres)
            for name, each in moved.items()
            if not {*dropped} & {*each.dims} and _is_continuous(each)
        }
    )


def _centres(request: Request, shape: Shape) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Each axis whose outputs do not lie on its inputs, with their places in units of inputs."""
    spec: Any = request.spec
    for at, axis in enumerate(spec.axes):
        n, m = shape[axis], request.out_sizes[axis]
        if hasattr(spec, "window"):
            grid = Grid((spec.window[at] - 1) * spec.dilation[at] / 2 - spec.before[at], spec.stride[at], 1)
        elif spec.align_corners:
            grid = Grid.of_corners(*size_ratio(n, m, None, align_corners=True))
        else:
            start, stop = spec.box[2 * at : 2 * at + 2] if spec.box else (0, n)
            grid = Grid.of_box(start, stop, m)
        centres = (grid.start + grid.step * np.arange(m, dtype=np.float64)) / grid.unit
        if not np.array_equal(centres, np.arange(n)):
            yield axis, centres


def _is_continuous(coordinate: Variable) -> bool:
    """Numbers and times. Those of cftime's calendars are objects, and those of a time zone may be."""
    if coordinate.dtype.kind == "O" and coordinate.size:
        first = coordinate[(0,) * coordinate.ndim].values.item()
        return isinstance(first, datetime) or hasattr(first, "calendar")
    return coordinate.dtype.kind in "iufmM"


def _interpolated(coordinate: Variable, centres: Mapping[Hashable, NDArray[np.float64]]) -> Variable:
    """Linear between the inputs, and beyond the ends."""
    values, dtype = coordinate.data, coordinate.dtype
    is_zoned = isinstance(dtype, pd.DatetimeTZDtype)
    if is_zoned:
        values = values.tz_convert(None).to_numpy()
    if dtype.kind in "iuf":
        values = values.astype(np.float64)
    elif dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in _COARSE_TIME_UNITS:
        values = values.astype(f"{dtype.kind}8[us]")
    for axis, dim in enumerate(coordinate.dims):
        if dim in centres:
            values = _at_centres(values, axis, centres[dim])
    if is_zoned:
        values = pd.to_datetime(values, utc=True).tz_convert(coordinate.data.tz)
    return Variable(coordinate.dims, values.astype(dtype.type) if dtype.kind == "f" else values, coordinate.attrs)


@np.errstate(invalid="ignore")
def _at_centres(values: Any, axis: int, centres: NDArray[np.float64]) -> Any:
    """A centre that lies on an input takes its value, even beside a NaN, a NaT or an inf."""
    last = values.shape[axis] - 1
    below = np.where(centres == last, last, centres.clip(0, max(last - 1, 0))).astype(np.int64)
    low, high = (values[(*[slice(None)] * axis, at)] for at in (below, np.minimum(below + 1, last)))
    share = (centres - below).reshape(-1, *[1] * (values.ndim - axis - 1))
    return np.where(share == 0, low, low + (high - low) * share)
