"""Put Python functions in the place of CuPy's bindings to CUDA.

CuPy's Cython modules call each other through C pointers, which each one copies from the other's ``__pyx_capi__`` when
it is imported. So this works only before ``import cupy``.
"""

import ctypes
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import interpreter

# C types, as the letters of native/entry_points.cpp.
_LETTERS = {"int": "i", "unsigned int": "I", "intptr_t": "L", "size_t": "L", "uintmax_t": "L", "float": "f"}
# These work without a GPU.
_KEPT = ("check_status", "get_build_version", "runtimeGetVersion", "_getCUDAMajorVersion")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_set_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def redirect(module: ModuleType, replacement: object) -> None:
    """Send each of the module's functions to the method of that name, or to one that raises if there is none."""
    for name, capsule in module.__pyx_capi__.items():
        signature = re.fullmatch(r"(.*?) ?\((.*)\)", ctypes.string_at(_capsule_name(capsule)).decode())
        if not signature or name in _KEPT:  # a variable has no signature
            continue
        result = "O" if signature[1].endswith("*") else _LETTERS.get(signature[1])
        if not result:  # only the helpers for textures, which return structures
            continue
        if hasattr(replacement, name):
            function, arguments = getattr(replacement, name), _argument_letters(signature[2])
        else:
            function, arguments = _unimplemented(f"{module.__name__}.{name}"), ""
        entry = function
        if name == "streamBeginCapture":
            entry, arguments = _with_optional_int(function), f"{arguments}iL"
        pointer = interpreter.library().create_entry_point(entry, result.encode(), arguments.encode())
        _set_capsule_pointer(capsule, pointer)
        if hasattr(module, name):
            setattr(module, name, function)


def _argument_letters(arguments: str) -> str:
    # Cython's own flag, and the optional arguments after it, are seldom of use here.
    types = arguments.partition("int __pyx_skip_dispatch")[0].split(", ")
    return "".join("O" if type.endswith("*") else _LETTERS[type] for type in types if type not in ("", "void"))


def _with_optional_int(function: Callable[..., Any]) -> Callable[..., Any]:
    """After its own flag, Cython passes optional arguments as null or as a struct: their number, then their values."""

    def entry(first: int, flag: int, optional: int) -> Any:
        return function(first, (ctypes.c_int * 2).from_address(optional)[1]) if optional else function(first)

    return entry


def _unimplemented(name: str) -> Callable[..., Any]:
    def refuse(*arguments: object, **keywords: object) -> None:
        raise NotImplementedError(f"the simulated GPU does not implement {name}")

    return refuse
