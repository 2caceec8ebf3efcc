"""Parse PTX text into functions, variables and statements. What an instruction means is left to the assembler."""

import math
import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    type: str
    size: int  # 0 for an array of unstated length
    alignment: int
    initial: bytes = b""


class Registers(NamedTuple):
    """Declared names; one that ends in ``<count>`` stands for that many numbered registers."""

    names: list[str]


class Label(NamedTuple):
    name: str


class Statement(NamedTuple):
    guard: str | None
    mnemonic: str
    operands: list[str]
    line: int


Block = list["Statement | Label | Registers | Variable | Block"]


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int | None  # from __launch_bounds__
    required_block: tuple[int, ...] | None
    body: Block


@dataclass
class Module:
    text: str
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)

    def line(self, number: int) -> str:
        return " ".join(self.text.splitlines()[number - 1].split())


_NAME = r"[%$\w]+"
# Comments, and the directives that end with their line, none of which affects a result.
_IGNORED = re.compile(r"//[^\n]*|/\*[^\n]*?\*/|^[ \t]*\.(?:version|target|address_size|file|loc)\b[^\n]*", re.MULTILINE)
_FUNCTION = re.compile(
    rf"\s*(?:\.(?:visible|weak|extern)\s+)*\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^;{{]*)([;{{])"
)
_DECLARATION = re.compile(r"\s*([^;]+);")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak|extern)\s+)*\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.([busf]\d+)\s+"
    rf"(?:\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+\s+)?)?({_NAME})\s*((?:\[\d*\])*)\s*(?:=(.*))?",
    re.DOTALL,
)
_BODY_ITEM = re.compile(rf"\s*(?:([{{}}])|({_NAME})\s*:|(?:@(!?{_NAME})\s+)?([.\w:]+)\s*([^;]*);)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s][^,]*")


def type_bits(type: str) -> int:
    return int(type.lstrip("busf"))


def parse_literal(text: str, type: str) -> int:
    """Return the bits of a number that is used as the given type."""
    prefix = text[:2].lower()
    if prefix == "0f" and type != "f64":
        return int(text[2:], 16)
    if prefix == "0d" and type != "f32":
        return int(text[2:], 16)
    if prefix in ("0f", "0d"):
        (value,) = struct.unpack(">" + prefix[1], bytes.fromhex(text[2:]))
    elif type in ("f32", "f64"):
        value = float(text)
    else:
        digits = text.rstrip("U")
        return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0) % 2**64
    return int.from_bytes(struct.pack("<f" if type == "f32" else "<d", value), "little")


def split_list(operand: str) -> list[str]:
    """Return the elements of ``{a, b}`` or ``(a, b)``; anything else is its own only element."""
    return operand[1:-1].replace(",", " ").split() if operand[0] in "{(" else [operand]


def parse(text: str) -> Module:
    module = Module(text)
    code = _IGNORED.sub("", text).rstrip()
    position = 0
    while position < len(code):
        if header := _FUNCTION.match(code, position):
            position = header.end()
            if header[6] == "{":  # otherwise only a prototype
                body, position = _parse_body(code, position)
                module.functions[header[3]] = _make_function(header, body)
        elif declaration := _DECLARATION.match(code, position):
            variable = _parse_variable(declaration[1])
            module.variables[variable.name] = variable
            position = declaration.end()
        else:
            raise _cannot_parse(code[position:])
    return module


def _cannot_parse(text: str) -> NotImplementedError:
    return NotImplementedError(f"the simulated GPU cannot parse this PTX: {text.strip()[:100]}")


def _make_function(header: re.Match[str], body: Block) -> Function:
    kind, results, name, parameters, attributes, _ = header.groups("")
    numbers = {
        attribute: tuple(map(int, re.findall(r"\d+", values)))
        for attribute, values in re.findall(r"\.(\w+)([^.]*)", attributes)
    }
    if not numbers.keys() <= {"maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn"}:
        raise _cannot_parse(attributes)
    return Function(
        name,
        is_kernel=kind == "entry",
        results=[_parse_variable(text) for text in results.split(",") if text.strip()],
        parameters=[_parse_variable(text) for text in parameters.split(",") if text.strip()],
        max_threads=math.prod(numbers["maxntid"]) if "maxntid" in numbers else None,
        required_block=(*numbers["reqntid"], 1, 1)[:3] if "reqntid" in numbers else None,
        body=body,
    )


def _parse_variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    if not match:
        raise _cannot_parse(text)
    space, alignment, type, name, dimensions, initialiser = match.groups("")
    width = type_bits(type) // 8
    try:
        values = [parse_literal(value, type) for value in re.findall(r"[^\s,{}]+", initialiser)]
    except ValueError:
        raise _cannot_parse(text) from None
    initial = b"".join(value.to_bytes(8, "little")[:width] for value in values)
    count = math.prod(int(length or 0) for length in re.findall(r"\[(\d*)\]", dimensions))
    return Variable(name, space, type, max(width * count, len(initial)), int(alignment or width), initial)


def _parse_body(code: str, position: int) -> tuple[Block, int]:
    """Parse from just after a function's opening brace to just after its closing one."""
    open_blocks: list[Block] = [[]]
    line, counted_to = 1, 0
    while item := _BODY_ITEM.match(code, position):
        position = item.end()
        brace, label, guard, mnemonic, rest = item.groups()
        block = open_blocks[-1]
        if brace == "{":
            inner: Block = []
            block.append(inner)
            open_blocks.append(inner)
        elif brace:
            open_blocks.pop()
            if not open_blocks:
                return block, position
        elif label:
            block.append(Label(label))
        elif mnemonic[0] != "." or mnemonic == ".branchtargets":
            line += code.count("\n", counted_to, item.start(4))
            counted_to = item.start(4)
            block.append(Statement(guard, mnemonic, [operand.strip() for operand in _OPERAND.findall(rest)], line))
        elif mnemonic.startswith(".reg"):
            block.append(Registers([name for name in rest.replace(",", " ").split() if name[0] != "."]))
        elif mnemonic != ".pragma":
            block.append(_parse_variable(f"{mnemonic} {rest}"))
    raise _cannot_parse(code[position:])
