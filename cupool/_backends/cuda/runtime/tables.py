"""Tables in a device's memory.

Each stream that uses a table gets a copy of its own, which is uploaded on that stream. When the copy is dropped, its
memory serves only that stream again. So the order of the stream alone makes a table complete before it is read and
keeps it until the last reader is done: there is no event and no wait. CuPy's and torch's pools rest on the same rule.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Hashable
from ctypes import c_char_p, c_void_p
from typing import Any

import cupy
from cupy.cuda import runtime
from numpy.typing import NDArray

from .context import Context, beside_captures, is_capturing, making_room

#: What a table's address counts from until a launch knows its stream. No memory can be there.
UNBOUND = 0x7AB1E << 44
#: The key of the copy that graphs use.
IN_GRAPHS = "graphs"
#: Beyond this many streams, a table starts afresh, since nothing tells when a stream is gone. torch has 32 a priority.
MOST_STREAMS = 64

# What one cudaMalloc asks for: the size of the card's pages, and room for the tables of about a hundred shapes.
_SLAB_BYTES = 2 * 2**20
_ALIGNMENT = 256
# More than this is idle only if it waits for streams or sizes that are no longer used.
_MOST_IDLE_BYTES = 32 * 2**20
# CUDA promises that a copy of up to this size from pageable memory does not wait for the stream.
_ASYNC_COPY_BYTES = 64 * 1024


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.default_stream = object()


_this_thread = _ThisThread()


def stream_key(stream: int) -> Hashable:
    """What tells a stream's copies from others. One handle stands for every thread's own default stream."""
    if is_capturing(stream):
        return IN_GRAPHS
    return _this_thread.default_stream if stream == runtime.streamPerThread else stream


class Block:
    """Device memory that goes back to its pool when it is dropped, which takes no call to CUDA."""

    __slots__ = ("_kind", "_pool", "_slab", "address", "size")

    def __init__(self, pool: Pool, kind: tuple[Hashable, int], address: int, slab: Any) -> None:
        self._pool, self._kind, self.address, self._slab = pool, kind, address, slab
        self.size = kind[1]

    def __del__(self) -> None:
        self._pool.idle[self._kind].append((self.address, self._slab))


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.by_stream: dict[int, Block] = {}


class Pool:
    """The memory for one device's tables. Its methods need that device's context to be current.

    It is not CuPy's or torch's pool: during a capture those hand out memory that the graph itself may overwrite.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        #: The address and slab of each free block, by its stream and size.
        self.idle: defaultdict[tuple[Hashable, int], list[tuple[int, Any]]] = defaultdict(list)
        self._slab: Any = None
        self._room = 0
        self._scratch = _Scratch()
        self._in_graphs: dict[bytes, Block] = {}

    def upload(self, data: bytes, stream: int, key: Hashable, room: int = 0) -> Block:
        """A copy that later work on the stream may read. `key` is the stream's `stream_key`.

        The `room` bytes after it are for a kernel to fill, with values that follow from the data alone.
        """
        if key is IN_GRAPHS:
            return self._upload_for_graphs(data, room)
        block = self._allocate(len(data) + room, key)
        _copy(block.address, data, stream)
        return block

    def _upload_for_graphs(self, data: bytes, room: int) -> Block:
        """A graph runs on any stream at any later time, and nothing tells when it is gone. So this copy stays."""
        if data not in self._in_graphs:
            stream = self._context.own_stream.ptr
            with beside_captures():
                block = self.upload(data, stream, stream, room)
                runtime.streamSynchronize(stream)
            self._in_graphs.setdefault(data, block)
        return self._in_graphs[data]

    def scratch(self, size: int, stream: int) -> int:
        """The address of memory that the calling thread may use on this stream, until it asks again."""
        blocks = self._scratch.by_stream
        if (block := blocks.get(stream)) is None or block.size < size:
            if len(blocks) >= MOST_STREAMS:
                blocks.clear()
            block = blocks[stream] = self._allocate(size, stream_key(stream))
        return block.address

    def _allocate(self, size: int, key: Hashable) -> Block:
        size = _block_size(size)
        kind = key, size
        with self._lock:
            if idle := self.idle[kind]:
                return Block(self, kind, *idle.pop())
            if size > self._room:
                self._add_slab(max(size, _SLAB_BYTES))
            self._room -= size
            return Block(self, kind, self._slab.ptr + self._room, self._slab)

    def _add_slab(self, size: int) -> None:
        with beside_captures():
            if sum(kind[1] * len(blocks) for kind, blocks in self.idle.copy().items()) > _MOST_IDLE_BYTES:
                # Only here can a slab lose its last block. cudaFree then waits for the launches that may read it.
                self.idle = defaultdict(list)
            self._slab, self._room = making_room(cupy.cuda.Memory, size), size


def _block_size(size: int) -> int:
    """Four sizes in each doubling: few enough that a block soon serves again, and at most a fifth of it is unused."""
    step = max((1 << size.bit_length()) // 8, _ALIGNMENT)
    return size + -size % step


def _copy(address: int, data: bytes, stream: int) -> None:
    """A copy from pageable memory has read it by the time that the call returns."""
    host, size = c_void_p.from_buffer(c_char_p(data)).value or 0, len(data)
    for start in range(0, size, _ASYNC_COPY_BYTES):
        length = min(size - start, _ASYNC_COPY_BYTES)
        runtime.memcpyAsync(address + start, host + start, length, runtime.memcpyHostToDevice, stream)


class Tables:
    """Some arrays in one piece. A launch moves their `addresses`, in its struct's pointers, to its stream's copy."""

    __slots__ = ("_copies", "_data", "_pool", "addresses", "nbytes")

    def __init__(self, pool: Pool, arrays: tuple[NDArray[Any] | bytes, ...], alignment: int) -> None:
        pieces, self.addresses, self.nbytes = [], [], 0
        for array in arrays:
            piece = array if isinstance(array, bytes) else array.tobytes()
            pieces.append(piece.ljust(len(piece) + -len(piece) % alignment, b"\0"))
            self.addresses.append(UNBOUND + self.nbytes)
            self.nbytes += len(pieces[-1])
        self._pool, self._data = pool, b"".join(pieces) or bytes(alignment)
        self._copies: dict[Hashable, Block] = {}

    def copy_for(self, stream: int, key: Hashable) -> Block:
        if (block := self._copies.get(key)) is None:
            if len(self._copies) >= MOST_STREAMS:
                self._copies.clear()
            block = self._copies[key] = self._pool.upload(self._data, stream, key)
        return block
