"""The launch of a compiled kernel. Every call of an op goes through here, so it does very little."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, get_args

from cupy.cuda import driver, runtime

from .tables import LEGACY_STREAM, Tables

#: One of the arrays that a step is run with.
Role = Literal["source", "target", "aux", "scratch"]
_ROLES = get_args(Role)

Run = Callable[..., None]

_launch_kernel, _current_context = driver.launchKernel, driver.ctxGetCurrent


class Context(NamedTuple):
    """The CUDA context in which a device's kernels are loaded."""

    handle: int
    device: int

    def run_inside(self, run: Run, *arguments: object) -> None:
        """For a thread on which another device is current, or none yet."""
        previous = _current_context()
        # Going back with cudaSetDevice would make a context, of hundreds of MB, on a device that may never be used.
        driver.ctxSetCurrent(self.handle)
        try:
            run(*arguments)
        finally:
            if previous or self.device:  # a thread with no context is on device 0, so that one's may stay
                driver.ctxSetCurrent(previous)


class Misaligned(NamedTuple):
    """What to run in a launch's place when an array's address has a bit of its mask set."""

    run: Run
    source_mask: int
    target_mask: int
    aux_mask: int = 0


class _ArgumentBlock(threading.local):
    """The arguments of cuLaunchKernel. CuPy drops the GIL while the driver reads them, so each thread has its own.

    The first four words hold the addresses of the arrays, by role. The driver is given the rest: a pointer to one of
    those four for each array that the kernel takes, and then one to its struct of parameters.
    """

    def __init__(self, roles: tuple[Role, ...]) -> None:
        words = array("Q", [0] * (len(_ROLES) + len(roles) + 1))
        first, size = words.buffer_info()[0], words.itemsize
        for place, role in enumerate(roles, len(_ROLES)):
            words[place] = first + size * _ROLES.index(role)
        self.words_and_pointers = memoryview(words), first + size * len(_ROLES)


_argument_block = cache(_ArgumentBlock)


class Launch:
    """A kernel with its grid and parameters. Its two methods are a step's `run`, without and with a third array."""

    __slots__ = (
        "_block",
        "_blocks",
        "_context",
        "_function",
        "_handle",
        "_misaligned",
        "_parameters",
        "_parameters_address",
        "_shared_size",
        "_tables",
        "_threads",
    )

    def __init__(
        self,
        context: Context,
        function: int,
        blocks: int,
        threads: int,
        shared_size: int,
        roles: tuple[Role, ...],
        parameters: bytes,
        tables: Tables | None,
        misaligned: Misaligned | None,
    ) -> None:
        self._context, self._handle, self._function = context, context.handle, function
        self._blocks, self._threads, self._shared_size = blocks, threads, shared_size
        self._block = _argument_block(roles)
        self._parameters = array("B", parameters)
        self._parameters_address = self._parameters.buffer_info()[0]
        self._tables, self._misaligned = tables, misaligned

    def run(self, source: int, target: int, scratch: int | None, stream: int) -> None:
        if (other := self._misaligned) and (source & other.source_mask or target & other.target_mask):
            return other.run(source, target, scratch, stream)
        if _current_context() != self._handle:
            return self._context.run_inside(self.run, source, target, scratch, stream)
        if stream > LEGACY_STREAM and self._tables and runtime.streamIsCapturing(stream):
            self._tables.keep_forever()
        words, pointers = self._block.words_and_pointers
        words[0], words[1], words[-1] = source, target, self._parameters_address
        if scratch:
            words[3] = scratch
        _launch_kernel(self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_size, stream, pointers, 0)

    # One method for both would cost each call a tuple or a second frame.
    def run_with_aux(self, source: int, target: int, aux: int, scratch: int | None, stream: int) -> None:
        other = self._misaligned
        if other and (source & other.source_mask or target & other.target_mask or aux & other.aux_mask):
            return other.run(source, target, aux, scratch, stream)
        if _current_context() != self._handle:
            return self._context.run_inside(self.run_with_aux, source, target, aux, scratch, stream)
        if stream > LEGACY_STREAM and self._tables and runtime.streamIsCapturing(stream):
            self._tables.keep_forever()
        words, pointers = self._block.words_and_pointers
        words[0], words[1], words[2], words[-1] = source, target, aux, self._parameters_address
        if scratch:
            words[3] = scratch
        _launch_kernel(self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_size, stream, pointers, 0)
