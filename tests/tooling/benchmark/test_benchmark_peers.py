"""Each peer computes what cupool does, or is left out."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import cupool
from benchmarks import peers, report, runner
from benchmarks.devices import cpu
from benchmarks.problem import Call
from benchmarks.results import Run
from benchmarks.workloads import resize, select
from benchmarks.workloads.workload import on_any_axes
from cupool._backends import native

from small_workloads import (
    ADAPTIVE,
    ALIGNED,
    AVERAGE,
    BRIEFLY,
    DOWN,
    EVERY_KIND,
    GLOBAL,
    IMAGES,
    INDEXED,
    LANCZOS,
    LAYOUTS,
    MAX,
    NEAREST,
    SMOOTH,
    SMOOTH_CUBIC,
    UP,
    as_backward,
    as_uint8,
)

BLUR = on_any_axes("blur", "avg_pool", IMAGES, window=(5, 4), stride=1)
DILATE = on_any_axes("dilate", "max_pool", IMAGES, window=(4, 3), stride=1, padding=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("peer", "computed"),
    [
        (peers.TORCH, [*EVERY_KIND, *as_backward(*EVERY_KIND), *as_uint8(DOWN, resize(IMAGES, (5, 7), "area"))]),
        (peers.ONNXRUNTIME, [AVERAGE, GLOBAL, ADAPTIVE, DOWN, ALIGNED, NEAREST, *as_uint8(DOWN, SMOOTH_CUBIC)]),
        (peers.ONNXRUNTIME, [MAX, INDEXED]),
        (peers.OPENCV, [GLOBAL, ADAPTIVE, DOWN, UP, NEAREST, *as_uint8(DOWN)]),
        (peers.PILLOW, [replace(SMOOTH, shape=(2, 1, 23, 31)), *as_uint8(UP, SMOOTH, SMOOTH_CUBIC, LANCZOS)]),
        (peers.OPENCV, [BLUR, DILATE]),
        (peers.SCIPY, [BLUR, DILATE, on_any_axes("", "resize", (1, 1, 400), size=(100,), filter="lanczos3")]),
        (peers.CYKOOZ, [UP, SMOOTH, SMOOTH_CUBIC, *as_uint8(SMOOTH, SMOOTH_CUBIC, LANCZOS)]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_peer_computes_the_same(peer, computed, layout, host):
    if reason := peer.why_missing():
        pytest.skip(reason)
    host.peers = [peer]
    for workload in computed:
        case = runner.prepare(replace(workload, layout=layout) if workload.shape[1] > 1 else workload, host)
        assert peer.name in case.peer_calls, (workload.name, case.left_out)
        assert len(case.peer_calls[peer.name]) == len(list(peer.forms(case.problem, 1))), workload.name


@pytest.mark.parametrize(("peer", "word"), [(peers.SKIMAGE, "50 labels as noise"), (peers.TORCH, "argmax")])
def test_labels_are_checked_and_a_wrong_one_is_found(peer, word, host):
    host.peers = [peer, peers.OPENCV]
    workload = select("cpu", [word], suite="labels")[0]
    small = replace(workload, shape=(*workload.shape[:2], 4, 5, 6), arguments=workload.arguments | {"size": (7, 9, 8)})
    case = runner.prepare(small, host)
    assert (list(case.peer_calls), case.left_out) == ([peer.name], {})
    shifted = np.roll(case.call.to_array(case.call.run()), 1, axis=-1)
    assert "behind the best" in case.reference.loose_difference(shifted)


@pytest.mark.parametrize("peer", peers.CPU_PEERS[1:], ids=lambda peer: peer.name)
def test_a_peer_offers_nothing_that_it_does_not_compute(peer, host):
    if reason := peer.why_missing():
        pytest.skip(reason)
    host.peers = [peer]
    for workload in [*EVERY_KIND, *as_backward(DOWN, SMOOTH)]:
        assert runner.prepare(workload, host).left_out == {}, workload.name


def test_one_that_differs_or_raises_is_left_out_with_the_reason(host, monkeypatch):
    def forms(peer, problem, threads):
        if peer.name == "refuses":
            raise NotImplementedError("no such dtype\nand a long story")
        yield Call(lambda: cupool.interpolate(problem.x, **DOWN.arguments))

    monkeypatch.setattr(peers.Peer, "forms", forms)
    host.peers = [peers.Peer("aliases", "", []), peers.Peer("refuses", "", [])]
    result = runner.ready(SMOOTH, host)(BRIEFLY)
    assert result.speedups == {}
    text = report.as_text(Run("cpu", {}, {}, [result]))
    assert f"Left out aliases on {SMOOTH.name}: computes something else" in text
    assert text.endswith(f"Left out refuses on {SMOOTH.name}: raised NotImplementedError: no such dtype")


def test_threads_reach_every_peer(monkeypatch):
    given = []
    monkeypatch.setattr(peers.Peer, "forms", lambda peer, problem, threads: given.append(threads) or [])
    device = cpu.Cpu(threads=3)
    with device.active():
        runner.prepare(GLOBAL, device)
        assert torch.get_num_threads() == 3
        assert not native.is_built() or cupool.get_num_threads() == 3
    assert given == [3] * len(device.peers)
