"""The one run on a GPU, rehearsed on the simulated one."""

import json
import os
import sys
import time
from collections import deque
from dataclasses import replace

import pytest

from benchmarks import command, runner
from benchmarks.devices import Unavailable
from benchmarks.gpu_run import GpuRun
from benchmarks.gpu_steps import Step, steps
from benchmarks.results import Comparison, Run
from benchmarks.twins import cuda_candidates
from benchmarks.workloads import select

import cuda_standin
from small_workloads import AVERAGE, BRIEFLY, as_backward


def test_every_family_comes_before_any_comes_twice():
    names = [step.name for step in steps(is_rehearsal=False)]
    workloads = {
        each.name: each for suite in ("standard", "images") for each in select("cuda", suite=suite, backward=True)
    }
    families = {(each.family, each.direction) for each in workloads.values()}
    assert {(workloads[name].family, workloads[name].direction) for name in names[: len(families)]} == families
    following = [name.split()[0] for name in names[len(families) :][:13]]
    assert following == ["KernelBench"] * 6 + ["host:"] * 2 + ["network:"] * 5
    assert len(names) == len(set(names)) == len(workloads) + 13


@pytest.mark.slow
def test_a_rehearsal_is_saved_and_goes_on_where_it_stopped(tmp_path, capsys):
    wanted = ["max 32x64x112x112 float32 contiguous", "host: small", "network: u-net, batch 1"]
    chosen = [step for step in steps(is_rehearsal=True) if step.name.startswith(tuple(wanted))]
    file = tmp_path / "run.json"
    GpuRun(file, "first", True).go_on(chosen[:1], 600, 1, BRIEFLY)
    first = json.loads(file.read_text())["runs"][0]["results"]
    GpuRun(file, "second", True).go_on(chosen, 600, 2, BRIEFLY)
    document = json.loads(file.read_text())
    run = Run.from_json(document["runs"][0])
    assert (document["done"], run.failures) == ([step.name for step in chosen], {})
    assert document["runs"][0]["results"][:1] == first and len(run.results) == 2
    with_torch = cuda_standin.is_loaded()
    for result in run.results:
        assert result.timings.keys() == {"cupool", "roofline", *["torch", "torch.compile"] * with_torch}
    assert sum(each.name.startswith("converted u-net") for each in run.comparisons) == 2 * with_torch
    assert "plan" in [each.name for each in run.comparisons]

    assert command.main(["gpu", "--rehearse", "--json", str(file), wanted[0]]) == 0
    printed = capsys.readouterr().out
    assert "This was a rehearsal" in printed and "2 of 2 steps" in printed
    with pytest.raises(SystemExit):
        command.main(["publish", str(file), "--into", str(tmp_path)])


def test_every_rehearsed_workload_is_sound(host):
    workloads = [step.ready.args[0] for step in steps(is_rehearsal=True) if ":" not in step.name]
    for workload in {(each.family, each.direction, each.detail): each for each in workloads}.values():
        assert workload.nbytes < 10**6
        runner.prepare(workload, host)  # which checks its result


def succeeds(device):
    return lambda seconds: [Comparison("fine", 1, "", 1)]


def ends_its_process(device):
    os._exit(3)


def hangs(device):
    return lambda seconds: time.sleep(600)


@pytest.mark.slow
def test_a_step_that_crashes_or_hangs_loses_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # so that a worker finds this module's functions
    chosen = [Step(function.__name__, function) for function in (ends_its_process, succeeds, hangs)]
    session = GpuRun(tmp_path / "run.json", "", True)
    saved = session._save

    def save(step, outcome):  # once a step has succeeded, the budget is nearly over
        saved(step, outcome)
        if session.done:
            session._deadline = time.monotonic() + 1

    monkeypatch.setattr(session, "_save", save)
    session.go_on(chosen, 600, 1, BRIEFLY)
    again = GpuRun(tmp_path / "run.json", "", True)
    assert again.done == ["succeeds"]
    assert again.run.failures == {"ends_its_process": "the process ended with status 3"}


def test_a_round_fits_the_card(tmp_path):
    session = GpuRun(tmp_path / "run.json", "", True)
    session._memory, left = 100, deque(Step("", succeeds, nbytes) for nbytes in (30, 40, 20, 95, 1, 1, 1, 1))
    rounds = [[step.nbytes for step in session._next_round(left, jobs=3)] for _ in range(5)]
    assert rounds == [[30, 40], [20], [95], [1, 1, 1], [1]]


def test_another_file_is_not_overwritten(tmp_path):
    (file := tmp_path / "notes.json").write_text("[]")
    with pytest.raises(Unavailable, match="is not a run that can be resumed"):
        GpuRun(file, "", True)


@pytest.mark.parametrize("workload", [AVERAGE, *as_backward(AVERAGE)], ids=["forward", "backward"])
def test_each_candidate_is_checked_and_launches_its_own_kernel(workload, card, record):
    case = runner.prepare(replace(workload, shape=(2, 4, 32, 32)), card, cuda_candidates)
    launches = set()
    for (call,) in case.twin_calls.values():
        with record() as log:
            call.run()
        launches.add(tuple((launch.name, launch.grid, launch.block) for launch in log.launches))
    assert case.left_out == {} and len(launches) > 1
