"""How many of a multiprocessor's issue slots a PTX instruction takes: one, but for moves and divisions."""

from . import ptx

# Lengths in the SASS that NVRTC 13.5 makes for sm_90. For floats, of the path that ordinary operands take.
DIVISION_SLOTS = {"u16": 21, "s16": 29, "u32": 18, "s32": 24, "u64": 71, "s64": 87, "f32": 13, "f64": 20}
_APPROXIMATE_DIVISION_SLOTS = 2  # a reciprocal and a product


def issue_slots(statement: ptx.Statement) -> int:
    opcode, *modifiers = statement.mnemonic.split(".")
    if opcode in ("div", "rem"):
        return _APPROXIMATE_DIVISION_SLOTS if "approx" in modifiers else DIVISION_SLOTS[modifiers[-1]]
    return 0 if opcode == "mov" and _only_renames(modifiers[-1], statement.operands[1]) else 1


def _only_renames(type: str, source: str) -> bool:
    """Reading a special register, such as %tid.x, and joining pieces of under 32 bits are real instructions."""
    pieces = ptx.split_list(source)
    is_special = source.startswith("%") and "." in source
    return not is_special and (len(pieces) == 1 or ptx.type_bits(type) // len(pieces) >= 32)
