"""Timing on a GPU, as far as the simulated one can show it."""

import json
from dataclasses import replace

import pytest

from benchmarks import command, peers, report, runner
from benchmarks.devices import cuda
from benchmarks.problem import Call
from benchmarks.results import Run

import simulated_gpu
from small_workloads import ADAPTIVE, ALIGNED, AVERAGE, BRIEFLY, DOWN, GLOBAL, python


def test_the_simulated_gpu_is_refused(monkeypatch, capsys):
    if not simulated_gpu.is_active():
        monkeypatch.setattr("benchmarks.devices.gpu.gpu_name", lambda: "Simulated GPU")
    assert command.main(["--cpu", "--cuda"]) == 1
    printed = capsys.readouterr()
    assert "refuses to time the simulated GPU" in printed.err
    assert printed.out == ""


def test_no_gpu_is_said_plainly():
    finished = python("-m", "benchmarks", "--cuda", CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 1
    assert "needs an NVIDIA GPU" in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize("workload", [AVERAGE, GLOBAL, ADAPTIVE, DOWN, ALIGNED], ids=lambda each: each.family)
def test_cupy_computes_the_same(workload, card):
    card.peers = [peers.CUPY]
    case = runner.prepare(replace(workload, layout="channels_last"), card)
    assert "cupy" in case.peer_calls, case.left_out


def test_small_workloads_are_replayed_where_a_call_can_be_captured(card):
    assert card.method(Call(print), 199_000_000) == "graph"
    assert card.method(Call(print), 201_000_000) == "events"
    assert card.method(Call(print, captured_by=None), 49_000_000) == "events"


def test_a_graph_is_replayed_only_as_often_as_the_repeats_ask(card):
    replays = []
    card._event_timer(lambda: replays.append(1), calls_in_run=20)(repeats=100)
    assert len(replays) == 1 + 5  # the first is not timed


def test_a_case_timed_by_events_is_reported_with_its_launch_cost(card, monkeypatch):
    monkeypatch.setattr(cuda, "_GRAPH_BELOW_BYTES", 0)
    monkeypatch.setattr(cuda, "_CALLS_IN_QUEUE", 1)
    result = runner.ready(replace(GLOBAL, layout="channels_last"), card)(BRIEFLY)
    assert {name: timing.method for name, timing in result.timings.items()} == {
        "cupool": "events",
        "roofline": "events",
    }
    run = Run("cuda", card.describe(), card.skipped_peers, [result])
    assert "host us" in report.as_text(run)
    assert json.loads(json.dumps(run.as_json()))["results"][0]["timings"]["cupool"]["launch_seconds"] is not None
