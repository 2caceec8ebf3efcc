"""Split a mnemonic such as ``add.rz.ftz.f32`` into the parts that the lowering rules use."""

import functools
import re
from dataclasses import dataclass

from .interpreter import Rounding

HALVES = ("f16", "bf16")
PAIRS_OF_HALVES = ("f16x2", "bf16x2")

_TYPE = re.compile(r"pred|[bus](8|16|32|64)|f(32|64)|b?f16(x2)?")
_ROUNDINGS = {rounding.name.lower(): rounding for rounding in Rounding}
# An approximation is given the exact result, which is within its error bound.
_ACCURACIES = ("approx", "full")


@dataclass(frozen=True)
class Mnemonic:
    opcode: str
    modifiers: tuple[str, ...]  # those that have no field of their own
    types: tuple[str, ...]
    rounding: Rounding
    flush: bool
    saturate: bool

    @property
    def type(self) -> str:
        return self.types[-1] if self.types else "b64"

    @property
    def operation(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def handler(self) -> str:
        """The handler's name. A modifier that no rule knows stays in it, and so is refused."""
        return ".".join((self.operation, *self.types))

    def allow_only(self, *modifiers: str) -> None:
        if unknown := set(self.modifiers) - set(modifiers):
            raise NotImplementedError(f"unknown modifier .{min(unknown)}")


@functools.cache
def parse_mnemonic(text: str) -> Mnemonic:
    opcode, *parts = text.split(".")
    types = tuple(part for part in parts if _TYPE.fullmatch(part))
    modifiers = tuple(part for part in parts if part not in (*types, *_ROUNDINGS, *_ACCURACIES, "ftz", "sat"))
    rounding = next((_ROUNDINGS[part] for part in parts if part in _ROUNDINGS), Rounding.RN)
    return Mnemonic(opcode, modifiers, types, rounding, flush="ftz" in parts, saturate="sat" in parts)
