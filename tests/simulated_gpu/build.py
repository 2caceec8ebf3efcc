"""Build the C++ interpreter once for each version of its source, compiler and processor."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).with_name("native")
FLAGS = (
    "-std=c++20",
    "-O2",
    "-ftree-vectorize",
    "-march=native",
    "-mtune=generic",  # a compiler that does not know the processor may tune for one with narrow vectors
    "-fPIC",
    "-fvisibility=hidden",
    "-fwrapv",  # PTX integers wrap around
    "-ffp-contract=off",  # only the PTX decides what is fused
    "-fno-math-errno",  # this and the next let loops over lanes become vector code
    "-fno-trapping-math",
)


def cache_directory() -> Path:
    """Return the directory for the interpreter and for the PTX that CuPy compiles."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = Path(os.environ.get("SIMULATED_GPU_CACHE") or user_cache / "cupool-simulated-gpu")
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def build_library() -> Path:
    """Return the path of the interpreter's shared library, compiling it if need be."""
    # The predefined macros name the compiler's version and the instruction sets that -march=native turned on.
    macros = sorted(_run_compiler("-dM", "-E", "-x", "c++", os.devnull).splitlines())
    digest = hashlib.sha256(repr((FLAGS, macros)).encode())
    for source in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(source.read_bytes())
    library = cache_directory() / f"interpreter-{digest.hexdigest()[:16]}.so"
    with open(cache_directory() / "build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test workers wait for the first one's build
        if not library.exists():
            _compile(library)
    return library


def build_small_library(source: str | Path, *flags: str, soname: str) -> Path:
    """Return the path of a library of one source file, which is named from this folder."""
    path = Path(__file__).parent / source
    flags = ("-shared", f"-Wl,-soname,{soname}", *flags)
    digest = hashlib.sha256(repr((FLAGS, flags)).encode() + path.read_bytes())
    library = cache_directory() / f"{path.stem}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as directory:
            linked = Path(directory, library.name)
            _run_compiler(*flags, str(path), "-o", str(linked))
            linked.replace(library)
    return library


def _compile(library: Path) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as directory:

        def compile_one(source: Path) -> str:
            output = f"{directory}/{source.stem}.o"
            _run_compiler("-c", str(source), "-o", output)
            return output

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, sorted(SOURCES.glob("*.cpp"))))
        linked = Path(directory, library.name)
        _run_compiler("-shared", *objects, "-o", str(linked))
        linked.replace(library)


def _run_compiler(*arguments: str) -> str:
    command = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS, *arguments]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise RuntimeError(f"the simulated GPU needs a C++20 compiler, and {command[0]!r} was not found") from None
    if result.returncode:
        raise RuntimeError(f"building the simulated GPU failed: {shlex.join(command)}\n{result.stderr}")
    return result.stdout
