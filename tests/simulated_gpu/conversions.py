"""Lower ``cvt``, and arithmetic on 16-bit floats, to a few handlers that chain."""

from .interpreter import Rounding
from .mnemonic import HALVES, PAIRS_OF_HALVES, Mnemonic
from .program import Program
from .ptx import type_bits

_INTEGER_ROUNDINGS = ("rni", "rzi", "rmi", "rpi")


def lower_conversion(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    target, origin = mnemonic.types[:2]
    values = [program.source(operand, origin) for operand in operands[1:]]
    if mnemonic.modifiers == ("pack",):
        result = _saturate_and_pack(program, target, *values)
    elif target in PAIRS_OF_HALVES:
        high, low = (_convert(program, mnemonic, value, origin, target.removesuffix("x2")) for value in values)
        result = program.compute("pack.b16", low, high)
    else:
        (value,) = values
        result = _convert(program, mnemonic, value, origin, target)
    program.assign(program.destination(operands[0]), result)


def _is_integer(type: str) -> bool:
    return type[0] in "us"


def _convert(program: Program, mnemonic: Mnemonic, value: int, origin: str, target: str) -> int:
    mnemonic.allow_only(*_INTEGER_ROUNDINGS, "relu")
    if _is_integer(origin) and _is_integer(target):
        return convert_integer(program, value, origin, target, mnemonic.saturate)

    flush = mnemonic.flush
    if _is_integer(origin):
        if type_bits(origin) < 32:
            value, origin = program.compute(f"extend.{origin}", value), "s32"
        if target in HALVES:
            value, origin = program.compute(f"to.f64.{origin}", value, rounding=mnemonic.rounding), "f64"
    elif origin in HALVES and (target != "f32" or mnemonic.modifiers):
        value, origin = program.compute(f"to.f32.{origin}", value, flush=flush), "f32"

    for modifier in mnemonic.modifiers:
        if modifier == "relu":
            value = program.compute(f"max.NaN.{origin}", value, program.constant(0), flush=flush)
        elif not (modifier == "rzi" and _is_integer(target)):  # which the conversion itself does
            value = program.compute(f"round.{modifier}.{origin}", value, flush=flush)

    if _is_integer(target):
        if type_bits(target) >= 32:
            return program.compute(f"from.{origin}.{target}", value)
        return convert_integer(program, program.compute(f"from.{origin}.s32", value), "s32", target, saturate=True)
    if mnemonic.saturate and target in HALVES:
        value = program.compute(f"saturate.{origin}", value)
    value = program.compute(f"to.{target}.{origin}", value, rounding=mnemonic.rounding, flush=flush)
    return program.compute(f"saturate.{target}", value) if mnemonic.saturate and target not in HALVES else value


def _range(type: str) -> tuple[int, int]:
    count = 1 << type_bits(type)
    return (0, count - 1) if type[0] == "u" else (-count // 2, count // 2 - 1)


def convert_integer(program: Program, value: int, origin: str, target: str, saturate: bool) -> int:
    (origin_low, origin_high), (target_low, target_high) = _range(origin), _range(target)
    if saturate:
        value = program.compute(f"extend.{origin}", value)
        if target_low > origin_low:
            value = program.compute("max.s64", value, program.constant(target_low))
        if target_high < origin_high:
            value = program.compute(f"min.{origin[0]}64", value, program.constant(target_high))
        return value
    if type_bits(origin) < type_bits(target):
        value = program.compute(f"extend.{origin}", value)
        if target_low <= origin_low or type_bits(target) == 64:
            return value
    # The register may be wider than the target type, which then decides how it is filled.
    return program.compute(f"extend.{target}", value)


def _saturate_and_pack(program: Program, target: str, high: int, low: int, upper_half: int | None = None) -> int:
    high, low = (convert_integer(program, value, "s32", target, saturate=True) for value in (high, low))
    packed = program.compute(f"pack.b{type_bits(target)}", low, high)
    return packed if upper_half is None else program.compute("pack.b16", packed, upper_half)


def split_halves(program: Program, value: int, type: str) -> list[int]:
    """Return the one or two 16-bit floats in a register, lowest first."""
    return [value, program.compute("shr.u32", value, program.constant(16))] if type in PAIRS_OF_HALVES else [value]


def join_halves(program: Program, halves: list[int]) -> int:
    return program.compute("pack.b16", *halves) if len(halves) == 2 else halves[0]


def widen_half(program: Program, value: int, type: str, flush: bool) -> int:
    half = type.removesuffix("x2")
    return program.compute(f"to.f64.{half}", program.compute(f"flush.{half}", value) if flush else value)


def lower_half_arithmetic(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    """Compute in float64, which is wide enough that rounding twice gives what rounding once would."""
    half = mnemonic.type.removesuffix("x2")
    sources = [split_halves(program, program.source(operand), mnemonic.type) for operand in operands[1:]]
    handler = f"{mnemonic.operation.removesuffix('.relu')}.f64"
    results = []
    for arguments in zip(*sources, strict=True):
        wide = [widen_half(program, argument, half, mnemonic.flush) for argument in arguments]
        if (mnemonic.opcode, half) == ("fma", "bf16"):
            # Here it is not wide enough: a tiny addend can break a tie. Rounding to odd keeps a trace of it.
            down, up = (program.compute(handler, *wide, rounding=mode) for mode in (Rounding.RM, Rounding.RP))
            value = program.compute("selp.f64", down, up, down)
        else:
            value = program.compute(handler, *wide)
        if "relu" in mnemonic.modifiers:
            value = program.compute("max.NaN.f64", value, program.constant(0))
        if mnemonic.saturate:
            value = program.compute("saturate.f64", value)
        value = program.compute(f"to.{half}.f64", value)
        results.append(program.compute(f"flush.{half}", value) if mnemonic.flush else value)
    program.assign(program.destination(operands[0]), join_halves(program, results))
