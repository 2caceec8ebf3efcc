"""A problem made ready for arrays of given strides. Every call runs a plan, except a new size on CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arrays import Operand, as_operand
from .._arrays.operand import Run
from .._backends.interface import WORKSPACE_ALIGNMENT, Memory
from .._base.layout import Strides, dense_strides
from .._specs.spec import Role
from .cache import cache
from .lower import lower
from .lower.buffers import Buffer, Pass, in_sequence
from .problem import Problem


class Plan:
    """Decides once how its steps run, and lays out what lies between them in a workspace."""

    def __init__(
        self, problem: Problem, strides: tuple[Strides, ...], buffers: Sequence[Buffer], passes: Sequence[Pass]
    ) -> None:
        """`strides` and `buffers` are those of the source, the target and, if there is one, the auxiliary array."""
        self.problem, self.strides = problem, strides
        self.nbytes = sum([each.step.table_size for each in passes])
        #: What a caller's workspace should have on top of `workspace_size`, to serve arrays of other strides too.
        self.spared_size = sum([each.spared + 2 * WORKSPACE_ALIGNMENT for each in passes if each.spared])
        if len(passes) == 1 and not passes[0].step.scratch_size:
            self._launch, self.workspace_size = passes[0].step.run, 0
        else:
            self._launch, self.workspace_size = in_sequence(buffers, passes)

    @classmethod
    def of(cls, problem: Problem, strides: tuple[Strides, ...]) -> Plan:
        """From the cache, or else built, for which the device must be current."""
        return cache.get((problem, strides), cls._built, problem, strides)

    @classmethod
    def dense(cls, problem: Problem, source_strides: Strides, aux_strides: Strides | None = None) -> Plan:
        """For results in new arrays. `aux_strides` are those of an auxiliary array that is read."""
        results = [dense_strides(problem.target.shape, problem.target_order)] * (1 + problem.writes_indices)
        return cls.of(problem, (source_strides, *results, *([] if aux_strides is None else [aux_strides])))

    @classmethod
    def _built(cls, problem: Problem, strides: tuple[Strides, ...]) -> Plan:
        arrays = filter(None, (problem.source, problem.target, problem.aux))
        buffers = [Buffer(array.shape, each, array.dtype) for array, each in zip(arrays, strides, strict=True)]
        return cls(problem, strides, buffers, [] if 0 in problem.target.shape else lower(problem, *buffers))

    def runner(self, source: Operand, is_mixed: bool = False, is_list: bool = False) -> Run:
        """For arrays of the source's library or, if `is_mixed`, of any. They must fit the plan: nothing is checked."""
        problem, launch, size = self.problem, self._launch, self.workspace_size
        (_, shape, dtype), order = problem.target, problem.target_order
        name = problem.spec.name + problem.role.value if problem.role is Role.BACKWARD else problem.op
        if not (size or problem.aux or is_mixed or is_list):
            return source.profiled(name, source.runner(launch, shape, order, dtype))
        allocate = source.allocator(shape, order, dtype)
        allocate_indices = problem.writes_indices and source.allocator(shape, problem.order, problem.index_dtype)
        allocate_workspace = size and source.scratch_allocator((size,), (0,), "uint8")
        memory, address = (_any_memory, _any_address) if is_mixed else (source.memory_reader(), source.address_reader())
        context = source.context_reader()

        def run_on_list(xs: Sequence[Any], aux: None, out: Any) -> Any:  # only images, which need no workspace
            y = allocate(xs[0]) if out is None else out
            launch(list(map(memory, xs)), memory(y), None, context())
            return y

        def run(x: Any, aux: Any = None, out: Any = None, workspace: Any = None) -> Any:
            if allocate_indices:
                y, aux = result = (allocate(x), allocate_indices(x)) if out is None else tuple(out)
            else:
                y = result = allocate(x) if out is None else out
            scratch = None
            if allocate_workspace:
                workspace = allocate_workspace(x) if workspace is None else workspace
                scratch = address(workspace)
            if aux is None:
                launch(memory(x), memory(y), scratch, context())
            else:
                launch(memory(x), memory(y), memory(aux), scratch, context())
            return result

        return source.profiled(name, run_on_list if is_list else run)


def _any_memory(array: Any) -> Memory:
    return as_operand("", "", array).memory_reader()(array)


def _any_address(array: Any) -> int:
    return as_operand("", "", array).address
