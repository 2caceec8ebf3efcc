"""Run a task on an array: check where its result goes, find memory, and start the program."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ._arrays import Operand, as_operand
from ._arrays.overlap import overlap, overlaps_itself
from ._arrays.streams import stream_handle
from ._backends.interface import WORKSPACE_ALIGNMENT, Array
from ._layout import Shape, dense_strides, same_strides
from ._program import Program, program_for
from ._task import Task


def execute(
    task: Task,
    source: Operand,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    ready: Program | None = None,
) -> Any:
    """`source` is known to fit the task. `ready` spares the cache where it was made for the arrays' strides."""
    if source.device is None:
        if stream is not None:
            raise ValueError(f"{task.op}: stream {stream!r} was given, but the array is on the CPU")
        return _execute(task, out, workspace, ready, source)
    with source.on_stream(None if stream is None else stream_handle(task.op, stream, source.device)):
        return _execute(task, out, workspace, ready, source)


def check_match(op: str, name: str, given: Operand, shape: Shape, dtype: str, device: int | None) -> None:
    _check_device(op, name, given, device)
    if given.dtype != dtype:
        raise TypeError(f"{op}: {name} has dtype {given.dtype}, but must have {dtype}")
    if given.shape != shape:
        raise ValueError(f"{op}: {name} has shape {given.shape}, but must have {shape}")


def _execute(task: Task, out: Any, workspace: Any, ready: Program | None, source: Operand) -> Any:
    op = task.op
    if source.tracks_gradient:
        if out is not None:
            raise ValueError(f"{op}: out cannot be used when the input requires grad")
        return source.record(task, partial(_execute, task, None, workspace, ready))

    if out is None:
        target = source.empty(task.target_shape, task.order, task.dtype)
    else:
        target = as_operand(op, "out", out)
        check_match(op, "out", target, task.target_shape, task.dtype, source.device)
        _check_writable(op, "out", target, {"the input": source})

    if (
        ready is not None
        and same_strides(source.shape, source.strides, ready.source_strides)
        and same_strides(target.shape, target.strides, ready.target_strides)
    ):
        program = ready
    else:
        program = program_for(task, source.strides, target.strides)

    scratch = None if workspace is None else _checked_workspace(op, workspace, program.workspace_size, source, target)
    if scratch is None and program.workspace_size:
        scratch = source.empty((program.workspace_size,), (0,), "uint8")
    program.run(source.array, target.array, _from_aligned_address(scratch) if scratch else None)

    if out is None:
        return source.export(target)
    target.note_write()
    return out


def _checked_workspace(op: str, workspace: Any, needed: int, source: Operand, target: Operand) -> Operand:
    given = as_operand(op, "workspace", workspace)
    _check_device(op, "workspace", given, source.device)
    if given.dtype != "uint8":
        raise TypeError(f"{op}: workspace has dtype {given.dtype}, but must have uint8")
    if not same_strides(given.shape, given.strides, dense_strides(given.shape, tuple(range(len(given.shape))))):
        raise ValueError(f"{op}: workspace has strides {given.strides}, but must be contiguous")
    if math.prod(given.shape) < needed:
        raise ValueError(f"{op}: workspace has {math.prod(given.shape)} bytes, but {needed} are needed")
    _check_writable(op, "workspace", given, {"the input": source, "out": target})
    return given


def _from_aligned_address(workspace: Operand) -> Array:
    return workspace.array.reshape(-1)[-workspace.address % WORKSPACE_ALIGNMENT :]


def _check_device(op: str, name: str, given: Operand, device: int | None) -> None:
    if given.device != device:
        raise ValueError(
            f"{op}: {name} is on device {_device_name(given.device)}, but must be on {_device_name(device)}"
        )


def _device_name(device: int | None) -> str:
    return "cpu" if device is None else f"cuda:{device}"


def _check_writable(op: str, name: str, given: Operand, others: dict[str, Operand]) -> None:
    if reason := given.why_unwritable():
        raise ValueError(f"{op}: {name} {reason}")
    if overlaps_itself(given):
        raise ValueError(f"{op}: {name} has strides {given.strides}, with which its own elements overlap")
    for other_name, other in others.items():
        if overlap(given, other):
            raise ValueError(f"{op}: {name} overlaps {other_name} in memory")
