"""From times to means, tables and the docs' chart."""

import json
import platform
from xml.etree import ElementTree

import numpy as np
import pytest

import cupool
from benchmarks import command, peers, publish, report, runner
from benchmarks.devices import cuda
from benchmarks.problem import Call
from benchmarks.results import Result, Run, Timing, family_means
from benchmarks.timing import interleave

from small_workloads import ALIGNED, BRIEFLY, DOWN, GLOBAL, MAX, SMALL_CASES, UP, as_backward, python


def result(workload, roofline=1.0, moved_bytes=10**8, twins=None, **peers):
    """cupool takes 2 seconds."""
    timings = {name: Timing(seconds) for name, seconds in {"cupool": 2.0, "roofline": roofline, **peers}.items()}
    return Result(workload, timings, twins or {}, {}, moved_bytes, 0)


def test_calls_take_turns_and_the_median_counts():
    order = []
    times = {"steady": iter([2.0] * 6), "disturbed": iter([1.0, 1.0, 90.0, 1.0, 70.0, 1.0])}
    timers = [lambda repeats, name=name: order.append(name) or next(times[name]) for name in times]
    assert interleave(timers, seconds=1e-9) == [2.0, 1.0]
    assert all(set(order[start : start + 2]) == set(times) for start in range(2, 12, 2))


def test_the_fastest_form_of_a_peer_counts(host, monkeypatch):
    monkeypatch.setattr(peers.Peer, "forms", lambda peer, problem, threads: [problem.cupool_call()] * 3)
    monkeypatch.setattr(runner, "interleave", lambda timers, seconds: [1.0] * (len(timers) - 3) + [5.0, 3.0, 4.0])
    host.peers = [peers.TORCH]
    assert runner.ready(GLOBAL, host)(BRIEFLY).speedups == {"torch": 3.0}


@pytest.mark.parametrize("device", ["host", "card"])
def test_peak_memory_counts_what_is_held_at_once(device, request):
    device = request.getfixturevalue(device)
    xp, megabyte = (np if device.name == "cpu" else cuda.cupy), 10**6

    def run():
        xp.empty(2 * megabyte, np.uint8)
        return [xp.empty(megabyte, np.uint8) for _ in range(3)].pop()

    assert device.peak_bytes(Call(run)) == pytest.approx(3 * megabyte, rel=0.01)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_stays_in_the_heap():
    script = (
        "import ctypes; from benchmarks.allocator import keep_freed_memory\n"
        "sbrk = ctypes.CDLL(None).sbrk; sbrk.restype, sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]\n"
        "assert keep_freed_memory()\n"
        "before = sbrk(0); bytes(200_000_000); print(sbrk(0) - before)"
    )
    assert int(python("-c", script).stdout) > 190_000_000


def test_means_are_geometric_and_against_the_best_peer():
    results = [
        result(DOWN, 2.0, torch=4.0, opencv=2.0),
        result(ALIGNED, 0.5, torch=64.0, opencv=18.0),
        result(*as_backward(DOWN), torch=2.0),
    ]
    forward, backward = family_means(results)
    assert forward[:4] == ("bilinear down", "float32", "forward", "contiguous")
    assert forward[4:] == pytest.approx((2, 3.0, 1.0, 2.0))
    assert backward.speedup == pytest.approx(1.0)
    text = report.as_text(Run("cpu", {}, {}, results))
    assert "over torch, forward: 8.00 in geometric mean of 2, lowest 2.00" in text
    assert "over the best peer: 2.08 in geometric mean of 3" in text


def test_the_worst_call_comes_first_whether_a_peer_or_a_twin_beats_it():
    results = [result(DOWN, torch=4.0), result(UP, torch=1.0), result(MAX, torch=8.0, twins={"two calls": 0.5})]
    rows = report.worst_first(Run("cpu", {}, {}, results)).splitlines()[1:4]
    for row, workload, ratio in zip(
        rows, (MAX, UP, DOWN), ("4.00 two calls", "2.00 torch", "0.500 torch"), strict=True
    ):
        assert workload.name in row and ratio in row


def test_a_run_on_a_gpu_becomes_a_table():
    results = [result(MAX, 1.6, torch=4.0), result(MAX, 2.0, torch=16.0), result(MAX, 0.2, 10**6, torch=8.0)]
    _, row = publish.cuda_rows(Run("cuda", {}, {}, results))
    assert row == ["max, float32, forward", "3", "4.00 (2.00)", "0.80 to 1.00"]


def test_a_run_becomes_a_table_and_a_chart(tmp_path):
    path = tmp_path / "figures.json"
    assert command.main([*SMALL_CASES, "--json", str(path)]) == 0
    assert command.main(["publish", str(path), "--into", str(tmp_path)]) == 0
    table, chart = (tmp_path / "cpu-table.rst").read_text(), ElementTree.parse(tmp_path / "cpu-speed.svg")
    assert "python -m benchmarks global" in table and cupool.__version__ in table
    for case in json.loads(path.read_text())["runs"][0]["results"]:
        speedup = report.figure(min(case["speedups"].values()))
        assert speedup in table and speedup in chart.getroot().itertext()
