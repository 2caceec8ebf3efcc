"""The modelled efficiency: its parts on known answers, and the kernels against their targets. Counts, never times."""

import json
from collections import Counter
from dataclasses import replace

import cupy
import numpy as np
import pytest

from benchmarks import gpu_report
from benchmarks.command import main
from benchmarks.model import h100
from benchmarks.model.compulsory import compulsory_bytes
from benchmarks.model.counting import SAMPLED_BLOCKS, count, model, sample
from benchmarks.model.neighbours import neighbours
from benchmarks.model.results import Modelled
from benchmarks.workloads import Workload, resize, select

import simulated_gpu

pytestmark = pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU")

WORKLOADS = {workload.name: workload for workload in select("cuda", backward=True)}

# Each kernel, at the workload that leaves it the least room.
REPRESENTATIVE = [
    "average 1x64x112x112 float32 contiguous backward",
    "average 1x64x112x112 float32 channels_last forward",
    "global 128x2048x7x7 float16 contiguous forward",
    "global 2x3x2048000 float16 channels_last forward",
    "global 32x256x56x56 float16 channels_last backward",
    "max 32x64x112x112 float16 contiguous backward",
    "max 32x64x112x112 float16 channels_last forward",
    "max with indices 32x64x112x112 float16 contiguous forward",
    "max with indices 32x64x112x112 float16 channels_last backward",
    "adaptive 32x512x14x14 to 7x7 float16 contiguous forward",
    "adaptive 32x512x14x14 to 7x7 float16 contiguous backward",
    "adaptive 8x256x60x60 to 6x6 float16 channels_last forward",
    "bilinear down 1x3x2345x2456 to 1234x1345 float16 contiguous backward",
    "bilinear up 8x256x32x32 to 64x64 float16 channels_last backward",
    "volume 1x1x256x256x256 to 192x192x192 float16 contiguous backward",
    "antialias bicubic 1x3x906x438 to 196x320 float32 channels_last forward",
    "antialias bilinear 32x3x1080x1920 to 720x1280 uint8 channels_last forward",
]
# The workloads that docs/cuda.rst lists as short of their targets, and the figures that they must keep.
SHORT_OF_TARGET = {
    "antialias bicubic 1x3x906x438 to 96x120 float32 channels_last forward": 0.42,
}


@pytest.mark.parametrize(
    "name", [name if name in REPRESENTATIVE else pytest.param(name, marks=pytest.mark.slow) for name in WORKLOADS]
)
def test_a_workload_meets_its_targets(name):
    result = model(WORKLOADS[name])
    if name in SHORT_OF_TARGET:
        assert result.misses == ["efficiency"] and result.efficiency >= SHORT_OF_TARGET[name]
    else:
        assert not result.misses, (result.efficiencies, result.main_launch)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_max_pooling_of_an_odd_width_meets_its_targets(direction):
    result = model(replace(WORKLOADS[f"max 32x64x112x112 float16 contiguous {direction}"], shape=(32, 64, 112, 113)))
    assert "staged" in result.main_launch.kernel and not result.misses, (result.efficiencies, result.main_launch)


def test_the_representatives_are_workloads():
    assert {*REPRESENTATIVE, *SHORT_OF_TARGET} <= set(WORKLOADS)


def test_a_copy_in_words_is_at_the_limit_and_a_strided_one_is_not():
    x, y = cupy.zeros(2**21, "complex128"), cupy.zeros(2**20, "complex128")
    code = 'extern "C" __global__ void copy(const uint4* x, uint4* y, long long stride) {'
    code += "const int i = blockIdx.x * 256 + threadIdx.x; y[i] = x[i * stride]; }"
    kernel, workload = cupy.RawKernel(code, "copy"), Workload("global", "copy", y.shape)
    dense, strided = (count(lambda s=stride: kernel((2**12,), (256,), (x, y, s))) for stride in (1, 2))
    assert Modelled(workload, 2 * y.nbytes, dense).efficiency == pytest.approx(1)
    assert Modelled(workload, 2 * y.nbytes, strided).efficiency == pytest.approx(2 / 3)
    assert dense[0].global_lines == 2 * y.nbytes / 128 and dense[0].share_in_16_bytes == 1


def test_each_shortfall_is_named():
    good = model(WORKLOADS[REPRESENTATIVE[0]])
    faults = {"blocks": {"blocks": 263}, "warps": {"resident_warps": 24}, "local memory": {"spilled_bytes": 4}}
    for miss, change in (*faults.items(), ("efficiency", {"issue_slots": 1e9})):
        assert replace(good, launches=[replace(good.main_launch, **change)]).misses == [miss]


@pytest.mark.parametrize("blocks", [361, 1024, 5735, 100_352])
def test_the_sample_is_spread_over_the_grid(blocks):
    chosen = list(sample(blocks))
    assert len(set(chosen)) == SAMPLED_BLOCKS
    thirds = Counter(3 * block // blocks for block in chosen)
    assert all(abs(thirds[third] - SAMPLED_BLOCKS / 3) <= 8 for third in range(3))
    for tiles in (tiles for tiles in (2, 3, 4, 5) if blocks % tiles == 0):
        assert set(Counter(block % tiles for block in chosen).values()) == {SAMPLED_BLOCKS // tiles}


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_compulsory_bytes_leave_out_the_sectors_that_a_resize_skips(layout):
    workload = replace(resize((2, 3, 40, 301), (5, 7)), layout=layout)
    rows, columns = ((np.arange(m) + 0.5) * n / m - 0.5 for n, m in ((40, 5), (301, 7)))
    needed = np.zeros(workload.shape, bool)
    needed[np.ix_(range(2), range(3), *(np.int_([*np.floor(at), *np.ceil(at)]) for at in (rows, columns)))] = True
    sectors = len(np.unique(np.flatnonzero(needed.transpose(workload.memory_order)) // 8))
    x, y = np.zeros(workload.shape, "float32"), np.zeros((2, 3, 5, 7), "float32")
    assert compulsory_bytes(workload, x, [y]) == 32 * (sectors + 27)
    assert compulsory_bytes(replace(workload, direction="backward"), x, [y]) == x.nbytes + 32 * 27


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "warps"),
    [(256, 32, 0, 64), (256, 64, 0, 32), (256, 65, 0, 24), (256, 32, 48 * 1024, 32), (32, 16, 0, 32)],
)
def test_resident_warps(threads, registers, shared_bytes, warps):
    assert h100.resident_warps(threads, registers, shared_bytes) == warps


def test_neighbours():
    near = neighbours([resize((8, 256, 32, 32), (64, 64))])
    assert [workload.shape[:2] for workload in near] == [(8, 256), (8, 3), (8, 20), (8, 96), (1, 256)]
    assert (near[0].shape[-1], near[0].arguments["size"]) == (33, (64, 65))


def test_the_command(tmp_path, capsys):
    report = tmp_path / "model.json"
    assert main(["--model", "128x2048x7x7 float16 contiguous", "--json", str(report)]) == 0
    (case,) = json.loads(report.read_text())["cases"]
    assert case["cupy"]["modelled_efficiency"] < case["target"] <= case["modelled_efficiency"]
    assert case["launches"][0]["kernel"].startswith("reduce_runs<float16")
    assert "nothing was timed" in capsys.readouterr().out


def test_the_report_refuses_the_simulated_gpu(tmp_path, capsys):
    assert gpu_report.main([str(tmp_path / "report")]) == 1
    assert "simulated GPU" in capsys.readouterr().err and not (tmp_path / "report").exists()
