"""Put the C allocator in one state for every library."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_NEVER_TRIM = -1


def keep_freed_memory() -> bool:
    """Do what ``MALLOC_MMAP_MAX_=0`` and a huge ``MALLOC_TRIM_THRESHOLD_`` do, and say whether that was possible.

    Otherwise a large output is mapped afresh or not as the heap's history decides, and its page faults can take many
    times as long as the op.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, _NEVER_TRIM))
