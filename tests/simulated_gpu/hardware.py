"""The simulated machine: two cards with the figures of an H100."""

import threading

DEVICE_COUNT = 2
NAME = b"Simulated GPU"
MEMORY_BYTES = 80 * 2**30
COMPUTE_CAPABILITY = (9, 0)
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
SHARED_BYTES = 48 * 1024
SHARED_BYTES_OPT_IN = 227 * 1024

# The name after cudaDevAttr, the key in getDeviceProperties if there is one, and the value.
_FIGURES = (
    ("MultiProcessorCount", "multiProcessorCount", 132),
    ("WarpSize", "warpSize", 32),
    ("MaxThreadsPerBlock", "maxThreadsPerBlock", MAX_THREADS_PER_BLOCK),
    ("MaxThreadsPerMultiProcessor", "maxThreadsPerMultiProcessor", 2048),
    ("MaxBlocksPerMultiprocessor", "maxBlocksPerMultiProcessor", 32),
    ("MaxRegistersPerBlock", "regsPerBlock", 65536),
    ("MaxRegistersPerMultiprocessor", "regsPerMultiprocessor", 65536),
    ("MaxSharedMemoryPerBlock", "sharedMemPerBlock", SHARED_BYTES),
    ("MaxSharedMemoryPerBlockOptin", "sharedMemPerBlockOptin", SHARED_BYTES_OPT_IN),
    ("MaxSharedMemoryPerMultiprocessor", "sharedMemPerMultiprocessor", 228 * 1024),
    ("ReservedSharedMemoryPerBlock", "reservedSharedMemPerBlock", 1024),
    ("TotalConstantMemory", "totalConstMem", 65536),
    ("L2CacheSize", "l2CacheSize", 50 * 2**20),
    ("GlobalMemoryBusWidth", "memoryBusWidth", 5120),
    ("UnifiedAddressing", "unifiedAddressing", 1),
    ("ConcurrentKernels", "concurrentKernels", 1),
    ("Integrated", "integrated", 0),
    ("ManagedMemory", "managedMemory", 0),
    ("PageableMemoryAccess", "pageableMemoryAccess", 0),
    ("ClockRate", None, 1_755_000),  # kHz
    ("MemoryClockRate", None, 2_619_000),
    *((f"MaxBlockDim{axis}", None, limit) for axis, limit in zip("XYZ", MAX_BLOCK, strict=True)),
    *((f"MaxGridDim{axis}", None, limit) for axis, limit in zip("XYZ", MAX_GRID, strict=True)),
)
ATTRIBUTES = {f"cudaDevAttr{name}": value for name, _, value in _FIGURES}
PROPERTIES = {
    "name": NAME,
    "major": COMPUTE_CAPABILITY[0],
    "minor": COMPUTE_CAPABILITY[1],
    "totalGlobalMem": MEMORY_BYTES,
    "maxThreadsDim": MAX_BLOCK,
    "maxGridSize": MAX_GRID,
    **{key: value for _, key, value in _FIGURES if key},
}


class _Current(threading.local):
    """The calling thread's context. As in CUDA, a new thread has none until the runtime binds that of device 0."""

    context = 0

    @property
    def device(self) -> int:
        return max(self.context - 1, 0)

    def use(self, device: int) -> None:
        self.context = device + 1


current = _Current()
