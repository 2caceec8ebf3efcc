"""Check the arrays that a call has beside its source, before anything is written."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Operand, as_operand
from .._arrays.dlpack import Foreign
from .._arrays.overlap import overlap, overlaps_itself
from .._base.dtypes import FLAT_INDEX
from .._base.layout import Shape, dense_strides, same_strides
from .._specs.pools import MaxUnpool
from .._specs.spec import Role
from .problem import Problem


def checked_aux(problem: Problem, value: Any, device: int | None) -> Operand | None:
    """The array that the problem reads beside its source, if it reads one."""
    if problem.writes_indices or (expected := problem.aux) is None:
        return None
    op, (name, shape, dtype) = problem.op, expected
    if value is None:
        raise ValueError(f"{op}: {name} is None, but the {problem.role.name.lower()} needs it")
    aux = as_operand(op, name, value)
    if isinstance(aux, Foreign) and (aux.dtype, dtype) == ("int32", FLAT_INDEX):  # JAX narrows indices to that
        with aux.on_stream():
            narrow, aux = aux, aux.like(aux.array.astype(FLAT_INDEX))
            narrow.finish_reading()
    check_match(op, name, aux, shape, dtype, device)
    return aux


def check_index_range(problem: Problem, indices: Operand | None) -> None:
    """Refuse an unpool's index that is out of range. On CUDA this waits for the device."""
    if not isinstance(problem.spec, MaxUnpool) or problem.role is not Role.FORWARD or not indices or 0 in indices.shape:
        return
    with indices.on_stream():
        array = indices.array
        if min(indices.strides) < 0:  # NumPy would copy it to find its maximum.
            array = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in indices.strides)]
        sizes = problem.out_shape[-problem.rank :]
        if int(array.view("uint64").max()) < math.prod(sizes):  # One pass settles it unless an index is negative.
            return
        lowest, highest = int(array.min()), int(array.max())
    if lowest < -1 or highest >= math.prod(sizes):
        raise ValueError(
            f"{problem.op}: indices has the value {lowest if lowest < -1 else highest}, "
            f"but an output of size {sizes} takes -1 and 0 to {math.prod(sizes) - 1}"
        )


def checked_outs(problem: Problem, out: Any, device: int | None, inputs: dict[str, Operand]) -> dict[str, Operand]:
    """The arrays of an `out` argument, by the names that errors give them."""
    op, (_, shape, dtype) = problem.op, problem.target
    if not problem.writes_indices:
        given = [("out", out, dtype)]
    elif isinstance(out, tuple | list) and len(out) == 2:
        given = [("out[0]", out[0], dtype), ("out[1]", out[1], problem.index_dtype)]
    else:
        raise TypeError(f"{op}: out is a {type(out).__name__}, but must be a pair of arrays: values and indices")
    outs: dict[str, Operand] = {}
    for name, value, dtype in given:
        operand = as_operand(op, name, value)
        check_match(op, name, operand, shape, dtype, device)
        check_writable(op, name, operand, inputs | outs)
        outs[name] = operand
    return outs


def checked_workspace(op: str, workspace: Any, needed: int, device: int | None, others: dict[str, Operand]) -> Operand:
    given = as_operand(op, "workspace", workspace)
    check_device(op, "workspace", given, device)
    if given.dtype != "uint8":
        raise TypeError(f"{op}: workspace has dtype {given.dtype}, but must have uint8")
    if not same_strides(given.shape, given.strides, dense_strides(given.shape, tuple(range(len(given.shape))))):
        raise ValueError(f"{op}: workspace has strides {given.strides}, but must be contiguous")
    if math.prod(given.shape) < needed:
        raise ValueError(f"{op}: workspace has {math.prod(given.shape)} bytes, but {needed} are needed")
    check_writable(op, "workspace", given, others)
    return given


def check_match(op: str, name: str, given: Operand, shape: Shape, dtype: str, device: int | None) -> None:
    check_device(op, name, given, device)
    if given.dtype != dtype:
        raise TypeError(f"{op}: {name} has dtype {given.dtype}, but must have {dtype}")
    if given.shape != shape:
        raise ValueError(f"{op}: {name} has shape {given.shape}, but must have {shape}")


def check_device(op: str, name: str, given: Operand, device: int | None) -> None:
    if given.device != device:
        raise ValueError(
            f"{op}: {name} is on device {_device_name(given.device)}, but must be on {_device_name(device)}"
        )


def _device_name(device: int | None) -> str:
    return "cpu" if device is None else f"cuda:{device}"


def check_writable(op: str, name: str, given: Operand, others: dict[str, Operand]) -> None:
    if reason := given.why_unwritable():
        raise ValueError(f"{op}: {name} {reason}")
    if overlaps_itself(given):
        raise ValueError(f"{op}: {name} has strides {given.strides}, with which its own elements overlap")
    for other_name, other in others.items():
        if overlap(given, other):
            raise ValueError(f"{op}: {name} overlaps {other_name} in memory")
