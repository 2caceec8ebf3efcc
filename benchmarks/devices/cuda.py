"""A GPU: CuPy arrays, events, graphs and the memory pool. cupool and every peer run on one stream."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import cupy
import torch

from ..peers import CUDA_PEERS, Peer
from ..problem import Array, Call
from ..timing import Timer, host_timer
from . import split_peers
from .gpu import SIMULATED, gpu_name

# Below this a kernel can end before Python has launched the next, and events would time the host.
_GRAPH_BELOW_BYTES = 200_000_000
# One replay has a launch cost of its own, which this many calls share.
_CALLS_IN_GRAPH = 20
# Few enough that the driver's queue never fills and makes the host wait.
_CALLS_IN_QUEUE = 10
_LAUNCH_ROUNDS = 3


class Cuda:
    name = "cuda"
    peers: Sequence[Peer]

    def __init__(self, threads: int = 1) -> None:
        self.threads, self.has_torch = threads, torch.cuda.is_available()
        self._stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        usable = [peer for peer in CUDA_PEERS if self.has_torch or "torch" not in peer.packages]
        self.peers, self.skipped_peers = split_peers(usable)
        for peer in CUDA_PEERS:
            if peer not in usable:
                self.skipped_peers[peer.name] = f"torch {torch.__version__} cannot use this GPU; install a CUDA build"

    def describe(self) -> dict[str, Any]:
        runtime, device = cupy.cuda.runtime, cupy.cuda.Device()
        return {
            "gpu": gpu_name(),
            "compute_capability": device.compute_capability,
            "driver": runtime.driverGetVersion(),
            "runtime": runtime.runtimeGetVersion(),
            "l2_bytes": runtime.getDeviceProperties(device.id)["l2CacheSize"],
            "threads": self.threads,
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._stream, ExitStack() as stack:
            if self.has_torch:
                stack.enter_context(torch.cuda.stream(torch.cuda.get_stream_from_external(self._stream.ptr)))
            yield

    def release_caches(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()

    def upload(self, array: Array) -> Array:
        return cupy.asarray(array)

    def download(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def memory_bytes(self) -> int | None:
        return int(cupy.cuda.Device().mem_info[1])

    def roofline_forms(self, read_bytes: int, written_bytes: int) -> Iterator[Call]:
        """A plain copy with the same traffic, by the driver and by a kernel of 16-byte elements."""
        source = cupy.zeros(-(-(read_bytes + written_bytes) // 32), cupy.complex128)
        target = cupy.empty_like(source)
        yield Call(lambda: target.data.copy_from_device_async(source.data, source.nbytes, self._stream))
        yield Call(lambda: cupy.positive(source, out=target))

    def peak_bytes(self, call: Call) -> int:
        with _PeakHook() as hook:
            call.run()
        return int(hook.peak)

    def method(self, call: Call, moved_bytes: int) -> str:
        if call.captured_by == "torch" and gpu_name() == SIMULATED:  # which cannot capture torch's kernels
            return "events"
        return "graph" if call.captured_by and moved_bytes < _GRAPH_BELOW_BYTES else "events"

    def timer(self, call: Call, moved_bytes: int) -> Timer:
        if self.method(call, moved_bytes) == "events":
            return self._event_timer(call.run, 1)
        capture = self._capture_with_torch if call.captured_by == "torch" else self._capture_with_cupy
        return self._event_timer(capture(call.run), _CALLS_IN_GRAPH)

    def host_timer(self, run: Callable[[], Any], waits: bool = False) -> Timer:
        def timer(repeats: int) -> float:
            self._stream.synchronize()
            queueing = host_timer(run)(repeats)
            return queueing + waits * host_timer(self._stream.synchronize)(1) / repeats

        return timer

    def launch_seconds(self, call: Call) -> float | None:
        return statistics.median(self.host_timer(call.run)(_CALLS_IN_QUEUE) for _ in range(_LAUNCH_ROUNDS))

    def _event_timer(self, run: Callable[[], Any], calls_in_run: int) -> Timer:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()

        def timer(repeats: int) -> float:
            runs = -(-repeats // calls_in_run)
            run()  # keeps the GPU busy while the first timed call is launched
            start.record(self._stream)
            for _ in range(runs):
                run()
            stop.record(self._stream)
            stop.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / (runs * calls_in_run)

        return timer

    def _capture_with_cupy(self, run: Callable[[], Any]) -> Callable[[], Any]:
        pool = cupy.cuda.MemoryPool()  # the graph keeps writing to these addresses, so no other array may get them
        with cupy.cuda.using_allocator(pool.malloc):
            run()  # compiles and fills the pool, neither of which belongs in a capture
            self._stream.begin_capture()
            try:
                for _ in range(_CALLS_IN_GRAPH):
                    run()
            finally:
                graph = self._stream.end_capture()
        return lambda: (graph.launch(self._stream), pool)  # named here to live as long as the graph

    def _capture_with_torch(self, run: Callable[[], Any]) -> Callable[[], Any]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="relaxed"):
            for _ in range(_CALLS_IN_GRAPH):
                run()
        return graph.replay


class _PeakHook(cupy.cuda.MemoryHook):  # type: ignore[misc]
    name = "PeakHook"

    def __init__(self) -> None:
        self._held: dict[int, int] = {}  # address -> bytes asked for
        self.peak = 0

    def malloc_postprocess(self, *, size: int, mem_ptr: int, **_: int) -> None:
        self._held[mem_ptr] = size
        self.peak = max(self.peak, sum(self._held.values()))

    def free_postprocess(self, *, mem_ptr: int, **_: int) -> None:
        self._held.pop(mem_ptr, None)
