"""The benchmark chooses, checks and reports the right things. No test here depends on how long anything takes."""

import json
import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import cupool
from benchmarks import command, cuda_table, overheads, peers, publish, report, runner
from benchmarks.devices import cpu, cuda
from benchmarks.neighbours import cpu_neighbours
from benchmarks.problem import Call
from benchmarks.results import Result, Run, Timing, family_means, means_over_torch
from benchmarks.timing import interleave
from benchmarks.workloads import MODES, Workload, resize, select
from cupool._backends import native

import simulated_gpu

LAYOUTS = ["contiguous", "channels_last"]
IMAGES = (2, 3, 23, 31)
BRIEFLY = 1e-4

AVERAGE = Workload("average", "avg_pool2d", IMAGES, {"kernel_size": 3, "stride": 2, "padding": 1})
MAX = replace(AVERAGE, family="max", op="max_pool2d")
INDEXED = replace(MAX, family="max with indices", arguments={**MAX.arguments, "return_indices": True})
GLOBAL = Workload("global", "global_avg_pool", IMAGES)
ADAPTIVE = Workload("adaptive", "adaptive_avg_pool2d", (2, 3, 12, 14), {"output_size": (4, 7)})
DOWN = resize(IMAGES, (9, 14))
ALIGNED = resize(IMAGES, (9, 14), align_corners=True)
UP = resize(IMAGES, (47, 50))
SMOOTH = resize(IMAGES, (9, 14), antialias=True)
SMOOTH_CUBIC = resize(IMAGES, (9, 40), "bicubic", antialias=True)
LANCZOS = resize(IMAGES, (9, 14), "lanczos")
NEAREST = resize(IMAGES, (9, 14), "nearest")
EVERY_KIND = [AVERAGE, MAX, INDEXED, GLOBAL, ADAPTIVE, DOWN, ALIGNED, UP, SMOOTH, SMOOTH_CUBIC, LANCZOS, NEAREST]

SMALL_CASES = ["global", "32x20x512", "float32", "--seconds", str(BRIEFLY)]


def as_uint8(*floats):
    return [replace(workload, dtype="uint8") for workload in floats]


def as_backward(*forwards):
    return [replace(workload, direction="backward") for workload in forwards]


def python(*arguments, **environment):
    root = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, *arguments], cwd=root, env={**os.environ, **environment}, capture_output=True, text=True
    )


@pytest.fixture(autouse=True)
def untouched_process(monkeypatch):
    """The benchmark owns its process, but here other tests come after it."""
    monkeypatch.setattr(cpu, "keep_freed_memory", lambda: True)
    torch_threads, cupool_threads = torch.get_num_threads(), native.is_built() and cupool.get_num_threads()
    yield
    torch.set_num_threads(torch_threads)
    if cupool_threads:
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


class TestWorkloads:
    def test_each_runs_in_both_layouts_unless_it_has_one_channel(self):
        chosen = select("cpu", backward=True)
        contiguous = [workload for workload in chosen if not workload.channels_last]
        expected = [replace(workload, layout="channels_last") for workload in contiguous if workload.shape[1] > 1]
        assert [workload for workload in chosen if workload.channels_last] == expected
        assert len(expected) < len(contiguous)

    def test_backward_is_added_on_request_for_floats(self):
        assert not any(workload.backward for workload in select("cpu"))
        backwards = select("cpu", ["backward"], backward=True)
        assert {workload.family for workload in backwards} == {workload.family for workload in select("cpu")}
        assert {workload.dtype for workload in backwards} == {"float32", "float16"}

    def test_cuda_adds_float16_and_video_frames(self):
        on_cpu, on_cuda = select("cpu"), select("cuda")
        assert all(workload in on_cuda for workload in on_cpu)
        assert all(replace(workload, dtype="float16") in on_cuda for workload in on_cpu)
        assert not select("cpu", ["1080x1920"])
        assert {workload.dtype for workload in select("cuda", ["1080x1920"])} == {"float32", "float16", "uint8"}

    @pytest.mark.parametrize("mode", MODES)
    def test_mode_and_size_change_only_the_resizes(self, mode, host):
        chosen = select("cpu", mode=mode, size=(5, 7))
        resizes = [workload for workload in chosen if workload.op == "interpolate"]
        assert {(workload.arguments["mode"], workload.arguments["size"]) for workload in resizes} == {(mode, (5, 7))}
        pools = [workload for workload in select("cpu") if workload.op != "interpolate"]
        assert [workload for workload in chosen if workload not in resizes] == pools
        for workload in resizes:
            assert runner.prepare(replace(workload, shape=IMAGES), host).problem.output_shape == (2, 3, 5, 7)


class TestChecks:
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_arrays_have_the_workloads_layout(self, layout, host):
        problem = runner.prepare(replace(DOWN, shape=(1, 3, 8, 8), layout=layout, direction="backward"), host).problem
        memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
        for array in (problem.x, problem.source):
            assert torch.from_dlpack(array).stride() == torch.empty(array.shape, memory_format=memory_format).stride()

    @pytest.mark.parametrize(
        ("dtype", "error"), [("float32", 1e-5), ("float32", np.nan), ("float16", 2e-3), ("uint8", 2)]
    )
    def test_one_wrong_element_in_the_last_image_is_found(self, dtype, error, host):
        case = runner.prepare(replace(SMOOTH, dtype=dtype), host)
        result = case.call.run()
        result[-1, -1, -1, -1] += error
        assert "off by" in case.reference.strict_difference(result)

    def test_a_max_must_be_exact_in_values_and_indices(self, host):
        case = runner.prepare(replace(INDEXED, dtype="float16"), host)
        values, indices = case.call.run()
        assert "off by" in case.reference.strict_difference((np.nextafter(values, np.float16(2)), indices))
        indices[-1, -1, -1, -1] += 1
        assert case.reference.strict_difference((values, indices)) == "other indices"

    def test_a_huge_batch_is_checked_at_both_ends(self, host, monkeypatch):
        monkeypatch.setattr("benchmarks.reference._CHECKED_ELEMENTS", 1)
        case = runner.prepare(replace(AVERAGE, shape=(5, 3, 8, 8)), host)
        found = []
        for image in range(5):
            result = case.call.run()
            result[image] = 0
            found.append(case.reference.strict_difference(result) is not None)
        assert found == [True, False, False, False, True]

    def test_a_wrong_dtype_or_shape_is_found(self, host):
        case = runner.prepare(GLOBAL, host)
        assert "float64" in case.reference.loose_difference(case.call.run().astype(np.float64))
        assert "(2, 3)" in case.reference.loose_difference(case.call.run().reshape(2, 3))

    def test_the_reference_holds_where_torchs_own_call_is_wrong(self, host):
        case = runner.prepare(resize(IMAGES, (9, 1), antialias=True), host)
        assert case.reference.strict_difference(case.call.run()) is None

    def test_only_the_rows_that_an_output_needs_count_as_read(self, host):
        sparse = resize((1, 2, 40, 10), (10, 5))
        assert runner.prepare(sparse, host).reference.moved_bytes == 2 * (20 * 10 + 10 * 5) * 4
        for dense in [resize(sparse.shape, (10, 5), antialias=True), *as_backward(sparse)]:
            assert runner.prepare(dense, host).reference.moved_bytes == 2 * (40 * 10 + 10 * 5) * 4


class TestPeers:
    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize(
        ("peer", "computed"),
        [
            (peers.TORCH, [*EVERY_KIND, *as_backward(*EVERY_KIND), *as_uint8(DOWN, resize(IMAGES, (5, 7), "area"))]),
            (peers.ONNXRUNTIME, [AVERAGE, GLOBAL, ADAPTIVE, DOWN, ALIGNED, NEAREST, *as_uint8(DOWN, SMOOTH_CUBIC)]),
            (peers.ONNXRUNTIME, [MAX, INDEXED]),
            (peers.OPENCV, [GLOBAL, ADAPTIVE, DOWN, UP, NEAREST, *as_uint8(DOWN)]),
            (peers.PILLOW, [replace(SMOOTH, shape=(2, 1, 23, 31)), *as_uint8(UP, SMOOTH, SMOOTH_CUBIC, LANCZOS)]),
            (peers.CYKOOZ, [UP, SMOOTH, SMOOTH_CUBIC, *as_uint8(SMOOTH, SMOOTH_CUBIC, LANCZOS)]),
        ],
        ids=lambda value: getattr(value, "name", ""),
    )
    def test_a_peer_computes_the_same(self, peer, computed, layout, host):
        if reason := peer.why_missing():
            pytest.skip(reason)
        host.peers = [peer]
        for workload in computed:
            case = runner.prepare(replace(workload, layout=layout) if workload.shape[1] > 1 else workload, host)
            assert peer.name in case.peer_calls, (workload.name, case.left_out)
            assert len(case.peer_calls[peer.name]) == len(list(peer.forms(case.problem, 1))), workload.name

    @pytest.mark.parametrize("peer", peers.CPU_PEERS[1:], ids=lambda peer: peer.name)
    def test_a_peer_offers_nothing_that_it_does_not_compute(self, peer, host):
        if reason := peer.why_missing():
            pytest.skip(reason)
        host.peers = [peer]
        for workload in [*EVERY_KIND, *as_backward(DOWN, SMOOTH)]:
            assert runner.prepare(workload, host).left_out == {}, workload.name

    def test_one_that_differs_or_raises_is_left_out_with_the_reason(self, host, monkeypatch):
        def forms(peer, problem, threads):
            if peer.name == "refuses":
                raise NotImplementedError("no such dtype\nand a long story")
            yield Call(lambda: cupool.interpolate(problem.x, **DOWN.arguments))

        monkeypatch.setattr(peers.Peer, "forms", forms)
        host.peers = [peers.Peer("aliases", "", []), peers.Peer("refuses", "", [])]
        result = runner.measure(SMOOTH, host, BRIEFLY)
        assert result.speedups == {}
        text = report.as_text(Run("cpu", {}, ["aliases", "refuses"], {}, [result]))
        assert f"Left out aliases on {SMOOTH.name}: computes something else" in text
        assert text.endswith(f"Left out refuses on {SMOOTH.name}: raised NotImplementedError: no such dtype")

    def test_threads_reach_every_peer(self, monkeypatch):
        given = []
        monkeypatch.setattr(peers.Peer, "forms", lambda peer, problem, threads: given.append(threads) or [])
        device = cpu.Cpu(threads=3)
        with device.active():
            runner.prepare(GLOBAL, device)
            assert torch.get_num_threads() == 3
            assert not native.is_built() or cupool.get_num_threads() == 3
        assert given == [3] * len(device.peers)


class TestFigures:
    def test_calls_take_turns_and_the_median_counts(self):
        order = []
        times = {"steady": iter([2.0] * 7), "disturbed": iter([1.0, 1.0, 1.0, 90.0, 1.0, 70.0, 1.0])}
        timers = [lambda repeats, name=name: order.append(name) or next(times[name]) for name in times]
        assert interleave(timers, seconds=1e-9) == [2.0, 1.0]
        assert all(set(order[start : start + 2]) == set(times) for start in range(4, 14, 2))

    def test_the_fastest_form_of_a_peer_counts(self, host, monkeypatch):
        monkeypatch.setattr(peers.Peer, "forms", lambda peer, problem, threads: [problem.cupool_call()] * 3)
        monkeypatch.setattr(runner, "interleave", lambda timers, seconds: [1.0] * (len(timers) - 3) + [5.0, 3.0, 4.0])
        host.peers = [peers.TORCH]
        assert runner.measure(GLOBAL, host, BRIEFLY).speedups == {"torch": 3.0}

    def test_means_are_geometric_and_against_the_best_peer(self):
        def result(workload, floor, **others):
            timings = {name: Timing(seconds) for name, seconds in {"cupool": 2.0, "floor": floor, **others}.items()}
            return Result(workload, timings, {}, 8 * 10**9, 0, 0)

        results = [
            result(DOWN, 1.8, torch=4.0, opencv=2.0),
            result(ALIGNED, 0.5, torch=64.0, opencv=18.0),
            result(*as_backward(DOWN), 0.5, torch=2.0),
        ]
        assert (results[1].gigabytes_per_second, results[1].times_floor) == (4.0, 4.0)
        forward, backward = family_means(results)
        assert forward == (
            "bilinear down",
            "float32",
            "forward",
            "contiguous",
            2,
            pytest.approx(3.0),
            1.0,
            1,
            None,
            None,
        )
        # The case near the floor counts as the target, so the other's 9 decides.
        assert family_means(results, "avx2")[0][-2:] == (pytest.approx(2.24), True)
        assert family_means([result(DOWN, 1.0, torch=4.0)], "avx2")[0].holds is False
        assert family_means([result(DOWN, 1.8, torch=1.8)], "avx2")[0].holds is False
        assert backward.speedup == pytest.approx(1.0)
        overall = {name: mean.speedup for name, mean in means_over_torch(results).items()}
        assert overall == pytest.approx({"forward": 8.0, "backward": 1.0, "all": 4.0})
        assert "over torch, geometric mean, all: 4.00" in report.as_text(Run("cpu", {}, ["torch"], {}, results))

    @pytest.mark.parametrize("device", ["host", "card"])
    def test_peak_memory_counts_what_is_held_at_once(self, device, request):
        device = request.getfixturevalue(device)
        xp, megabyte = (np if device.name == "cpu" else cuda.cupy), 10**6

        def run():
            xp.empty(2 * megabyte, np.uint8)
            return [xp.empty(megabyte, np.uint8) for _ in range(3)].pop()

        assert device.peak_bytes(Call(run)) == pytest.approx(3 * megabyte, rel=0.01)

    @pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
    def test_freed_memory_stays_in_the_heap(self):
        script = (
            "import ctypes; from benchmarks.allocator import keep_freed_memory\n"
            "sbrk = ctypes.CDLL(None).sbrk; sbrk.restype, sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]\n"
            "assert keep_freed_memory()\n"
            "before = sbrk(0); bytes(200_000_000); print(sbrk(0) - before)"
        )
        assert int(python("-c", script).stdout) > 190_000_000


class TestCommand:
    def test_a_run_prints_progress_a_table_and_json(self, tmp_path, capsys):
        path = tmp_path / "figures.json"
        assert command.main([*SMALL_CASES, "--cpu", "--backend", "numpy", "--threads", "2", "--json", str(path)]) == 0
        printed, document = capsys.readouterr(), json.loads(path.read_text())
        (run,) = document["runs"]
        assert (run["device"], run["backend"], run["threads"]) == ("cpu", "numpy", 2)
        assert document["versions"]["cupool"] == cupool.__version__
        assert document["machine"]["cores"] >= 1
        assert [case["layout"] for case in run["cases"]] == LAYOUTS
        for case in run["cases"]:
            assert f"cpu: {case['name']}: " in printed.err
            assert case["name"] in printed.out
            assert case["moved_bytes"] == 32 * 20 * 513 * 4
            assert {"cupool", "floor", "torch"} <= case["timings"].keys()
        assert run["over_torch"]["all"]["cases"] == len(run["over_best_peer"]) == 2
        assert "Speed over torch, geometric mean" in printed.out

    @pytest.mark.slow
    def test_several_processes_time_every_case_once(self, tmp_path):
        path, left_out = tmp_path / "figures.json", ["--without", "onnxruntime"]
        words = ["global 32x20x512", "contiguous", "--seconds", "0.01", "--jobs", "3", *left_out]
        assert command.main([*words, "--json", str(path)]) == 0
        (run,) = json.loads(path.read_text())["runs"]
        assert [case["dtype"] for case in run["cases"]] == ["float32", "float16"]
        assert all("torch" in case["timings"] and "onnxruntime" not in case["timings"] for case in run["cases"])

    def test_a_run_on_a_gpu_becomes_a_table(self):
        def case(speedup, times_floor, moved_bytes):
            figures = {"speedups": {"torch": speedup}, "times_floor": times_floor, "moved_bytes": moved_bytes}
            return {"family": "max", "dtype": "float32", "direction": "forward", **figures}

        _, row = cuda_table.rows_of({"cases": [case(2, 1.25, 10**8), case(8, 1, 10**8), case(4, 9, 10**6)]})
        assert row == ["max, float32, forward", "3", "4.00 (2.00)", "0.80 to 1.00, short of 0.90"]

    def test_a_run_becomes_a_table_and_a_chart(self, tmp_path):
        path = tmp_path / "figures.json"
        assert command.main([*SMALL_CASES, "--json", str(path)]) == 0
        publish.main([str(path), "--into", str(tmp_path)])
        table, chart = (tmp_path / "cpu-table.rst").read_text(), ElementTree.parse(tmp_path / "cpu-speed.svg")
        assert "python -m benchmarks global" in table and cupool.__version__ in table
        for mean in json.loads(path.read_text())["runs"][0]["over_best_peer"]:
            assert report.figure(mean["speedup"]) in table
            assert report.figure(mean["speedup"]) in chart.getroot().itertext()

    @pytest.mark.parametrize("word", ["20x4001 ", "to 1001 ", "to 17x31x33 "])
    def test_neighbours_of_other_ranks_are_checked_with_their_peers(self, word, host):
        host.peers = [peers.TORCH]
        workloads = cpu_neighbours([word, "channels_last"], backward=True)
        assert workloads
        for workload in workloads:
            assert "torch" in runner.prepare(workload, host).peer_calls

    def test_neighbours_have_names_of_their_own(self):
        names = [workload.name for workload in cpu_neighbours(backward=True)]
        assert len(names) == len(set(names))

    def test_overheads_are_reported_against_their_limits(self, monkeypatch, capsys):
        monkeypatch.setattr(overheads, "_PHOTOS", 2)
        monkeypatch.setattr(overheads, "_PHOTO_SIZES", [(240, 250)])
        monkeypatch.setattr(
            overheads, "_growth", lambda device, seconds: [overheads.Overhead("more", 13, "less", 1, 12)]
        )
        assert command.main(["--overheads", "--seconds", str(BRIEFLY)]) == 0
        printed = capsys.readouterr().out
        assert (printed.count("repeated avg_pool2d"), printed.count("a new size")) == (3, 2)
        assert printed.split()[-3:] == ["13.0", "12.0", "NO"]

    def test_the_default_back_end_is_named_with_its_instruction_set(self):
        setup = cpu.Cpu().describe()
        expected = ("native", native.instruction_set()) if native.is_built() else ("numpy", None)
        assert (setup["backend"], setup["instruction_set"]) == expected

    def test_list_prints_what_would_run(self, capsys):
        assert command.main(["antialias", "--list", "--cuda", "--size", "7", "9", "--mode", "bicubic", "uint8"]) == 0
        names = capsys.readouterr().out.splitlines()
        assert "cuda: antialias bicubic 32x3x1080x1920 to 7x9 uint8 channels_last forward" in names
        assert len(names) == len(set(names)) == 5

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            (["no-such-name"], "no workload's name contains 'no-such-name'"),
            (["backward"], "--backward"),
            (["--threads", "0"], "--threads: '0' is not a whole number"),
            (["--threads", "100000"], "is more than 1024"),
            (["--size", "4"], "expected 2 arguments"),
            (["--size", "4", "1.5"], "--size: '1.5' is not a whole number"),
            (["--mode", "sinc"], "invalid choice"),
            (["--seconds", "nan"], "not a positive number"),
            (["--json", "no/such/directory/figures.json"], "not a file that can be written"),
            (["--cuda", "--backend", "numpy"], "needs --cpu"),
            (["--cuda", "--neighbours"], "goes with none of --cuda"),
            (["--overheads", "uint8"], "has cases of its own"),
        ],
    )
    def test_bad_flags(self, flags, message, capsys):
        with pytest.raises(SystemExit) as stopped:
            command.main(flags)
        assert stopped.value.code == 2
        assert message in capsys.readouterr().err

    def test_a_wrong_result_is_not_timed_and_fails_the_run(self, monkeypatch, capsys):
        monkeypatch.setattr("benchmarks.problem.Call", lambda run: Call(lambda: run() * np.float32(1.001)))
        assert command.main(SMALL_CASES) == 1
        printed = capsys.readouterr().out
        assert "FAILED global 32x20x512 float32 contiguous forward: cupool's result differs" in printed
        assert "GB/s" not in printed

    def test_a_size_beyond_the_memory_fails_before_it_is_allocated(self, capsys):
        assert command.main(["8x256x32x32", "--size", "1000000", "1000000"]) == 1
        assert "GB of memory" in capsys.readouterr().out

    def test_a_missing_peer_is_skipped_and_its_extra_named(self, monkeypatch, capsys):
        monkeypatch.setitem(sys.modules, "cv2", None)
        assert command.main(SMALL_CASES) == 0
        (note,) = [line for line in capsys.readouterr().out.splitlines() if "opencv" in line]
        assert note.startswith("Skipped opencv") and "pip install opencv-python-headless" in note

    def test_without_torch_or_the_extension_nothing_runs(self, monkeypatch, capsys):
        monkeypatch.setattr(native, "is_built", lambda: False)
        assert command.main(["--backend", "native"]) == 1
        assert "C++ extension" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "torch", None)
        assert command.main([]) == 1
        assert "pip install " in capsys.readouterr().err


class TestCuda:
    def test_the_simulated_gpu_is_refused(self, monkeypatch, capsys):
        if not simulated_gpu.is_active():
            monkeypatch.setattr("benchmarks.devices.gpu.gpu_name", lambda: "Simulated GPU")
        assert command.main(["--cpu", "--cuda"]) == 1
        printed = capsys.readouterr()
        assert "refuses to time the simulated GPU" in printed.err
        assert printed.out == ""

    def test_no_gpu_is_said_plainly(self):
        finished = python("-m", "benchmarks", "--cuda", CUDA_VISIBLE_DEVICES="")
        assert finished.returncode == 1
        assert "needs an NVIDIA GPU" in finished.stderr
        assert "Traceback" not in finished.stderr

    @pytest.mark.parametrize("workload", [AVERAGE, GLOBAL, ADAPTIVE, DOWN, ALIGNED], ids=lambda each: each.family)
    def test_cupy_computes_the_same(self, workload, card):
        card.peers = [peers.CUPY]
        case = runner.prepare(replace(workload, layout="channels_last"), card)
        assert "cupy" in case.peer_calls, case.left_out

    def test_small_workloads_are_replayed_where_a_call_can_be_captured(self, card):
        assert card.method(Call(print), 199_000_000) == "graph"
        assert card.method(Call(print), 201_000_000) == "events"
        assert card.method(Call(print, captured_by=None), 49_000_000) == "events"

    def test_a_graph_is_replayed_only_as_often_as_the_repeats_ask(self, card):
        replays = []
        card._event_timer(lambda: replays.append(1), calls_in_run=20)(repeats=100)
        assert len(replays) == 1 + 5  # the first is not timed

    def test_a_case_timed_by_events_is_reported_with_its_launch_cost(self, card, monkeypatch):
        monkeypatch.setattr(cuda, "_GRAPH_BELOW_BYTES", 0)  # the simulated GPU has no graphs
        monkeypatch.setattr(cuda, "_CALLS_IN_QUEUE", 1)
        result = runner.measure(replace(GLOBAL, layout="channels_last"), card, BRIEFLY)
        assert {name: timing.method for name, timing in result.timings.items()} == {
            "cupool": "events",
            "floor": "events",
        }
        assert result.extra_bytes <= result.workspace_bytes
        run = Run("cuda", card.describe(), [], card.skipped_peers, [result])
        assert "launch us" in report.as_text(run)
        assert (
            json.loads(json.dumps(report.as_json(run)))["cases"][0]["timings"]["cupool"]["launch_seconds"] is not None
        )
