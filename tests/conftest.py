import os

import pytest

import cuda_standin
import simulated_gpu

# Before anything imports CuPy.
if cuda_standin.is_loaded():
    from cuda_standin import bridge

    bridge.install()
else:
    simulated_gpu.install()
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import cupool
from cupool._backends import backend_for, native
from cupool._backends.cuda.runtime import tables

from caches import clear_caches
from devices import Cpu, Cuda

# The simulated GPU knows the bounds of each cudaMalloc. So that it sees a read past a table, each gets its own.
_POOLED = {"_SLAB_BYTES": tables._SLAB_BYTES, "_block_size": tables._block_size}
if simulated_gpu.is_active():
    vars(tables).update(_SLAB_BYTES=0, _block_size=int)


@pytest.fixture
def pooled_tables(monkeypatch):
    """Tables share their memory as they do for users."""
    for name, value in _POOLED.items():
        monkeypatch.setattr(tables, name, value)


# A pool that the garbage collector took would call cudaFree at any moment, as during a later test's capture.
_pools = []


@pytest.fixture
def new_pool(cold_cache, pooled_tables, monkeypatch):
    """Device 0 starts with no memory for tables."""
    device = backend_for(0)._device
    _pools.append(tables.Pool(device.context))
    monkeypatch.setattr(device, "pool", _pools[-1])
    return device.pool


@pytest.fixture(params=["numpy", "native", "cuda"])
def backend(request):
    """Runs a test on each back end: CUDA on a real GPU where there is one, and on the simulated one otherwise."""
    if request.param == "cuda":
        yield Cuda()
        return
    if request.param == "native" and not native.is_built():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the C++ extension is not built")
    with cupool.cpu_backend(request.param):
        yield Cpu(request.param)


@pytest.fixture
def gpu():
    return Cuda()


@pytest.fixture
def record():
    """Records launches, copies and allocations, which only the simulated GPU shows."""
    if not simulated_gpu.is_active():
        pytest.skip("needs the simulated GPU")
    return simulated_gpu.record


@pytest.fixture
def cold_cache():
    """Nothing that was prepared before the test serves in it, and nothing that it prepares serves later."""
    clear_caches()
    yield
    clear_caches()


@pytest.fixture
def copied_pixels(monkeypatch):
    """The number of pixels in each copy that is taken out of a PIL image, whose memory cannot be had."""
    from PIL import Image

    monkeypatch.setattr("cupool._arrays.pictures.pillow_rows", lambda *_: None)
    monkeypatch.setattr("cupool._ops.pillow.resize_picture", lambda *_: None)
    counts, tobytes = [], Image.Image.tobytes

    def counted(image, *arguments):
        counts.append(image.width * image.height)
        return tobytes(image, *arguments)

    monkeypatch.setattr(Image.Image, "tobytes", counted)
    return counts
