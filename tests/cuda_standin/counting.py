"""The stand-in on its own, for timing the host: no kernel runs, and CUDA's calls are only counted."""

import ctypes
import mmap
import subprocess
from typing import NamedTuple

from . import library

# x86-64 for "jump to the address in the next eight bytes".
_JUMP = bytes([0xFF, 0x25, 0, 0, 0, 0])


class Counts(NamedTuple):
    launches: int
    mallocs: int
    copies: int
    waits: int


def counts() -> Counts:
    """Return how many calls of each kind the process has made."""
    count = library().standin_count
    count.restype = ctypes.c_uint64
    return Counts(*map(count, range(len(Counts._fields))))


def install() -> None:
    """Send CuPy's calls to the stand-in too.

    CuPy has CUDA's runtime linked in, where LD_PRELOAD cannot replace it. So each of those functions is overwritten
    with a jump, which costs less than any redirection in Python would.
    """
    from cupy_backends.cuda.api import runtime

    symbols = subprocess.run(["nm", "--defined-only", runtime.__file__], capture_output=True, text=True, check=True)
    offsets = {line.split()[2]: int(line.split()[0], 16) for line in symbols.stdout.splitlines()}
    loaded_at = _address(ctypes.CDLL(runtime.__file__), "PyInit_runtime") - offsets["PyInit_runtime"]
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(library(), name):
            _overwrite(loaded_at + offset, _JUMP + _address(library(), name).to_bytes(8, "little"))


def _address(loaded: ctypes.CDLL, function: str) -> int:
    return ctypes.cast(loaded[function], ctypes.c_void_p).value or 0


def _overwrite(address: int, code: bytes) -> None:
    page = address - address % mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None, use_errno=True).mprotect(ctypes.c_void_p(page), address + len(code) - page, access):
        raise OSError(ctypes.get_errno(), "CuPy's code cannot be made writable")
    ctypes.memmove(address, code, len(code))
