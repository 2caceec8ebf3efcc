"""The CPU: NumPy arrays, the host's clock and tracemalloc."""

from __future__ import annotations

import os
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

import cupool
from cupool._backends import native

from ..allocator import keep_freed_memory
from ..peers import CPU_PEERS, Peer
from ..problem import Array, Call
from ..timing import Timer, host_timer
from . import Unavailable, split_peers

# A library's idle threads spin for some milliseconds, on cores that the library timed next needs.
_SPIN_SECONDS = 0.02


class Cpu:
    name = "cpu"
    has_torch = True
    peers: Sequence[Peer]

    def __init__(self, threads: int = 1, backend: str | None = None) -> None:
        if backend == "native" and not native.is_built():
            raise Unavailable("--backend native needs cupool's C++ extension; reinstall cupool with a C++17 compiler")
        self.threads = threads
        self._backend = backend or ("native" if native.is_built() else "numpy")
        self._keeps_freed_memory = False
        self.peers, self.skipped_peers = split_peers(CPU_PEERS)

    def describe(self) -> dict[str, Any]:
        return {
            "backend": self._backend,
            "instruction_set": native.instruction_set() if self._backend == "native" else None,
            "threads": self.threads,
            "malloc_keeps_freed_memory": self._keeps_freed_memory,
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        self._keeps_freed_memory = keep_freed_memory()
        torch.set_num_threads(self.threads)
        if self._backend == "native":
            cupool.set_num_threads(self.threads)
        with cupool.cpu_backend(self._backend):
            yield

    def release_caches(self) -> None:
        pass

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def memory_bytes(self) -> int | None:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None

    def roofline_forms(self, read_bytes: int, written_bytes: int) -> Iterator[Call]:
        """Which is fastest depends on the processor and on the cache that the bytes fit."""
        source, target = np.ones(read_bytes, np.uint8), np.ones(written_bytes, np.uint8)

        def read_then_write() -> None:
            source.max()
            target.fill(0)

        yield Call(read_then_write)
        yield _overlapped(source, target, np.copyto, np.ndarray.max, np.ndarray.fill)
        if self.threads > 1:
            tensors = torch.from_numpy(source), torch.from_numpy(target)
            yield _overlapped(*tensors, torch.Tensor.copy_, torch.Tensor.max, torch.Tensor.fill_)

    def peak_bytes(self, call: Call) -> int:
        tracemalloc.start()
        try:
            call.run()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def method(self, call: Call, moved_bytes: int) -> str:
        return "clock"

    def timer(self, call: Call, moved_bytes: int) -> Timer:
        return self.host_timer(call.run)

    def host_timer(self, run: Callable[[], Any], waits: bool = False) -> Timer:
        timer = host_timer(run)

        def once_threads_rest(repeats: int) -> float:
            time.sleep(_SPIN_SECONDS)
            return timer(repeats)

        return once_threads_rest if self.threads > 1 else timer

    def launch_seconds(self, call: Call) -> float | None:
        return None


def _overlapped(source: Any, target: Any, copy: Any, read: Any, fill: Any) -> Call:
    """Copy as much as both arrays have, so that reads overlap writes, then read or fill the rest of the longer."""
    common = min(len(source), len(target))
    source_head, source_tail, target_head, target_tail = (
        source[:common],
        source[common:],
        target[:common],
        target[common:],
    )
    if len(source_tail):
        return Call(lambda: (copy(target_head, source_head), read(source_tail)))
    return Call(lambda: (copy(target_head, source_head), fill(target_tail, 0)))
