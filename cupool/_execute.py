"""Run a task on an array: check where its result goes, find memory, and start the program."""

from __future__ import annotations

import math
from typing import Any

from ._arrays import Operand, as_operand
from ._arrays.dlpack import Foreign
from ._arrays.ndarrays import Ndarray
from ._arrays.overlap import overlap, overlaps_itself
from ._arrays.streams import stream_handle
from ._backends.interface import WORKSPACE_ALIGNMENT, Array
from ._base.dtypes import FLAT_INDEX
from ._base.layout import Shape, dense_strides, same_strides
from ._program import Program, program_for
from ._task import Task


def execute(
    task: Task,
    source: Operand,
    third: Operand | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    ready: Program | None = None,
) -> Any:
    """`source` is known to fit the task. `ready` spares the cache where it was made for the arrays' strides."""
    if source.device is None:
        if stream is not None:
            raise ValueError(f"{task.request.op}: stream {stream!r} was given, but the array is on the CPU")
        return _execute(task, source, third, out, workspace, ready)
    with source.on_stream(None if stream is None else stream_handle(task.request.op, stream, source.device)):
        return _execute(task, source, third, out, workspace, ready)


def check_indices(task: Task, indices: Operand) -> None:
    """Refuse an unpool's index that is out of range. On CUDA this waits for the device."""
    if 0 in indices.shape:
        return
    with indices.on_stream():
        lowest, highest = int(indices.array.min()), int(indices.array.max())
    plane = math.prod(task.request.out_sizes)
    if lowest < -1 or highest >= plane:
        raise ValueError(
            f"{task.request.op}: indices has the value {lowest if lowest < -1 else highest}, "
            f"but an output of size {task.request.out_sizes} takes -1 and 0 to {plane - 1}"
        )


def checked_third(task: Task, value: Any, device: int | None) -> Operand | None:
    """The array that the task reads beside its source, if it reads one."""
    if task.third is None or task.writes_indices:
        return None
    name, shape, dtype = task.third
    if value is None:
        raise ValueError(f"{task.request.op}: {name} is None, but the {task.role} needs it")
    third = as_operand(task.request.op, name, value)
    if isinstance(third, Foreign) and (third.dtype, dtype) == ("int32", FLAT_INDEX):
        third = Ndarray(third.array.astype(FLAT_INDEX), third.device)  # JAX narrows the indices that it is given
    check_match(task.request.op, name, third, shape, dtype, device)
    return third


def check_match(op: str, name: str, given: Operand, shape: Shape, dtype: str, device: int | None) -> None:
    check_device(op, name, given, device)
    if given.dtype != dtype:
        raise TypeError(f"{op}: {name} has dtype {given.dtype}, but must have {dtype}")
    if given.shape != shape:
        raise ValueError(f"{op}: {name} has shape {given.shape}, but must have {shape}")


def _execute(
    task: Task, source: Operand, third: Operand | None, out: Any, workspace: Any, ready: Program | None
) -> Any:
    op = task.request.op
    if source.tracks_gradient or (third is not None and third.tracks_gradient):
        if out is not None:
            raise ValueError(f"{op}: out cannot be used when the input requires grad")
        return (source if source.tracks_gradient or third is None else third).record(task, source, third)

    dtypes = [task.target_dtype, task.request.index_dtype or ""][: 1 + task.writes_indices]
    inputs = (
        {"the input": source} if third is None or task.third is None else {"the input": source, task.third[0]: third}
    )
    if out is None:
        results = [source.empty(task.target_shape, task.order, dtype) for dtype in dtypes]
    else:
        results = _checked_out(task, out, dtypes, source.device, inputs)
    arrays = [source, *results] if third is None else [source, *results, third]

    strides = tuple([array.strides for array in arrays])
    fits = ready is not None and all(map(same_strides, [array.shape for array in arrays], strides, ready.strides))
    program = ready if ready is not None and fits else program_for(task, strides)

    scratch = None
    if workspace is not None:
        others = inputs | dict(zip(("out", "the indices of out"), results, strict=False))
        needed = min(program.workspace_size, (ready or program).workspace_size)
        scratch = _checked_workspace(op, workspace, needed, source.device, others)
    # Arrays of other strides than a plan's own can take a route that needs more than the plan could know of.
    if program.workspace_size > (math.prod(scratch.shape) if scratch else 0):
        scratch = source.empty((program.workspace_size,), (0,), "uint8")
    source.launch(program.run, [array.array for array in arrays], _from_aligned_address(scratch) if scratch else None)

    if out is None:
        return tuple(map(source.export, results)) if task.writes_indices else source.export(results[0])
    for result in results:
        result.note_write()
    return tuple(out) if task.writes_indices else out


def _checked_out(
    task: Task, out: Any, dtypes: list[str], device: int | None, inputs: dict[str, Operand]
) -> list[Operand]:
    op = task.request.op
    if not task.writes_indices:
        named = {"out": out}
    elif isinstance(out, tuple | list) and len(out) == 2:
        named = {"out[0]": out[0], "out[1]": out[1]}
    else:
        raise TypeError(f"{op}: out is a {type(out).__name__}, but must be a pair of arrays: values and indices")
    results: dict[str, Operand] = {}
    for (name, value), dtype in zip(named.items(), dtypes, strict=True):
        result = as_operand(op, name, value)
        check_match(op, name, result, task.target_shape, dtype, device)
        check_writable(op, name, result, inputs | results)
        results[name] = result
    return list(results.values())


def _checked_workspace(op: str, workspace: Any, needed: int, device: int | None, others: dict[str, Operand]) -> Operand:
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


def _from_aligned_address(workspace: Operand) -> Array:
    return workspace.array.reshape(-1)[-workspace.address % WORKSPACE_ALIGNMENT :]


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
