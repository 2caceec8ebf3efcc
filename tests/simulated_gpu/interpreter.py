"""The C++ interpreter's functions, and the structures of native/machine.h as Python sees them."""

import ctypes
import enum
import functools
import struct
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any

from .build import build_library

WARP_SIZE = 32


class Flow(enum.IntEnum):
    NEXT = 0
    ROUNDED = 1
    JUMP = 2
    JUMP_IF = 3
    JUMP_UNLESS = 4
    COLLECTIVE = 5
    BARRIER = 6
    EXIT = 7


class Space(enum.IntEnum):
    GENERIC = 0
    GLOBAL = 1
    CONST = 2
    SHARED = 3
    LOCAL = 4
    PARAM = 5

    @property
    def window(self) -> int:
        """What makes an address in this space a generic one."""
        return self << 38 if self >= Space.SHARED else 0


class Rounding(enum.IntEnum):
    RN = 0
    RZ = 1
    RM = 2
    RP = 3


MAX_OPERANDS = 6
# Handler, offset, operands, line, weight, flow, space, rounding, flush and slots.
INSTRUCTION = struct.Struct(f"Qq{MAX_OPERANDS}iiiBBB?i")


class Kernel(ctypes.Structure):
    _fields_ = (
        ("code", c_char_p),
        ("constants", POINTER(c_uint64)),
        ("shared_arrays", POINTER(c_uint32)),
        ("shared_array_count", c_uint32),
        ("shared_grain", c_uint32),
        ("register_count", c_uint32),
        ("local_bytes", c_uint32),
        ("parameter_bytes", c_uint32),
        ("has_barrier", c_uint32),
    )


class Traffic(ctypes.Structure):
    _fields_ = (("loads", c_uint64 * 5), ("stores", c_uint64 * 5))


class Counters(ctypes.Structure):
    _fields_ = (
        ("global_", Traffic),
        ("shared", Traffic),
        ("local", Traffic),
        ("instructions", c_uint64),
        ("shuffles", c_uint64),
        ("barriers", c_uint64),
        ("costs", c_uint64 * 4),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("parameters", c_char_p),
        ("chosen_blocks", POINTER(c_uint64)),
        ("block_count", c_uint64),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("dynamic_shared_bytes", c_uint32),
        ("device", c_int32),
        ("counts_costs", c_uint32),
        ("counters", Counters),
    )


class Fault(ctypes.Structure):
    _fields_ = (
        ("kind", c_char * 32),
        ("detail", c_char * 256),
        ("block", c_uint32 * 3),
        ("thread", c_uint32 * 3),
        ("line", c_int32),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "find_handler": (c_uint64, c_char_p, c_int32),
    "run_kernel": (c_bool, POINTER(Kernel), POINTER(Launch), POINTER(Fault)),
    "allocate_array": (c_uint64, c_uint64, c_int32),
    "free_array": (None, c_uint64),
    "device_of": (c_int32, c_uint64),
    "copy_bytes": (c_bool, c_uint64, c_uint64, c_uint64, POINTER(Fault)),
    "set_bytes": (c_bool, c_uint64, c_int32, c_uint64, POINTER(Fault)),
    "create_entry_point": (c_void_p, ctypes.py_object, c_char, c_char_p),
}


@functools.cache
def library() -> ctypes.PyDLL:
    # PyDLL keeps the GIL during a call, which is the only lock that the interpreter's state has.
    loaded = ctypes.PyDLL(str(build_library()))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


@functools.cache
def find_handler(name: str, operand_count: int) -> int:
    handler: int = library().find_handler(name.encode(), operand_count)
    if not handler:
        raise NotImplementedError(f"no handler {name!r} with {operand_count} operands")
    return handler
