"""A task made ready for arrays of given strides: its passes, and their places in the workspace."""

from __future__ import annotations

import math

from ._backends.interface import WORKSPACE_ALIGNMENT, Array
from ._cache import Cache
from ._dtypes import STORAGE
from ._layout import Strides
from ._passes import passes
from ._task import Task

# Room for thousands of photo sizes, and little beside the arrays of a process that has that many.
_programs = Cache(capacity=64 * 2**20)


class Program:
    def __init__(self, task: Task, source_strides: Strides, target_strides: Strides) -> None:
        self.source_strides = source_strides
        self.target_strides = target_strides
        self._used = 0
        self._stages = []
        todo = [] if 0 in task.target_shape else passes(task, source_strides, target_strides)
        for index, (step, target) in enumerate(todo, start=1):
            storage = STORAGE[target.dtype]
            result = self._reserve(math.prod(target.shape) * storage.itemsize if index < len(todo) else 0)
            self._stages.append((step.run, result, storage, self._reserve(step.scratch_size)))
        self.nbytes = sum(step.table_size for step, _ in todo)
        # A caller's workspace may start at any address.
        self.workspace_size = self._used and self._used + WORKSPACE_ALIGNMENT - 1

    def _reserve(self, size: int) -> slice | None:
        if size == 0:
            return None
        start = self._used + -self._used % WORKSPACE_ALIGNMENT
        self._used = start + size
        return slice(start, self._used)

    def run(self, source: Array, target: Array, workspace: Array) -> None:
        """`workspace` is flat uint8, starts on an aligned address, and may be None if none is needed."""
        for run, result_place, storage, scratch_place in self._stages:
            result = target if result_place is None else workspace[result_place].view(storage)
            run(source, result, None if scratch_place is None else workspace[scratch_place])
            source = result


def program_for(task: Task, source_strides: Strides, target_strides: Strides) -> Program:
    key = (task, source_strides, target_strides)
    return _programs.get(key, Program, *key)
