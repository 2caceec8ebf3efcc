import pytest
import torch

import cupool
from benchmarks.devices import cpu, cuda


@pytest.fixture(autouse=True)
def untouched_process(monkeypatch):
    """The benchmark owns its process, but here other tests come after it."""
    monkeypatch.setattr(cpu, "keep_freed_memory", lambda: True)
    monkeypatch.setattr("benchmarks.compare.keep_freed_memory", lambda: True)
    torch_threads, cupool_threads = torch.get_num_threads(), cupool.get_num_threads()
    yield
    torch.set_num_threads(torch_threads)
    cupool.set_num_threads(cupool_threads)


@pytest.fixture
def host():
    device = cpu.Cpu()
    device.peers = []
    with device.active():
        yield device


@pytest.fixture
def card():
    device = cuda.Cuda()
    device.peers = []
    with device.active():
        yield device
