"""The packages and the C++ extension. Everything else is in setup.cfg."""

from __future__ import annotations

import os
import shlex
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("cupool/_backends/native")

# Without contraction a sum has the same bits wherever the compiler has placed its code. Without errno, square
# roots become vector instructions.
FLAGS = ["-std=c++17", "-O2", "-g0", "-ftree-vectorize", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
# Only these files may use more than every x86-64 processor has.
X86_FLAGS = {
    "avx2.cpp": ["-mavx2", "-mfma", "-mf16c"],
    "avx512.cpp": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
}


def flags_for(source: str, platform: str = sysconfig.get_platform()) -> list[str]:
    extra = X86_FLAGS.get(Path(source).name, [])
    if platform.startswith("macosx"):  # one command may compile for both processors, or for the other one
        extra = [part for flag in extra for part in ("-Xarch_x86_64", flag)]
    elif not platform.endswith("x86_64"):
        extra = []
    # The user's flags come last, so that they can overrule ours.
    users = shlex.split(os.environ.get("CFLAGS", "")) + shlex.split(os.environ.get("CXXFLAGS", ""))
    return [*FLAGS, *extra, *users]


class BuildInParallel(build_ext):
    """Compiles the files side by side, each with its own flags."""

    def build_extension(self, ext: Extension) -> None:
        # Without a compiler that can build this much, the NumPy back end serves. Any later failure is fatal, since pip
        # shows nothing of a build that succeeds.
        probe = Path(self.build_temp, "probe.cpp")
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.write_text("#include <Python.h>\n#include <pthread.h>\n#include <optional>\nstd::optional<int> probe;\n")
        self.compiler.compile([str(probe)], output_dir=self.build_temp, extra_postargs=FLAGS)
        ext.optional = False

        compile_files = self.compiler.compile

        def compile_each(sources: list[str], **options: Any) -> list[str]:
            def compile_one(source: str) -> list[str]:
                return compile_files([source], **{**options, "extra_postargs": flags_for(source)})

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                slowest_first = sorted(sources, key=lambda source: Path(source).parent.name != "kernels")
                return sorted(path for paths in pool.map(compile_one, slowest_first) for path in paths)

        self.compiler.compile = compile_each
        super().build_extension(ext)


extension = Extension(
    "cupool._backends.native._extension",
    sources=sorted(path.as_posix() for path in NATIVE.rglob("*.cpp")),
    depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
    extra_link_args=["-pthread"],
    libraries=["dl"],
    include_dirs=[NATIVE.as_posix()],
    language="c++",
    optional=True,
)

if __name__ == "__main__":
    setup(
        packages=[*find_packages(include=["cupool*"]), "cupool.kernels_cu"],
        ext_modules=[extension],
        cmdclass={"build_ext": BuildInParallel},
    )
