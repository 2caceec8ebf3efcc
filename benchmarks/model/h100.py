"""The card that the model stands for."""

from __future__ import annotations

MULTIPROCESSORS = 132
CYCLES_PER_SECOND = 1.755e9
BYTES_PER_SECOND = 3.0e12
SECTOR_BYTES = 32
ISSUE_SLOTS_PER_SECOND = 4 * MULTIPROCESSORS * CYCLES_PER_SECOND
REQUESTS_PER_SECOND = MULTIPROCESSORS * CYCLES_PER_SECOND

# Of one multiprocessor.
_MOST_WARPS = 64
_MOST_BLOCKS = 32
_SCHEDULERS = 4
_REGISTERS_PER_SCHEDULER = 16384
_SHARED_BYTES = 228 * 1024
# Registers go to a warp, and shared memory to a block, in multiples of these.
_REGISTER_UNIT = 256
_SHARED_UNIT = 128
_SHARED_RESERVED_PER_BLOCK = 1024


def resident_warps(threads: int, registers: int, shared_bytes: int) -> int:
    """How many warps of a kernel fit on a multiprocessor at once."""
    warps = -(-threads // 32)
    by_registers = _REGISTERS_PER_SCHEDULER // _rounded_up(32 * registers, _REGISTER_UNIT) * _SCHEDULERS
    by_shared_memory = _SHARED_BYTES // _rounded_up(shared_bytes + _SHARED_RESERVED_PER_BLOCK, _SHARED_UNIT)
    return warps * min(min(_MOST_WARPS, by_registers) // warps, by_shared_memory, _MOST_BLOCKS)


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit
