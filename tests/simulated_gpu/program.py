"""A kernel under construction: its steps, registers and constants, and the places of its variables."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from . import hardware, interpreter, ptx
from .interpreter import Flow, Rounding, Space

# These match native/shared_memory.h.
_SHARED_ARRAY_BITS = 20
_SHARED_ARRAY_START = 1 << 18

_CACHE_LINE = 64


class Symbol(NamedTuple):
    space: Space
    address: int


class Address(NamedTuple):
    space: Space
    base: int  # an operand
    offset: int


@dataclass(eq=False)
class Target:
    """A place in the code that a jump can name before it is reached."""

    index: int = -1


@dataclass(slots=True)
class Step:
    """One instruction of the interpreter. A PTX instruction becomes one or a few."""

    handler: int
    operands: tuple[int, ...]
    line: int
    weight: int
    flow: Flow
    target: Target | None = None
    offset: int = 0
    space: Space = Space.GENERIC
    rounding: Rounding = Rounding.RN
    flush: bool = False
    slots: int = 0

    def encode(self) -> bytes:
        operands = self.operands + (0,) * (interpreter.MAX_OPERANDS - len(self.operands))
        offset = self.target.index if self.target else self.offset
        modes = self.flow, self.space, self.rounding, self.flush
        return interpreter.INSTRUCTION.pack(self.handler, offset, *operands, self.line, self.weight, *modes, self.slots)


@dataclass
class Scope:
    names: dict[str, int | Symbol] = field(default_factory=dict)
    numbered_registers: set[str] = field(default_factory=set)  # the stems of declarations like %r<12>
    labels: dict[str, Target] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _constant_rows(values: list[int]) -> ctypes.Array[ctypes.c_uint64]:
    """Repeat each value for every lane, in memory that is aligned for vector loads."""
    rows = b"".join(struct.pack("Q", value) * interpreter.WARP_SIZE for value in values)
    memory = ctypes.create_string_buffer(len(rows) + _CACHE_LINE)
    aligned = (ctypes.c_uint64 * (len(rows) // 8)).from_buffer(memory, -ctypes.addressof(memory) % _CACHE_LINE)
    ctypes.memmove(aligned, rows, len(rows))
    return aligned


class Program:
    """An operand is a register's number, or the complement of a constant's."""

    def __init__(self, module: ptx.Module, device_address: Callable[[ptx.Variable], int]) -> None:
        self.module = module
        self.scopes: list[Scope] = []
        self.parameter_bytes = self.local_bytes = self.static_shared_bytes = 0
        self._device_address = device_address
        self._steps: list[Step] = []
        self._constants: dict[int, int] = {}
        self._module_symbols: dict[str, Symbol] = {}
        self._shared_arrays = [(hardware.SHARED_BYTES,) * 2]  # first the dynamic one, which lies above the others
        self._narrowest = dict.fromkeys(Space, 16)
        self._register_count = 0
        self._temporaries: list[int] = []
        self._temporaries_in_use = self._line = self._weight = self._slots = 0
        self.carry = self.new_register()

    def start_statement(self, line: int, slots: int) -> None:
        self._line, self._weight, self._slots, self._temporaries_in_use = line, 1, slots, 0

    def emit(
        self,
        name: str,
        *operands: int,
        flow: Flow = Flow.NEXT,
        rounding: Rounding = Rounding.RN,
        flush: bool = False,
        offset: int = 0,
        space: Space = Space.GENERIC,
    ) -> None:
        handler = interpreter.find_handler(name, len(operands))
        flow = Flow.ROUNDED if rounding else flow
        self._append(Step(handler, operands, self._line, self._weight, flow, None, offset, space, rounding, flush))

    def compute(self, name: str, *sources: int, rounding: Rounding = Rounding.RN, flush: bool = False) -> int:
        """Emit a step into a temporary, and return that."""
        result = self.temporary()
        self.emit(name, result, *sources, rounding=rounding, flush=flush)
        return result

    def assign(self, destination: int, value: int) -> None:
        """Copy a value, at no cost if it is the temporary that the last step computed."""
        last = self._steps[-1] if self._weight == 0 else None
        if last and last.flow <= Flow.ROUNDED and last.operands[:1] == (value,) and value in self._temporaries:
            last.operands = (destination, *last.operands[1:])
        else:
            self.emit("mov", destination, value)

    def emit_access(self, name: str, address: Address, width: int, *operands: int) -> None:
        self._narrowest[address.space] = min(self._narrowest[address.space], width)
        self.emit(name, address.base, *operands, offset=address.offset, space=address.space)

    def emit_flow(self, flow: Flow, *operands: int, target: Target | None = None) -> None:
        self._append(Step(0, operands, self._line, self._weight, flow, target))

    def place(self, target: Target) -> None:
        target.index = len(self._steps)

    def _append(self, step: Step) -> None:
        step.slots = self._slots * step.weight
        self._steps.append(step)
        self._weight = 0

    def new_register(self) -> int:
        self._register_count += 1
        return self._register_count - 1

    def temporary(self) -> int:
        """Return a register that lasts until the end of the statement."""
        if self._temporaries_in_use == len(self._temporaries):
            self._temporaries.append(self.new_register())
        self._temporaries_in_use += 1
        return self._temporaries[self._temporaries_in_use - 1]

    def constant(self, value: int) -> int:
        return self._constants.setdefault(value % 2**64, ~len(self._constants))

    def source(self, text: str, type: str = "b64") -> int:
        if text[0] == "!":
            return self.compute("not.pred", self.source(text[1:]))
        if text[0] in "-0123456789":
            return self.constant(ptx.parse_literal(text, type))
        found = self.find(text)
        if isinstance(found, int):
            return found
        if found:
            return self.constant(found.address)
        if text == "WARP_SZ":
            return self.constant(interpreter.WARP_SIZE)
        if "+" in text:
            address = self.address(text, Space.GLOBAL)
            return self.compute("add.u64", address.base, self.constant(address.offset))
        return self.compute(text)  # a special register, such as %tid.x

    def destination(self, text: str) -> int:
        found = self.temporary() if text == "_" else self.find(text)
        if not isinstance(found, int):
            raise NotImplementedError(f"{text} is not a register")
        return found

    def address(self, text: str, space: Space) -> Address:
        base, _, offset_text = text.strip("[]").replace(" ", "").partition("+")
        offset = int(offset_text or "0", 0)
        found = self.find(base)
        if isinstance(found, Symbol):
            # A variable knows its space better than the instruction does: a call's parameters are in local memory.
            return Address(found.space, self.constant(0), found.address + offset)
        return Address(space, self.source(base), offset)

    def find(self, name: str) -> int | Symbol | None:
        for scope in reversed(self.scopes):
            if name in scope.names:
                return scope.names[name]
            if name.rstrip("0123456789") in scope.numbered_registers:
                return scope.names.setdefault(name, self.new_register())
        if name in self.module.variables and name not in self._module_symbols:
            self._module_symbols[name] = self.allocate(self.module.variables[name])
        return self._module_symbols.get(name)

    @contextmanager
    def scope(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()

    def allocate_parameter(self, variable: ptx.Variable) -> Symbol:
        offset = _round_up(self.parameter_bytes, variable.alignment)
        self.parameter_bytes = offset + variable.size
        return Symbol(Space.PARAM, offset)

    def allocate(self, variable: ptx.Variable) -> Symbol:
        if variable.space in ("global", "const"):
            return Symbol(Space[variable.space.upper()], self._device_address(variable))
        if variable.space == "shared":
            return Symbol(Space.SHARED, self._allocate_shared(variable))
        offset = _round_up(self.local_bytes, variable.alignment)
        self.local_bytes = offset + variable.size
        return Symbol(Space.LOCAL, offset)

    def _allocate_shared(self, variable: ptx.Variable) -> int:
        number = 0
        if variable.size:
            start = _round_up(self.static_shared_bytes, variable.alignment)
            self.static_shared_bytes = start + variable.size
            number = len(self._shared_arrays)
            self._shared_arrays.append((start, self.static_shared_bytes))
        return ((number + 1) << _SHARED_ARRAY_BITS) + _SHARED_ARRAY_START + self._shared_arrays[number][0]

    def finish(self) -> interpreter.Kernel:
        # A generic access can reach shared memory only in a kernel that has made a generic pointer to it.
        reaching_shared = [Space.SHARED, Space.GENERIC] if Space.SHARED.window in self._constants else [Space.SHARED]
        bounds = [bound for array in self._shared_arrays for bound in array]
        return interpreter.Kernel(
            code=b"".join(step.encode() for step in self._steps),
            constants=_constant_rows(list(self._constants)),
            shared_arrays=(ctypes.c_uint32 * len(bounds))(*bounds),
            shared_array_count=len(self._shared_arrays),
            shared_grain=min(self._narrowest[space] for space in reaching_shared),
            register_count=self._register_count,
            local_bytes=_round_up(self.local_bytes, 16),
            parameter_bytes=self.parameter_bytes,
            has_barrier=any(step.flow == Flow.BARRIER for step in self._steps),
        )
