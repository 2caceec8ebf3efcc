"""What the benchmark chooses to time."""

from dataclasses import replace

import numpy as np
import pytest

import cupool
from benchmarks import peers, runner
from benchmarks.workloads import MODES, SUITES, select
from benchmarks.workloads.workload import on_any_axes

from small_workloads import DOWN, IMAGES, UP


def test_each_runs_in_both_layouts_unless_it_has_one_channel():
    chosen = select("cpu", backward=True)
    contiguous = [workload for workload in chosen if not workload.channels_last]
    expected = [replace(workload, layout="channels_last") for workload in contiguous if workload.shape[1] > 1]
    assert [workload for workload in chosen if workload.channels_last] == expected
    assert len(expected) < len(contiguous)


def test_backward_is_added_on_request_for_floats():
    assert not any(workload.backward for workload in select("cpu"))
    backwards = select("cpu", ["backward"], backward=True)
    assert {workload.family for workload in backwards} == {workload.family for workload in select("cpu")}
    assert {workload.dtype for workload in backwards} == {"float32", "float16"}


def test_cuda_adds_float16_and_video_frames():
    on_cpu, on_cuda = select("cpu"), select("cuda")
    assert all(workload in on_cuda for workload in on_cpu)
    assert all(replace(workload, dtype="float16") in on_cuda for workload in on_cpu)
    assert not select("cpu", ["1080x1920"])
    assert {workload.dtype for workload in select("cuda", ["1080x1920"])} == {"float32", "float16", "uint8"}


@pytest.mark.parametrize("mode", MODES)
def test_mode_and_size_change_only_the_resizes(mode, host):
    chosen = select("cpu", mode=mode, size=(5, 7))
    resizes = [workload for workload in chosen if workload.op == "interpolate"]
    assert {(workload.arguments["mode"], workload.arguments["size"]) for workload in resizes} == {(mode, (5, 7))}
    pools = [workload for workload in select("cpu") if workload.op != "interpolate"]
    assert [workload for workload in chosen if workload not in resizes] == pools
    for workload in resizes:
        assert runner.prepare(replace(workload, shape=IMAGES), host).problem.output_shape == (2, 3, 5, 7)


@pytest.mark.parametrize("suite", SUITES)
def test_each_workload_has_a_name_of_its_own(suite):
    names = [workload.name for workload in SUITES[suite]("cpu")]
    assert names and len(names) == len(set(names))


@pytest.mark.parametrize("word", ["20x4001 ", "to 1001 ", "to 17x31x33 "])
def test_the_sweeps_other_ranks_are_checked_with_their_peers(word, host):
    host.peers = [peers.TORCH]
    workloads = select("cpu", [word, "channels_last"], suite="sweep", backward=True)
    assert workloads
    for workload in workloads:
        assert "torch" in runner.prepare(workload, host).peer_calls


@pytest.mark.parametrize(
    ("words", "peer"),
    [
        (["375x500", "lanczos"], "pillow"),
        (["preprocess", "pillow"], "torch"),
        (["float16"], "torch"),
        pytest.param(["letterbox"], "torch", marks=pytest.mark.slow),
        pytest.param(["patches", "pillow"], "torch", marks=pytest.mark.slow),
    ],
)
def test_an_image_job_is_checked_with_its_peer(words, peer, host):
    host.peers = [peers.TORCH, peers.PILLOW]
    (workload,) = select("cpu", words, suite="images")
    case = runner.prepare(workload, host)
    assert (list(case.peer_calls), case.left_out) == ([peer], {})
    result = case.call.to_array(case.call.run())
    result[-1, -1, -1, -1] += 1 if peer == "pillow" else 0.01
    assert "off by" in case.reference.strict_difference(result)


def test_a_first_call_builds_its_tables_every_time(host):
    built = []
    filter = cupool.Filter(lambda distance: built.append(1) or 1 - abs(distance), 1)
    case = runner.prepare(replace(on_any_axes("", "resize", (1, 1, 9), size=(4,)), is_first_call=True), host)
    for _ in range(3):
        built.clear()
        case.call.run()
        cupool.resize(np.ones(9), 4, filter=filter)
        assert built


def test_alternating_calls_are_timed_together(host, monkeypatch):
    sizes, interpolate = [], cupool.interpolate
    monkeypatch.setattr(
        cupool, "interpolate", lambda x, **given: sizes.append(given["size"]) or interpolate(x, **given)
    )
    case = runner.prepare(replace(UP, alternates_with=DOWN), host)
    sizes.clear()
    case.call.run()
    assert sorted(sizes) == [(9, 14), (47, 50)]
