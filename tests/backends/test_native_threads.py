"""The native back end's threads, and what it reads from the environment at import."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cupool
from cupool._backends import native
from cupool._base import limits

from threads import using_threads

needs_extension = pytest.mark.skipif(
    not native.is_built() and not os.environ.get("CI"), reason="the C++ extension is not built"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's view of a process")


def run_python(script, **variables):
    """The words that a new interpreter prints, and its warnings."""
    environment = {name: value for name, value in os.environ.items() if name not in ("OMP_NUM_THREADS", "CUPOOL_ISA")}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=Path(cupool.__file__).parents[1],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


def test_thread_count_is_kept():
    with using_threads(np.int64(3)):
        assert cupool.get_num_threads() == 3
        assert type(cupool.get_num_threads()) is int


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-1, ValueError), (2**40, ValueError), (2.0, TypeError), ("2", TypeError), (True, TypeError)],
)
@using_threads(2)
def test_bad_thread_count(n, error):
    with pytest.raises(error, match=f"set_num_threads: n {n!r} "):
        cupool.set_num_threads(n)
    assert cupool.get_num_threads() == 2


@needs_linux
@pytest.mark.parametrize(
    ("variable", "expected"), [("", 6), ("4", 4), ("2,3", 2), ("64", 6), ("0", 6), ("-1", 6), ("many", 6)]
)
def test_default_follows_affinity_and_omp_num_threads(monkeypatch, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)))
    monkeypatch.setattr(limits, "_OWN_CGROUPS", Path(os.devnull))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert native._default_num_threads() == expected


@needs_linux
@pytest.mark.parametrize(
    ("groups", "files", "cpus", "memory"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "1048576"}, 3, 2**20),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 6, None),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000", "a/memory.max": "4096"}, 1, 4096),
        (
            "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n1:name=systemd:/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "99"},
            2,
            99,
        ),
        (
            "4:memory:/\n2:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000", "memory/memory.limit_in_bytes": 2**63 - 1},
            6,
            None,
        ),
    ],
)
def test_defaults_follow_the_cgroups(monkeypatch, tmp_path, groups, files, cpus, memory):
    for name, text in {**files, "own": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert native._default_num_threads() == cpus
    assert limits._usable_memory.__wrapped__() == (memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def test_works_without_the_extension():
    script = """
        import sys
        sys.modules["cupool._backends.native._extension"] = None
        import cupool
        from cupool._backends import native
        print(native.is_built(), native.instruction_set(), cupool.get_num_threads())
        cupool.set_num_threads(5)
        print(cupool.get_num_threads())
    """
    assert run_python(script, OMP_NUM_THREADS="1") == (["False", "none", "1", "5"], "")


@needs_extension
def test_instruction_set_can_be_overridden():
    script = "from cupool._backends import native; print(native.instruction_set())"
    assert run_python(script, CUPOOL_ISA="portable") == (["portable"], "")
    printed, warnings = run_python(script, CUPOOL_ISA="mmx")
    assert printed == native._extension.instruction_sets()[-1:]
    assert "CUPOOL_ISA 'mmx'" in warnings


@needs_extension
@needs_linux
@pytest.mark.parametrize(
    "call", ["avg_pool2d(x, 3, 2)", "global_avg_pool(x)", "interpolate(x, scale_factor=1.5, mode='nearest')"]
)
def test_one_large_plane_gets_workers_that_stay_and_a_small_one_none(call):
    script = f"""
        import os, numpy as np, cupool
        cupool.set_num_threads(3)
        before = len(os.listdir("/proc/self/task"))
        for side in (30, 1000, 1000):
            x = np.ones((1, 1, side, side), np.float32)
            cupool.{call}
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(script)[0] == ["0", "2", "2"]


@needs_extension
@needs_linux
def test_a_child_forked_during_a_call_gets_its_own_workers():
    script = """
        import os, signal, threading, numpy as np, cupool
        cupool.set_num_threads(3)
        x = np.random.default_rng(0).random((1, 4, 500, 500), np.float32)
        plan = cupool.plan(cupool.avg_pool2d, x, 3, 2)
        expected = plan(x)

        def keep_busy():
            while True:
                plan(x)

        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(len(os.listdir("/proc/self/task")) if np.array_equal(plan(x), expected) else 0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script)[0] == ["3"] * 10


@needs_extension
@needs_linux
def test_a_child_may_import_cupool_after_its_parent_used_the_threads_of_torch():
    script = """
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.ones(8, 8, 256, 256).exp().log()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import cupool
            os._exit(int(cupool.avg_pool2d(x, 2).numpy().mean().round()) + 6)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script)[0] == ["7"]


@needs_extension
@using_threads(3)
def test_python_threads_share_one_step():
    images = np.random.default_rng(0).random((6, 1, 3, 300, 400), np.float32)
    with cupool.cpu_backend("native"):
        plan = cupool.plan(cupool.interpolate, images[0], (130, 170), mode="bicubic", antialias=True)
    expected = [plan(image) for image in images]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(plan, [*images] * 20))
    assert all(map(np.array_equal, results, expected * 20))
