"""The kinds of array that cupool takes, and the one place that tells them apart."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.extras import import_whole
from .dlpack import Foreign
from .ndarrays import CleanCopy, Loaded, Ndarray
from .operand import Operand, Signature

__all__ = ["Operand", "Signature", "as_operand", "as_operands", "is_jax_tracer", "is_of"]

#: The ops that take a Dask array.
LAZY_OPS = (
    "resize",
    "avg_pool",
    "max_pool",
    "resize_labels",
    "resize_argmax",
    "sum_pool",
    "blur_pool",
    "global_avg_pool",
    "global_max_pool",
)


def is_of(value: Any, library: str, kind: str) -> bool:
    """A library that is not imported cannot have made the value, so none is imported here."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def is_jax_tracer(value: Any) -> bool:
    return is_of(value, "jax.core", "Tracer")


def as_operand(op: str, name: str, value: Any) -> Operand:
    """The argument `name` of `op`."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray:
            if isinstance(value, np.ma.MaskedArray):
                raise TypeError(
                    f"{op}: {name} is a masked array, whose mask would be lost; "
                    "fill it first, and where the op has nodata, pass that value"
                )
            value = np.asarray(value)
        # NumPy calls complex numbers aligned if their parts are, but strides count whole elements here.
        is_aligned = value.flags.aligned and not (
            value.dtype.kind == "c" and any(s % value.itemsize for s in value.strides)
        )
        return Ndarray(value, None) if is_aligned and value.dtype.isnative else CleanCopy(value)

    if is_of(value, "torch", "Tensor"):
        tensor: Operand = import_whole("cupool._arrays.tensors").Tensor.checked(op, name, value)
        return tensor

    if is_of(value, "cupy", "ndarray"):
        return _aligned(op, name, Ndarray(value, value.device.id))
    if is_of(value, "dask.array", "Array"):
        raise TypeError(
            f"{op}: {name} is a Dask array, which it would have to load whole; "
            f"use one of cupool's {', '.join(LAZY_OPS)}, which are lazy"
        )
    if is_of(value, "torch.fx", "Proxy"):
        raise TypeError(f"{op}: torch.fx cannot trace this function; keep it out of the graph with torch.fx.wrap")
    if is_jax_tracer(value):
        raise TypeError(f"{op}: {name} is traced by JAX, which only the ops themselves take; call this outside of jit")
    if is_of(value, "xarray", "DataArray") or is_of(value, "xarray", "Variable"):
        return as_operand(op, name, value.data)
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        return _aligned(op, name, Foreign(op, name, value))
    if isinstance(value, list | tuple | np.generic):
        _check_members(op, name, [value])
        try:
            return CleanCopy(value)
        except ValueError as error:
            raise ValueError(f"{op}: {name} is a sequence that makes no array: {error}") from None
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _read_by_numpy(op, name, value)
    raise TypeError(f"{op}: {name} is a {type(value).__name__}, not an array: it has neither __dlpack__ nor __array__")


def as_operands(op: str, names: Sequence[str], values: Sequence[Any]) -> list[Operand]:
    """Several arguments on one device. Those that are like the first are spared most of the checks."""
    first = as_operand(op, names[0], values[0])
    operands, recognise = [first], first.recogniser() if len(values) > 1 and first.value is values[0] else None
    for name, value in zip(names[1:], values[1:], strict=True):
        if not (operand := recognise and recognise(value)):
            operand = as_operand(op, name, value)
            if operand.is_traced and not first.is_traced:
                raise TypeError(f"{op}: {name} is traced or transformed by torch, which has no operator for this")
        operands.append(operand)
    return operands


def _read_by_numpy(op: str, name: str, value: Any) -> Operand:
    """Such as a dataset of h5py, netCDF4 or Zarr."""
    try:
        array = np.asanyarray(value)
    except TypeError as error:
        raise TypeError(f"{op}: {name} is a {type(value).__name__}, which NumPy cannot read: {error}") from error
    return Loaded(as_operand(op, name, array if np.ma.is_masked(array) else np.asarray(array)).value, None)


def _check_members(op: str, name: str, members: Sequence[Any]) -> None:
    """NumPy would take the arrays in a nested list without their masks or gradients, and load lazy ones whole."""
    if set(map(type, members)) <= {float, int, bool}:
        return
    for member in members:
        if isinstance(member, list | tuple):
            _check_members(op, name, member)
        elif hasattr(member, "shape") and not isinstance(member, np.generic):
            operand = as_operand(op, f"a member of {name}", member)
            if operand.device is not None or operand.tracks_gradient:
                loss = "its device" if operand.device is not None else "its gradient"
                raise TypeError(f"{op}: {name} is a sequence with an array that would lose {loss}; stack it first")


def _aligned(op: str, name: str, operand: Ndarray) -> Ndarray:
    itemsize = operand.array.itemsize
    if any(offset % itemsize for offset in (operand.address, *operand.array.strides)):
        raise ValueError(f"{op}: {name} has elements at addresses that are no multiple of their size, {itemsize}")
    return operand
