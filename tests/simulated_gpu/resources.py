"""The registers and local memory of a kernel's machine code, which the simulated GPU cannot see."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from cupy_backends.cuda.libs import nvrtc


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int
    local_bytes: int


@cache
def resources(code: str, expression: str) -> Resources:
    """Compile for sm_90 with CuPy's options, and read the assembler's report."""
    program = nvrtc.createProgram(code, "kernel.cu", (), ())
    try:
        nvrtc.addNameExpression(program, expression)
        options = ["-arch=sm_90", "-std=c++17", "-ftz=true", "--ptxas-options=-v"]
        nvrtc.compileProgram(program, options)
        log = nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
    return Resources(*(max(map(int, re.findall(pattern, log))) for pattern in patterns))
