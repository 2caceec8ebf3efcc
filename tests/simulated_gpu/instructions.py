"""Lower each PTX instruction to the interpreter's handlers.

An instruction with no rule here goes to the handler of the same name, so most are added by one line of C++.
"""

import dataclasses
import re
from collections.abc import Callable

from . import conversions, ptx
from .interpreter import Flow, Space
from .mnemonic import HALVES, PAIRS_OF_HALVES, Mnemonic, parse_mnemonic
from .program import Address, Program

_Rule = Callable[[Program, Mnemonic, list[str]], None]
_RULES: dict[str, _Rule] = {"cvt": conversions.lower_conversion}


def lower(program: Program, statement: ptx.Statement) -> None:
    mnemonic = parse_mnemonic(statement.mnemonic)
    rule = _lower_with_carry if "cc" in mnemonic.modifiers else _RULES.get(mnemonic.opcode, _lower_arithmetic)
    rule(program, mnemonic, statement.operands)


def _rule(*opcodes: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(opcodes, rule))
        return rule

    return register


# Arithmetic


def _lower_arithmetic(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    if mnemonic.type in HALVES + PAIRS_OF_HALVES:
        conversions.lower_half_arithmetic(program, mnemonic, operands)
        return
    sources = [program.source(operand, mnemonic.type) for operand in operands[1:]]
    results = [program.destination(operand) for operand in operands[:1]]
    if mnemonic.saturate and mnemonic.handler in ("add.s32", "sub.s32"):
        exact = program.compute(f"{mnemonic.opcode}.s64", *(program.compute("extend.s32", value) for value in sources))
        program.assign(results[0], conversions.convert_integer(program, exact, "s64", "s32", saturate=True))
        return
    program.emit(mnemonic.handler, *results, *sources, rounding=mnemonic.rounding, flush=mnemonic.flush)
    if mnemonic.saturate:
        program.emit(f"saturate.{mnemonic.type}", results[0], results[0])


@_rule("mad")
def _lower_multiply_add(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    if mnemonic.type in ("f32", "f64"):
        _lower_arithmetic(program, dataclasses.replace(mnemonic, opcode="fma"), operands)
    elif mnemonic.modifiers in (("hi",), ("wide",)) and not mnemonic.saturate:
        a, b, c = map(program.source, operands[1:])
        product = program.compute(mnemonic.handler.replace("mad", "mul"), a, b)
        program.emit("add.u64", program.destination(operands[0]), product, c)
    else:
        _lower_arithmetic(program, mnemonic, operands)


@_rule("addc", "subc", "madc")
def _lower_with_carry(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    mnemonic.allow_only("cc", "lo", "hi")
    *factors, b = map(program.source, operands[1:])
    if mnemonic.opcode.startswith("mad"):
        a = program.compute(f"mul.{mnemonic.modifiers[0]}.{mnemonic.type}", *factors)
    else:
        (a,) = factors
    step, overflow = ("sub", "borrow") if mnemonic.opcode.startswith("sub") else ("add", "carry")
    carry = program.carry if mnemonic.opcode.endswith("c") else program.constant(0)
    result = program.compute(f"{step}.u64", program.compute(f"{step}.u64", a, b), carry)
    if "cc" in mnemonic.modifiers:
        program.emit(f"{overflow}.{mnemonic.type}", program.carry, a, b, carry)
    program.assign(program.destination(operands[0]), result)


@_rule("mov")
def _lower_move(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    mnemonic.allow_only()
    destinations, sources = map(ptx.split_list, operands)
    values = [program.source(source, mnemonic.type) for source in sources]
    if len(destinations) > 1:
        bits = ptx.type_bits(mnemonic.type) // len(destinations)
        for index, destination in enumerate(destinations):
            program.emit("shr.u64", program.destination(destination), values[0], program.constant(bits * index))
        return
    while len(values) > 1:
        pack = f"pack.b{ptx.type_bits(mnemonic.type) // len(values)}"
        values = [program.compute(pack, low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
    program.assign(program.destination(destinations[0]), values[0])


# Comparisons

_UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_MIRRORED_RELATIONS = {"gt": "lt", "ge": "le", "gtu": "ltu", "geu": "leu"}
_ONE = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}


def compare(program: Program, relation: str, type: str, a: int, b: int, flush: bool = False) -> int:
    if type in HALVES + PAIRS_OF_HALVES:
        a, b = (conversions.widen_half(program, value, type, flush) for value in (a, b))
        type = "f64"
    relation = _UNSIGNED_RELATIONS.get(relation, relation)
    if relation in _MIRRORED_RELATIONS:
        relation, a, b = _MIRRORED_RELATIONS[relation], b, a
    return program.compute(f"setp.{relation}.{type}", a, b, flush=flush)


def _test(program: Program, mnemonic: Mnemonic, operands: list[str], complement: bool = False) -> list[int]:
    """Return a predicate for each packed element, followed by their complements if asked."""
    relation, *combination = mnemonic.modifiers
    mnemonic.allow_only(relation, "and", "or", "xor")
    type = mnemonic.type
    left, right = (conversions.split_halves(program, program.source(text, type), type) for text in operands[:2])
    tests = [compare(program, relation, type, a, b, mnemonic.flush) for a, b in zip(left, right, strict=True)]
    if complement:
        tests += [program.compute("not.pred", test) for test in tests]
    if combination:
        other = program.source(operands[2])
        tests = [program.compute(f"{combination[0]}.pred", test, other) for test in tests]
    return tests


@_rule("setp")
def _lower_set_predicate(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    destinations = operands[0].split("|")
    complement = len(destinations) == 2 and mnemonic.type not in PAIRS_OF_HALVES
    for destination, test in zip(destinations, _test(program, mnemonic, operands[1:], complement), strict=True):
        program.assign(program.destination(destination.strip()), test)


@_rule("set")
def _lower_set(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    true, false = program.constant(_ONE.get(mnemonic.types[0].removesuffix("x2"), -1)), program.constant(0)
    values = [program.compute("selp.b32", true, false, test) for test in _test(program, mnemonic, operands[1:])]
    program.assign(program.destination(operands[0]), conversions.join_halves(program, values))


@_rule("slct")
def _lower_select_by_sign(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    mnemonic.allow_only()
    a, b = (program.source(operand, mnemonic.types[0]) for operand in operands[1:3])
    sign = program.source(operands[3], mnemonic.type)
    test = compare(program, "ge", mnemonic.type, sign, program.constant(0), mnemonic.flush)
    program.emit("selp.b64", program.destination(operands[0]), a, b, test)


# Memory

# Caches and orderings mean nothing where one thread runs at a time and sees every earlier write.
_HINT = re.compile(
    r"nc|c[agsv]|lu|w[bt]|weak|volatile|relaxed|acquire|release|acq_rel|sc|cta|gpu|gl|sys"
    r"|L[12](::(evict_(normal|unchanged|first|last)|no_allocate|64B|128B|256B))?"
)
_SPACES = {space.name.lower(): space for space in Space if space != Space.GENERIC} | {
    "shared::cta": Space.SHARED,
    "param::entry": Space.PARAM,
    "param::func": Space.PARAM,
}


def _split_space(mnemonic: Mnemonic) -> tuple[Space, list[str]]:
    """Return the state space, and the modifiers that are neither that nor a hint."""
    space = next((_SPACES[modifier] for modifier in mnemonic.modifiers if modifier in _SPACES), Space.GENERIC)
    return space, [
        modifier for modifier in mnemonic.modifiers if not (modifier in _SPACES or _HINT.fullmatch(modifier))
    ]


def _access(program: Program, opcode: str, mnemonic: Mnemonic, address: Address, values: list[int]) -> None:
    handler = ".".join((opcode, *_split_space(mnemonic)[1], mnemonic.type))
    count = 1 if opcode == "atom" else len(values)
    program.emit_access(handler, address, count * ptx.type_bits(mnemonic.type) // 8, *values)


@_rule("ld", "ldu")
def _lower_load(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    elements, place = operands
    space, modifiers = _split_space(mnemonic)
    address = program.address(place, space)
    results = [program.destination(element) for element in ptx.split_list(elements)]
    if address.space == Space.PARAM and address.base == program.constant(0) and modifiers in ([], ["v2"], ["v4"]):
        for index, result in enumerate(results):
            offset = address.offset + index * ptx.type_bits(mnemonic.type) // 8
            program.emit(f"parameter.{mnemonic.type}", result, offset=offset)
    else:
        _access(program, "ld", mnemonic, address, results)


@_rule("st")
def _lower_store(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    place, elements = operands
    values = [program.source(element, mnemonic.type) for element in ptx.split_list(elements)]
    _access(program, "st", mnemonic, program.address(place, _split_space(mnemonic)[0]), values)


@_rule("atom", "red")
def _lower_atomic(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    old, place, *sources = operands if mnemonic.opcode == "atom" else ["_", *operands]
    values = [program.source(source, mnemonic.type) for source in sources]
    address = program.address(place, _split_space(mnemonic)[0])
    _access(program, "atom", mnemonic, address, [program.destination(old), values[0], values[-1]])


@_rule("cvta")
def _lower_address_conversion(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    mnemonic.allow_only("to", *_SPACES)
    window = _split_space(mnemonic)[0].window
    shift = program.constant(-window if "to" in mnemonic.modifiers else window)
    program.emit("add.u64", program.destination(operands[0]), program.source(operands[1]), shift)


@_rule("membar", "fence", "prefetch")
def _lower_hint(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    if unknown := _split_space(mnemonic)[1]:
        raise NotImplementedError(f"unknown modifier .{unknown[0]}")


# Cooperation between threads


@_rule("shfl")
def _lower_shuffle(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    result, _, in_range = operands[0].replace(" ", "").partition("|")
    value, lane, clamp, mask = map(program.source, operands[1:])
    results = program.destination(result), program.destination(in_range or "_")
    program.emit(mnemonic.handler, mask, *results, value, lane, clamp, flow=Flow.COLLECTIVE)


@_rule("vote")
def _lower_vote(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    value, mask = map(program.source, operands[1:])
    program.emit(mnemonic.handler, mask, program.destination(operands[0]), value, flow=Flow.COLLECTIVE)


@_rule("bar", "barrier")
def _lower_barrier(program: Program, mnemonic: Mnemonic, operands: list[str]) -> None:
    kind = ".".join(modifier for modifier in mnemonic.modifiers if modifier not in ("cta", "aligned"))
    if kind == "warp.sync":
        program.emit("bar.warp.sync", program.source(operands[0]), flow=Flow.COLLECTIVE)
    elif kind == "sync" and len(operands) == 1:
        program.emit_flow(Flow.BARRIER)
    elif kind in ("red.popc", "red.or", "red.and") and len(operands) == 3:
        vote = program.source(operands[2])
        program.emit("cast_block_votes", program.compute("not.pred", vote) if kind == "red.and" else vote)
        program.emit_flow(Flow.BARRIER)
        result = program.compute("count_block_votes")
        if kind != "red.popc":
            result = compare(program, "eq" if kind == "red.and" else "ne", "u32", result, program.constant(0))
        program.assign(program.destination(operands[0]), result)
    else:
        raise NotImplementedError("only barriers of the whole block are simulated")
