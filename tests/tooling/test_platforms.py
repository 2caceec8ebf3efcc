"""What can be checked on Linux of the platforms that no test runs on."""

import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import processes

ROOT = Path(__file__).parents[2]
# libc++ leaves these to whoever builds it.
LIBCXX = ["ABI_VERSION=1", "ABI_NAMESPACE=__1", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "PSTL_BACKEND_SERIAL"]
LIBCXX += ["ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE", "HAS_THREADS", "HAS_MONOTONIC_CLOCK"]
LIBCXX += ["HAS_LOCALIZATION", "HAS_WIDE_CHARACTERS"]


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "oldest"), [("x86_64", "10.9"), ("arm64", "11.0")])
def test_the_extension_compiles_for_python_orgs_macos_targets(arch, oldest, monkeypatch):
    """With the Clang, and the macOS and libc++ headers, that come with Zig."""
    zig = Path(pytest.importorskip("ziglang").__file__).parent
    monkeypatch.chdir(ROOT)
    setup = runpy.run_path("setup.py")
    folders = ["libcxx/include", "libcxxabi/include", "include", "libc/include/any-darwin-any"]
    command = [zig / "zig", "clang", f"--target={arch}-apple-macos{oldest}", "-arch", arch, "-nostdinc", "-nostdinc++"]
    command += [f"-isystem{zig / 'lib' / folder}" for folder in folders] + [f"-D_LIBCPP_{name}" for name in LIBCXX]
    command += [f"-I{folder}" for folder in (*setup["extension"].include_dirs, sysconfig.get_path("include"))]
    for source in setup["extension"].sources:
        flags = setup["flags_for"](source, "macosx-10.9-universal2")
        done = subprocess.run([*command, *flags, "-O0", "-c", source, "-o", os.devnull], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("variables", "is_fatal"), [({"CC": "false", "CXX": "false"}, False), ({}, True)])
def test_only_a_missing_compiler_lets_the_build_pass_without_the_extension(tmp_path, variables, is_fatal):
    (tmp_path / "setup.py").write_text((ROOT / "setup.py").read_text())
    (tmp_path / "cupool/_backends/native").mkdir(parents=True)
    (tmp_path / "cupool/_backends/native/module.cpp").write_text("#error this platform is not supported\n")
    command = [sys.executable, "setup.py", "build_ext"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode != 0, "is not supported" in done.stderr) == (is_fatal, is_fatal), done.stderr


def test_the_python_paths_need_nothing_that_windows_lacks():
    """The NumPy back end, and the import of the CUDA one, without the modules and functions that only Unix has."""
    done = processes.run(
        "import os, importlib, cupy\n"
        "for name in [name for name in sys.modules if name.partition('.')[0] == 'cupool']: del sys.modules[name]\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'resource', 'cupool._backends.native._extension']))\n"
        "for name in 'fork register_at_fork sched_getaffinity sysconf uname getuid'.split(): delattr(os, name)\n"
        "import cupool, cupool._backends.cuda\n"
        "print(cupool.resize(np.ones((4, 4)), (1, 2)), cupool.preprocess([np.ones((4, 4, 3), 'u1')], size=2).shape)"
    )
    assert done.stdout == "[[1. 1.]] (1, 3, 2, 2)\n", done.stderr
