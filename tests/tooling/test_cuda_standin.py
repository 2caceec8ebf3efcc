"""The stand-in shows the mistakes that the tests of CUDA tensors count on it to show."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cuda_standin
import simulated_gpu

pytestmark = pytest.mark.skipif(not cuda_standin.is_loaded(), reason="needs python -m cuda_standin")


def test_machine_code_is_refused():
    with pytest.raises(torch.AcceleratorError):
        torch.cuda._sleep(1)


def test_memory_that_nothing_wrote_is_not_a_number():
    torch.cuda.empty_cache()
    assert torch.empty(2**24, device="cuda")[-100:].isnan().all()


def test_reading_a_value_is_a_wait_and_computing_is_not():
    x = torch.arange(6.0).cuda()
    with simulated_gpu.record() as log:
        total = (x * 2).sum()
        assert log.synchronisations == []
        assert total.item() == 30 and total.cpu() == 30
    assert log.synchronisations == [("stream", 0)] * 2 and log.launches == log.copies == []


def test_torchs_operators_run_only_when_their_graph_does():
    x, graph = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x.add_(1) * 2
    assert x.tolist() == [0, 0, 0]
    graph.replay()
    graph.replay()
    assert y.tolist() == [4, 4, 4]


def test_a_wait_invalidates_a_capture():
    x = torch.ones(3, device="cuda")
    graph = torch.cuda.graph(torch.cuda.CUDAGraph())
    with torch.cuda.stream(torch.cuda.current_stream()), pytest.raises(torch.AcceleratorError), graph:
        x.sum().item()


def test_the_benchmark_of_the_hosts_time():
    command = [sys.executable, "-m", "benchmarks", "host-time", "--seconds", "0.01"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    rows = {line[:36].strip(): line[36:].split() for line in printed.splitlines()[2:]}
    assert rows["tensor"][3:] == ["1", "0", "0", "0"]  # launches, mallocs, copies and waits
    assert rows["tensor, forward and backward"][3:] == ["2", "0", "0", "0"]
    assert all(float(row[2]) > 0 and row[-1] == "0" for row in rows.values())
