"""The launch of a compiled kernel. Every call of an op goes through here, so it does very little."""

from __future__ import annotations

import struct
import threading
from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

from cupy.cuda import driver, runtime

from .context import LEGACY_STREAM, Context
from .structs import Struct
from .tables import MOST_STREAMS, UNBOUND, Tables, stream_key

#: One of the arrays that a step is run with.
Role = Literal["source", "target", "aux", "scratch"]
_ROLES = get_args(Role)

Run = Callable[..., None]

# The address of a kernel's struct, and what must stay alive while it is used.
_Parameters = tuple[int, Any]
# A pointer is into the tables if it is within this many bytes of where they start.
_TABLE_REACH = 2**40

_launch_kernel, _current_context, _is_capturing = driver.launchKernel, driver.ctxGetCurrent, runtime.streamIsCapturing


class Misaligned(NamedTuple):
    """What to run in a launch's place when an array's address has a bit of its mask set."""

    run: Run
    source_mask: int
    target_mask: int
    aux_mask: int = 0


_ANY_ALIGNMENT = Misaligned(lambda *_: None, 0, 0)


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

    def __init__(
        self,
        context: Context,
        function: int,
        blocks: int,
        threads: int,
        shared_size: int,
        roles: tuple[Role, ...],
        layout: Struct,
        packed: bytes,
        tables: Tables | None,
        misaligned: Misaligned | None,
    ) -> None:
        self._context, self._handle, self._function = context, context.handle, function
        self._blocks, self._threads, self._shared_size = blocks, threads, shared_size
        self._block = _argument_block(roles)
        self.layout, self._packed, self.tables, self.misaligned = layout, packed, tables, misaligned
        self._other, self._source_mask, self._target_mask, self._aux_mask = misaligned or _ANY_ALIGNMENT
        self._without_tables = None if tables else _in_memory(array("B", packed))
        self._by_stream: dict[Hashable, _Parameters] = {}

    @staticmethod
    def of(run: Any) -> Launch:
        """The launch that `Device.launcher` made a step's `run` of."""
        launch: Launch = run.__self__
        return launch

    def run(self, source: int, target: int, scratch: int | None, stream: int) -> None:
        if source & self._source_mask or target & self._target_mask:
            return self._other(source, target, scratch, stream)
        if _current_context() != self._handle:
            return self._context.run_inside(self.run, source, target, scratch, stream)
        parameters = self._without_tables or self._by_stream.get(stream)
        if not parameters or (stream > LEGACY_STREAM and self.tables and _is_capturing(stream)):
            parameters = self._bind(stream)
        words, pointers = self._block.words_and_pointers
        words[0], words[1], words[-1] = source, target, parameters[0]
        if scratch:
            words[3] = scratch
        _launch_kernel(self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_size, stream, pointers, 0)

    # One method for both would cost each call a tuple or a second frame.
    def run_with_aux(self, source: int, target: int, aux: int, scratch: int | None, stream: int) -> None:
        if source & self._source_mask or target & self._target_mask or aux & self._aux_mask:
            return self._other(source, target, aux, scratch, stream)
        if _current_context() != self._handle:
            return self._context.run_inside(self.run_with_aux, source, target, aux, scratch, stream)
        parameters = self._without_tables or self._by_stream.get(stream)
        if not parameters or (stream > LEGACY_STREAM and self.tables and _is_capturing(stream)):
            parameters = self._bind(stream)
        words, pointers = self._block.words_and_pointers
        words[0], words[1], words[2], words[-1] = source, target, aux, parameters[0]
        if scratch:
            words[3] = scratch
        _launch_kernel(self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_size, stream, pointers, 0)

    def with_fields(self, *paths: str) -> Callable[[int, int, int, Sequence[int]], None]:
        """``run(source, target, stream, values)``, with new values for these integer fields, in the struct's order.

        The caller sees to the tables, whose pointers must be among the fields, to the arrays' alignment and to the
        context.
        """
        codes, end, pieces = "=", 0, []
        for offset, size in map(self.layout.locate, paths):
            codes += f"{offset - end}s{'q' if size == 8 else 'i'}"
            pieces += [self._packed[end:offset], b""]
            end = offset + size
        pieces.append(self._packed[end:])
        pack = struct.Struct(f"{codes}{len(pieces[-1])}s").pack

        def launch(source: int, target: int, stream: int, values: Sequence[Any]) -> None:
            filled = pieces.copy()
            filled[1::2] = values
            parameters = array("B", pack(*filled))
            address = parameters.buffer_info()[0]
            words, pointers = self._block.words_and_pointers
            words[0], words[1], words[-1] = source, target, address
            _launch_kernel(
                self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_size, stream, pointers, 0
            )

        return launch

    def _bind(self, stream: int) -> _Parameters:
        """The struct, with its pointers moved to the stream's copy of the tables."""
        assert self.tables
        key = stream_key(stream)
        if (parameters := self._by_stream.get(key)) is None:
            copy, words = self.tables.copy_for(stream, key), array("Q", self._packed)
            for pointer in self.layout.pointers:
                if abs(offset := words[pointer] - UNBOUND) < _TABLE_REACH:
                    words[pointer] = copy.address + offset
            if len(self._by_stream) >= MOST_STREAMS:
                self._by_stream.clear()
            parameters = self._by_stream[key] = _in_memory(words, copy)
        return parameters


def _in_memory(parameters: array[int], tables: object = None) -> _Parameters:
    return parameters.buffer_info()[0], (parameters, tables)
