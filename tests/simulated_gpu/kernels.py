"""Loaded modules and their kernels, and the checks that come before a launch."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from . import captures, hardware, interpreter, memory, ptx, recording
from .assembler import assemble
from .faults import Fault
from .hardware import current
from .recording import Shape

BlockChooser = Callable[[int], Iterable[int]]
_block_choosers: list[BlockChooser] = []


@contextmanager
def only_blocks(choose: BlockChooser) -> Iterator[None]:
    """Run only some blocks of each launch.

    `choose` is given the number of blocks in the grid and returns the flat indices of those to run, x varying fastest.
    Such a launch may read global memory that nothing has written.
    """
    _block_choosers.append(choose)
    try:
        yield
    finally:
        _block_choosers.pop()


class Module:
    def __init__(self, text: str) -> None:
        self.ptx = ptx.parse(text)
        self.device = current.device
        self._variables: dict[str, memory.Array] = {}

    def address_of(self, variable: ptx.Variable) -> int:
        if variable.name not in self._variables:
            self._variables[variable.name] = memory.Array(variable.size, self.device)
            self._variables[variable.name].initialise(variable.initial)
        return self._variables[variable.name].address


class Kernel:
    def __init__(self, module: Module, function: ptx.Function) -> None:
        self.module = module
        self.function = function
        self.assembled = assemble(module.ptx, function, module.address_of)
        self.max_threads = min(function.max_threads or hardware.MAX_THREADS_PER_BLOCK, hardware.MAX_THREADS_PER_BLOCK)
        self.max_dynamic_shared_bytes = hardware.SHARED_BYTES - self.assembled.static_shared_bytes
        if self.max_dynamic_shared_bytes < 0:
            raise self.fault("launch limit", f"{self.assembled.static_shared_bytes} bytes of static shared memory")

    def fault(self, kind: str, detail: str) -> Fault:
        return Fault(kind, f"kernel {self.function.name}", detail)

    def opt_in_to_shared_memory(self, dynamic_bytes: int) -> None:
        available = hardware.SHARED_BYTES_OPT_IN - self.assembled.static_shared_bytes
        if not 0 <= dynamic_bytes <= available:
            raise self.fault(
                "launch limit", f"asked for {dynamic_bytes} bytes of dynamic shared memory, of {available}"
            )
        self.max_dynamic_shared_bytes = dynamic_bytes

    def launch(self, grid: Shape, block: Shape, dynamic_shared_bytes: int, stream: int, arguments: int) -> None:
        """`arguments` is the address of an array of pointers to the values, which a graph reads only now."""
        self._check_limits(grid, block, dynamic_shared_bytes)
        work = partial(self._run, grid, block, dynamic_shared_bytes, self._pack(arguments))
        captures.submit(stream, current.device, work)

    def _run(self, grid: Shape, block: Shape, dynamic_shared_bytes: int, parameters: bytes, stream: int) -> None:
        launch = interpreter.Launch(
            parameters=parameters,
            block_count=math.prod(grid),
            grid=grid,
            block=block,
            dynamic_shared_bytes=dynamic_shared_bytes,
            device=self.module.device,
            counts_costs=any(log.counts_costs for log in recording.open_logs),
        )
        if _block_choosers:
            chosen = list(_block_choosers[-1](launch.block_count))
            if not all(0 <= index < launch.block_count for index in chosen):
                raise ValueError(f"only_blocks: an index is outside a grid of {launch.block_count} blocks")
            launch.chosen_blocks, launch.block_count = (ctypes.c_uint64 * len(chosen))(*chosen), len(chosen)

        fault = interpreter.Fault()
        if not interpreter.library().run_kernel(self.assembled.kernel, launch, fault):
            raise self.fault(
                fault.kind.decode(),
                f"{fault.detail.decode()}\n  thread {tuple(fault.thread)} of block {tuple(fault.block)}"
                f"\n  PTX line {fault.line}: {self.module.ptx.line(fault.line)}",
            )
        for log in recording.open_logs:
            log.launches.append(self._describe(launch, stream))

    def _check_limits(self, grid: Shape, block: Shape, dynamic_shared_bytes: int) -> None:
        for name, shape, limits in (("grid", grid, hardware.MAX_GRID), ("block", block, hardware.MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(shape, limits, strict=True)):
                raise self.fault("launch limit", f"{name} {shape} is not within {limits}")
        if math.prod(block) > self.max_threads:
            raise self.fault("launch limit", f"block {block} has more than the kernel's {self.max_threads} threads")
        if self.function.required_block not in (None, block):
            raise self.fault("launch limit", f"block {block} is not the required {self.function.required_block}")
        if dynamic_shared_bytes > self.max_dynamic_shared_bytes:
            raise self.fault(
                "launch limit",
                f"{dynamic_shared_bytes} bytes of dynamic shared memory, "
                f"but max_dynamic_shared_size_bytes is {self.max_dynamic_shared_bytes}",
            )

    def _pack(self, arguments: int) -> bytes:
        parameters = self.function.parameters
        pointers = (ctypes.c_uint64 * len(parameters)).from_address(arguments) if parameters else ()
        packed = b""
        for parameter, offset, pointer in zip(parameters, self.assembled.parameter_offsets, pointers, strict=True):
            packed = packed.ljust(offset, b"\0") + ctypes.string_at(pointer, parameter.size)
        return packed

    def _describe(self, launch: interpreter.Launch, stream: int) -> recording.Launch:
        counters = launch.counters
        return recording.Launch(
            name=self.function.name,
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            static_shared_bytes=self.assembled.static_shared_bytes,
            dynamic_shared_bytes=launch.dynamic_shared_bytes,
            stream=stream,
            device=launch.device,
            blocks_run=launch.block_count,
            global_memory=_by_width(counters.global_),
            shared_memory=_by_width(counters.shared),
            local_memory=_by_width(counters.local),
            instructions=counters.instructions,
            shuffles=counters.shuffles,
            barriers=counters.barriers,
            costs=recording.Costs(*counters.costs) if launch.counts_costs else None,
        )


def _by_width(traffic: interpreter.Traffic) -> recording.Traffic:
    loads, stores = (
        {1 << power: count for power, count in enumerate(counts) if count} for counts in (traffic.loads, traffic.stores)
    )
    return recording.Traffic(loads, stores)
