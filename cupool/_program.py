"""A task made ready for arrays of given strides: its passes, and their places in the workspace."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ._backends.interface import WORKSPACE_ALIGNMENT, Array
from ._base.cache import Cache
from ._base.dtypes import STORAGE
from ._base.extras import require_cupy
from ._base.layout import Strides, dense_strides
from ._passes import Place, passes
from ._task import Task

# Room for thousands of photo sizes, and little beside the arrays of a process that has that many.
_programs = Cache(capacity=64 * 2**20)


class Program:
    def __init__(self, task: Task, strides: tuple[Strides, ...]) -> None:
        """`strides` are those of the task's source, its target and, if it has one, its third array."""
        self.strides = strides
        kinds = [
            (task.source_shape, task.source_dtype),
            (task.target_shape, task.target_dtype),
            *([task.third[1:]] if task.third else []),
        ]
        places = [Place(shape, each, dtype) for (shape, dtype), each in zip(kinds, strides, strict=True)]
        todo = [] if 0 in task.target_shape else passes(task, *places)

        self._used = 0
        self._temporaries = []
        for place in dict.fromkeys(place for each in todo for place in each.places if place not in places):
            storage = STORAGE[place.dtype]
            self._temporaries.append((self._reserve(math.prod(place.shape) * storage.itemsize), storage))
            places.append(place)
        scratch = self._reserve(max((each.step.scratch_size for each in todo), default=0))
        self._stages = [
            (step.run, [places.index(place) for place in used], scratch if step.scratch_size else None)
            for step, used, _ in todo
        ]
        self.nbytes = sum(each.step.table_size for each in todo)
        # A caller's workspace may start at any address.
        self.workspace_size = self._used and self._used + WORKSPACE_ALIGNMENT - 1
        #: What a plan asks for on top of that, since it also takes arrays of other strides.
        self.spared_size = sum(each.spared + 2 * WORKSPACE_ALIGNMENT for each in todo if each.spared)
        #: Where one step with no workspace is all that there is, that step.
        self.only_step = todo[0].step if len(todo) == 1 and not self._used else None

    def _reserve(self, size: int) -> slice:
        start = self._used + -self._used % WORKSPACE_ALIGNMENT
        self._used = start + size
        return slice(start, self._used)

    def run(self, arrays: Sequence[Array], workspace: Array) -> None:
        """`workspace` is flat uint8, starts on an aligned address, and may be None if none is needed."""
        if not isinstance(arrays[0], np.ndarray):
            stream = require_cupy().cuda.get_current_stream().ptr
            base = 0 if workspace is None else workspace.data.ptr
            return self.launch([array.data.ptr for array in arrays], base, stream)
        arrays = [*arrays, *(workspace[part].view(storage) for part, storage in self._temporaries)]
        for run, used, scratch in self._stages:
            run(*[arrays[number] for number in used], None if scratch is None else workspace[scratch])

    def launch(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        addresses = [*addresses, *(workspace + part.start for part, _ in self._temporaries)]
        for run, used, scratch in self._stages:
            run(*[addresses[number] for number in used], None if scratch is None else workspace + scratch.start, stream)


def program_for(task: Task, strides: tuple[Strides, ...]) -> Program:
    return _programs.get((task, strides), Program, task, strides)


def dense_program(task: Task, source_strides: Strides, aux_strides: Strides | None = None) -> Program:
    """For a task whose results are new arrays. `aux_strides` are those of a third array that it reads."""
    results = [dense_strides(task.target_shape, task.order)] * (1 + task.writes_indices)
    return program_for(task, (source_strides, *results, *([] if aux_strides is None else [aux_strides])))
