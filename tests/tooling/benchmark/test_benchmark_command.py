"""The benchmark's commands and flags."""

import json
import shutil
import sys

import numpy as np
import pytest

import cupool
from benchmarks import command, overheads
from benchmarks.checkout import ROOT
from benchmarks.devices import cpu
from benchmarks.networks.steps import time_network
from benchmarks.problem import Call
from cupool._backends import native

from small_workloads import BRIEFLY, LAYOUTS, SMALL_CASES


def test_a_run_prints_progress_a_table_and_json(tmp_path, capsys):
    path = tmp_path / "figures.json"
    assert command.main([*SMALL_CASES, "--cpu", "--backend", "numpy", "--threads", "2", "--json", str(path)]) == 0
    printed, document = capsys.readouterr(), json.loads(path.read_text())
    (run,) = document["runs"]
    assert (run["device"], run["setup"]["backend"], run["setup"]["threads"]) == ("cpu", "numpy", 2)
    assert document["versions"]["cupool"] == cupool.__version__
    assert document["machine"]["cores"] >= 1
    assert [case["workload"]["layout"] for case in run["results"]] == LAYOUTS
    for case in run["results"]:
        assert f"cpu: {case['name']}: " in printed.err
        assert case["name"] in printed.out
        assert case["moved_bytes"] == 32 * 20 * 513 * 4
        assert {"cupool", "roofline", "torch"} <= case["timings"].keys()
    assert "Speed over torch, forward" in printed.out


def test_the_default_back_end_is_named_with_its_instruction_set():
    setup = cpu.Cpu().describe()
    expected = ("native", native.instruction_set()) if native.is_built() else ("numpy", None)
    assert (setup["backend"], setup["instruction_set"]) == expected


def test_list_prints_what_would_run(capsys):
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
        (["--threads", "100000"], "from 1 to 1024"),
        (["--size", "4"], "expected 2 arguments"),
        (["--size", "4", "1.5"], "--size: '1.5' is not a whole number"),
        (["--mode", "sinc"], "invalid choice"),
        (["--seconds", "nan"], "not a positive number"),
        (["--json", "no/such/directory/figures.json"], "not a file that can be written"),
        (["--cuda", "--backend", "numpy"], "needs --cpu"),
        (["compare", "no/such/directory"], "is not a checkout"),
        (["survey", "--megabytes", "0.1"], "must be at least 0.2"),
        (["networks", "lenet"], "lenet is not one of u-net"),
        (["publish", "README.rst"], "README.rst: "),
    ],
)
def test_bad_flags(flags, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        command.main(flags)
    assert stopped.value.code == 2
    assert message in capsys.readouterr().err


def test_a_wrong_result_is_not_timed_and_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.problem.Call", lambda run, **_: Call(lambda: run() * np.float32(1.001)))
    assert command.main(SMALL_CASES) == 1
    printed = capsys.readouterr().out
    assert "FAILED global 32x20x512 float32 contiguous forward: WrongResult: cupool's result differs" in printed
    assert "GB/s" not in printed


def test_a_size_beyond_the_memory_fails_before_it_is_allocated(capsys):
    assert command.main(["8x256x32x32", "--size", "1000000", "1000000"]) == 1
    assert "GB of memory" in capsys.readouterr().out


def test_a_missing_peer_is_skipped_and_its_extra_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert command.main(SMALL_CASES) == 0
    (note,) = [line for line in capsys.readouterr().out.splitlines() if "opencv" in line]
    assert note.startswith("Skipped opencv") and "pip install opencv-python-headless" in note


def test_without_torch_or_the_extension_nothing_runs(monkeypatch, capsys):
    monkeypatch.setattr(native, "is_built", lambda: False)
    assert command.main(["--backend", "native"]) == 1
    assert "C++ extension" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "torch", None)
    assert command.main([]) == 1
    assert "pip install " in capsys.readouterr().err


def test_overheads_cover_every_way_to_call(monkeypatch, capsys):
    monkeypatch.setattr(overheads, "_PHOTOS", 2)
    monkeypatch.setattr(overheads, "_PHOTO_SIZES", [(240, 250)])
    monkeypatch.setattr(overheads, "growth", lambda device, seconds: [overheads.Comparison("more", 13, "less", 1)])
    assert command.main(["overheads", "--seconds", str(BRIEFLY)]) == 0
    printed = capsys.readouterr().out
    for way in (
        "plain call",
        "plan",
        "out=",
        "keyword input",
        "NumPy integer",
        "tensor",
        "tensor with grad",
        "inside convert",
    ):
        assert f"\n{way}  " in printed
    assert printed.count("a new size") == 2 and printed.split()[-1] == "13.0"


def test_a_network_is_timed_in_both_kinds_of_work(host):
    names = [each.name for each in time_network("u-net", host, BRIEFLY, (1, 3, 8, 8))]
    assert names == ["converted u-net 1x3x8x8, forward", "converted u-net 1x3x8x8, training step"]


def test_another_checkout_is_the_one_that_computes(tmp_path, capsys):
    assert command.main(["compare", str(ROOT), *SMALL_CASES]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]] == ["global"] * 2 + ["all"]
    shutil.copytree(ROOT / "cupool", tmp_path / "cupool")
    with open(tmp_path / "cupool" / "__init__.py", "a") as file:
        file.write("global_avg_pool = global_max_pool\n")
    assert command.main(["compare", str(tmp_path), *SMALL_CASES]) == 1
    assert capsys.readouterr().out.count("give different results") == 2
    assert sys.modules["cupool"] is cupool
