"""Borders and missing inputs, as lazy compositions of the plain sums and maxima."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..._arrays import as_operand
from ..._arrays.ndarrays import element_type
from ..._base.dtypes import COMPLEX, FLOATS, limits, padded_type, sum_type
from ..._engine.execute import compute
from ..._specs.axes_pools import MaskedMaxPool
from ..._specs.given import GivenLabels, linear_request, max_request
from ..._specs.labels import LabelSpec
from ..._specs.measurements import MaskedSpec
from ..._specs.resize import MaskedResize
from ..._specs.spec import Request, TableSpecs
from ..._tables.borders import Border, folded_taps, padding_taps
from ..._tables.pooling import equally_weighted_taps
from ..._tables.spec import TableSpec
from .graph import plain_result


def lazy_result(request: Request, x: Any, out: Any) -> Any:
    op, spec = request.op, request.spec
    if out is not None:
        raise TypeError(f"{op}: out cannot be used with a Dask array; store the lazy result instead")
    given, dtype = request.tables(x.shape), spec.result_dtype(x.dtype.name)
    tables = list(given)
    for axis, table in enumerate(given):
        # Folded, a wrap would have a chunk read all that lies between the two ends of its axis.
        if table and table.build is folded_taps and (table.options[1].is_made or table.options[1].mode == "wrap"):
            tables[axis], border = table.options
            x = _padded(op, x, axis, border, x.dtype.name if isinstance(spec, MaskedSpec) else dtype)
    if isinstance(spec, LabelSpec):
        class_axis = spec.dropped_axis()
        labels = plain_result(GivenLabels(tuple(tables), x.dtype.name, dtype, class_axis).request(op, x.shape), x)
        return labels if class_axis is None else labels[(slice(None),) * (x.ndim + class_axis) + (0,)]
    only_copies = isinstance(spec, MaskedResize) and spec.filter == "nearest" and dtype == x.dtype.name
    if isinstance(spec, MaskedSpec) and not only_copies:
        return _masked(op, spec, tables, x, dtype)
    if tuple(tables) != given or only_copies:
        request = linear_request(op, x.shape, tables, x.dtype.name, dtype, spec.rounds_away)
    return plain_result(request, x)


def _padded(op: str, x: Any, axis: int, border: Border, result: str) -> Any:
    """The chunks stay as they are, between two strips of their own."""
    source, target = (COMPLEX.get(dtype, dtype) for dtype in (x.dtype.name, result))
    if (wide := padded_type(source, target, [border.fill.real, border.fill.imag])) != source:
        x = x.astype("complex128" if result in COMPLEX else wide)
    size, dtype, parts = x.shape[axis], x.dtype.name, [x]
    for at, start, length in ((1, size, border.after), (0, -border.before, border.before)):
        if length:
            copies = TableSpec(padding_taps, size, length, (start, border.mode))
            tables = [copies if each == axis else None for each in range(x.ndim)]
            strip = plain_result(linear_request(op, x.shape, tables, dtype, dtype), x)
            if border.mode == "constant":
                strip = _mapped(partial(np.full_like, fill_value=border.fill), dtype, strip)
            parts.insert(at, strip)
    return da.concatenate(parts, axis)  # type: ignore[no-untyped-call]


def _masked(op: str, spec: MaskedSpec, tables: TableSpecs, x: Any, dtype: str) -> Any:
    """A chunk may be made of several parts, so the sums of the inputs and of their weights meet only at the end."""
    source, nodata = x.dtype.name, spec.missing
    mask = _mapped(partial(_differs, nodata), "bool", x)
    if isinstance(spec, MaskedMaxPool):
        terms = _mapped(partial(_where, -math.inf if source in FLOATS else limits(source)[0]), source, mask, x)
        has_any, maxima = (plain_result(max_request(op, x.shape, tables), each) for each in (mask, terms))
        return _mapped(partial(_where, nodata), dtype, has_any, maxima)
    work = sum_type(source, dtype) if dtype in FLOATS else "float64"
    if spec.renormalises and source not in FLOATS:  # Both sums are then exact.
        tables = [table and table._replace(build=equally_weighted_taps, options=(table, 1)) for table in tables]
    weights, sums = (
        plain_result(linear_request(op, x.shape, tables, each.dtype.name, work), each)
        for each in (mask, _mapped(partial(_where, 0), source, mask, x))
    )
    return _mapped(partial(_finished, op, spec, dtype), dtype, weights, sums)


def _mapped(function: Any, dtype: str, *arrays: Any) -> Any:
    meta = np.empty_like(arrays[0]._meta, dtype=element_type(dtype))
    return da.map_blocks(function, *arrays, dtype=meta.dtype, meta=meta)  # type: ignore[no-untyped-call]


def _differs(nodata: float, x: Any) -> Any:
    return x == x if nodata != nodata else x != x.dtype.type(nodata)


def _where(otherwise: float, condition: Any, x: Any) -> Any:
    return np.where(condition, x, x.dtype.type(otherwise))


def _finished(op: str, spec: MaskedSpec, dtype: str, weights: Any, sums: Any) -> Any:
    has_any = weights != 0
    values = sums / _where(1, has_any, weights) if spec.renormalises else sums
    values = as_operand(op, "a chunk of x", values if dtype in FLOATS else np.rint(values))
    request = linear_request(op, values.shape, [None] * len(values.shape), values.dtype, dtype)
    return _where(spec.missing, has_any, compute(request, values))
