"""Single PTX instructions against NumPy and Python's integers. A real GPU checks the expectations themselves."""

import itertools
import math
from fractions import Fraction

import cupy
import ml_dtypes
import numpy as np
import pytest

DTYPES = {
    **{f"{kind}{bits}": np.dtype(f"{code}{bits // 8}") for kind, code in ("si", "uu") for bits in (16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
CASES = {}


def case(ptx, types, reference, rtol=0):
    """Add a case. `types` are the result's, then the sources'; a bare mnemonic takes those as its operands."""
    types = types.split()
    if " " not in ptx:
        ptx += " " + ", ".join(f"%{index}" for index in range(len(types)))
    CASES[ptx] = (f"case_{len(CASES)}", types, reference, rtol)


def each(function):
    """Apply a function of Python numbers, whose integers never overflow, element by element."""
    return lambda *arrays: [function(*values) for values in zip(*(array.tolist() for array in arrays), strict=True)]


def clip(value, type):
    bits = int(type[1:])
    low, high = (0, 2**bits - 1) if type[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return min(max(value, low), high)


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def flush(x):
    return np.where(abs(x) < ml_dtypes.finfo(x.dtype).tiny, np.copysign(0, x), x).astype(x.dtype)


def rounded(exact, type, mode):
    """Round a Fraction, or pass on an infinity or NaN."""
    if not isinstance(exact, Fraction):
        return exact
    info = ml_dtypes.finfo(DTYPES[type])
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    value = ROUNDINGS[mode](exact / unit) * unit
    if abs(value) <= float(info.max):
        return float(value)
    stays_finite = mode in ("rz", "rm" if exact > 0 else "rp")
    return (float(info.max) if stays_finite else math.inf) * (1 if exact > 0 else -1)


def exactly(function, type, mode):
    def reference(*values):
        if all(map(math.isfinite, values)):
            return rounded(function(*map(Fraction, values)), type, mode)
        return function(*(value if not math.isfinite(value) else float(np.sign(value)) for value in values))

    return each(reference)


ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
RELATIONS = {
    "le": np.less_equal,
    "gt": np.greater,
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def add_integer_cases(type):
    bits, binary = int(type[1:]), f"{type} {type} {type}"
    case(f"add.{type}", binary, np.add)
    case(f"sub.{type}", binary, np.subtract)
    case(f"min.{type}", binary, np.minimum)
    case(f"max.{type}", binary, np.maximum)
    case(f"mul.hi.{type}", binary, each(lambda a, b: a * b >> bits))
    case(f"mad.lo.{type}", f"{binary} {type}", lambda a, b, c: a * b + c)
    case(f"mad.hi.{type}", f"{binary} {type}", each(lambda a, b, c: (a * b >> bits) + c))
    case(f"shr.{type}", f"{type} {type} u32", each(lambda a, count: a >> count))
    odd = f".reg .b{bits} odd; or.b{bits} odd, %2, 1;"  # a zero divisor gives an unspecified result
    case(f"{odd} div.{type} %0, %1, odd", binary, each(lambda a, b: int(Fraction(a, b | 1))))
    case(f"{odd} rem.{type} %0, %1, odd", binary, each(lambda a, b: a - int(Fraction(a, b | 1)) * (b | 1)))
    for relation in ("le", "gt", "eq", "ne"):
        case(f"set.{relation}.u32.{type}", f"s32 {type} {type}", lambda a, b, r=relation: -1 * RELATIONS[r](a, b))
    if bits < 64:
        wide = f"{type[0]}{2 * bits}"
        case(f"mad.wide.{type}", f"{wide} {type} {type} {wide}", each(lambda a, b, c: a * b + c))
    if bits > 16:
        field = signed if type[0] == "s" else lambda value, length: value % 2**length
        case(f"bfe.{type} %0, %1, 27, 9", f"{type} {type}", each(lambda a: field(a >> 27, 9)))
        case(f"bfind.{type}", f"s32 {type}", each(lambda a: max(a, ~a).bit_length() - 1))
    for target in ("s8", "u8", "s16", "u32", "s64"):
        if clip(-(2**64), target) > clip(-(2**64), type) or clip(2**64, target) < clip(2**64, type):
            register = target.replace("8", "16")
            case(f"cvt.sat.{target}.{type}", f"{register} {type}", each(lambda a, target=target: clip(a, target)))
    case(f"cvt.s64.{type}", f"s64 {type}", each(int))
    for target, mode in (("f32", "rn"), ("f32", "rz"), ("f64", "rp"), ("f16", "rn")):
        case(f"cvt.{mode}.{target}.{type}", f"{target} {type}", exactly(lambda a: a, target, mode))


def permute(a, b, selectors):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selectors >> shift & 15 for shift in (0, 4, 8, 12)]
    return int.from_bytes([source[n] if n < 8 else 255 * (source[n - 8] >> 7) for n in nibbles], "little")


def dot(a, a_dtype, b, b_dtype, part=slice(None)):
    return (a[:, None].view(a_dtype).astype(int) * b[:, None].view(b_dtype)[:, part]).sum(axis=1)


def add_bit_cases():
    unary, binary, ternary = (" ".join(["u32"] * count) for count in (2, 3, 4))
    case("abs.s32", "s32 s32", np.abs)
    case("min.relu.s32", "s32 s32 s32", each(lambda a, b: max(min(a, b), 0)))
    case("max.relu.s32", "s32 s32 s32", each(lambda a, b: max(a, b, 0)))
    case("neg.s16", "s16 s16", np.negative)
    case("add.sat.s32", "s32 s32 s32", each(lambda a, b: clip(a + b, "s32")))
    case("cvt.s32.s8", "s32 u32", each(lambda a: signed(a, 8)))
    case("shl.b32", binary, each(lambda a, count: a << min(count, 32)))
    case("shl.b64", "u64 u64 u32", each(lambda a, count: a << min(count, 64)))
    case("popc.b64", "u32 u64", each(int.bit_count))
    case("clz.b32", unary, each(lambda a: 32 - a.bit_length()))
    case("brev.b32", unary, each(lambda a: int(f"{a:032b}"[::-1], 2)))
    case("bfind.shiftamt.u32", unary, each(lambda a: 32 - a.bit_length() if a else -1))
    case("bfi.b32 %0, %1, %2, 8, 12", binary, lambda a, b: b & 0xFFF000FF | (a & 0xFFF) << 8)
    case("lop3.b32 %0, %1, %2, %3, 0x1A", ternary, lambda a, b, c: (a & b | c) ^ a)
    case("prmt.b32", ternary, each(permute))
    case("shf.l.wrap.b32", ternary, each(lambda a, b, count: (b << 32 | a) << count % 32 >> 32))
    case("shf.r.clamp.b32", ternary, each(lambda a, b, count: (b << 32 | a) >> min(count, 32)))
    case("dp4a.u32.s32", ternary, lambda a, b, c: c + dot(a, "u1", b, "i1"))
    case("dp2a.lo.s32.u32", ternary, lambda a, b, c: c + dot(a, "i2", b, "u1", slice(2)))
    case("dp2a.hi.u32.u32", ternary, lambda a, b, c: c + dot(a, "u2", b, "u1", slice(2, 4)))
    case("mov.b64 %0, {%1, %2}", "u64 u32 u32", each(lambda low, high: high << 32 | low))
    case(".reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}", unary, lambda a: a << 16 | a >> 16)
    case(
        "cvt.pack.sat.u8.s32.b32",
        "u32 s32 s32 u32",
        each(lambda a, b, c: c << 16 | clip(a, "u8") << 8 | clip(b, "u8")),
    )
    case("add.cc.u32 %0, %1, %2; addc.u32 %0, %3, 0", ternary, each(lambda a, b, c: c + (a + b >> 32)))
    case("sub.cc.u32 %0, %1, %2; subc.u32 %0, %3, 0", ternary, lambda a, b, c: c - (a < b))
    case(
        ".reg .pred p, q; setp.lt.u32 p, %1, %2; setp.gt.xor.u32 p|q, %1, %3, !p; mov.b32 %0, 5; @!q mov.b32 %0, 6",
        ternary,
        lambda a, b, c: np.where((a <= c) ^ (a >= b), 5, 6),
    )


def add_float_cases(type):
    unary, binary, ternary = (" ".join([type] * count) for count in (2, 3, 4))
    for mode in ROUNDINGS if type in ("f32", "f64") else ["rn"]:
        case(f"add.{mode}.{type}", binary, exactly(lambda a, b: a + b, type, mode))
        case(f"mul.{mode}.{type}", binary, exactly(lambda a, b: a * b, type, mode))
        case(f"fma.{mode}.{type}", ternary, exactly(lambda a, b, c: a * b + c, type, mode))
    case(f"neg.{type}", unary, np.negative)
    case(f"abs.{type}", unary, np.abs)
    case(f"min.{type}", binary, lambda a, b: np.where(np.isnan(b) | (a < b), a, b))
    if type != "f64":
        case(f"max.NaN.{type}", binary, lambda a, b: np.where(np.isnan(a) | (a > b), a, b))
    for relation, reference in RELATIONS.items() if type == "f32" else [("lt", np.less)]:
        case(f".reg .pred p; setp.{relation}.{type} p, %1, %2; selp.u32 %0, 1, 0, p", f"u32 {type} {type}", reference)
    for mode, function in {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}.items():
        case(f"cvt.{mode}.{type}.{type}", unary, function)
    for mode, target in {"rn": "u8", "rz": "s32", "rm": "s64", "rp": "u32"}.items():
        if (type, target) != ("bf16", "u8"):  # PTX has no such conversion
            add_float_to_integer_case(type, mode, target)


def add_float_to_integer_case(type, mode, target):
    def reference(a):
        return 0 if math.isnan(a) else clip(a if math.isinf(a) else ROUNDINGS[mode](a), target)

    # What a NaN becomes depends on the types, so it is left to a case of its own.
    register = target.replace("8", "16")
    convert = f".reg .pred p; setp.nan.{type} p, %1, %1; cvt.{mode}i.{target}.{type} %0, %1"
    case(f"{convert}; @p mov.{register} %0, 0", f"{register} {type}", each(reference))


def add_conversion_and_special_cases():
    for origin, target, mode in itertools.product(("f32", "f64"), ("f16", "bf16", "f32"), ROUNDINGS):
        if origin != target:
            case(f"cvt.{mode}.{target}.{origin}", f"{target} {origin}", exactly(lambda a: a, target, mode))
    for half in ("f16", "bf16"):
        case(f"cvt.f32.{half}", f"f32 {half}", lambda a: a)
        unpack = f".reg .b32 x, y; .reg .b16 l; mov.b32 x, {{%1, %2}}; mov.b32 y, {{%2, %1}}; sub.{half}x2 x, x, y;"
        case(f"{unpack} mov.b32 {{l, %0}}, x", f"{half} {half} {half}", lambda a, b: b - a)
        case(f"{unpack} mov.b32 {{%0, l}}, x", f"{half} {half} {half}", lambda a, b: a - b)
        unpack = f".reg .b32 x; .reg .b16 h; cvt.rn.{half}x2.f32 x, %1, %2;"
        case(f"{unpack} mov.b32 {{%0, h}}, x", f"{half} f32 f32", lambda _, low: low)
        case(f"{unpack} mov.b32 {{h, %0}}, x", f"{half} f32 f32", lambda high, _: high)
    case("cvt.rzi.s32.f32", "s32 f32", each(lambda a: 0 if math.isnan(a) else int(clip(a, "s32"))))
    case("cvt.sat.f32.f32", "f32 f32", lambda a: np.clip(np.nan_to_num(a), 0, 1))
    case("add.sat.f32", "f32 f32 f32", lambda a, b: np.clip(np.nan_to_num(a + b), 0, 1))
    case("cvt.ftz.f64.f32", "f64 f32", flush)
    case("cvt.rn.ftz.f32.f64", "f32 f64", lambda a: flush(a.astype("f4")))
    case("mul.ftz.f32", "f32 f32 f32", lambda a, b: flush(flush(a) * flush(b)))
    case("add.ftz.f16", "f16 f16 f16", lambda a, b: flush(flush(a) + flush(b)))
    case("set.eq.ftz.f32.f32", "f32 f32 f32", lambda a, b: flush(a) == flush(b))
    case("div.rn.f32", "f32 f32 f32", np.divide)
    case("sqrt.rn.f64", "f64 f64", np.sqrt)
    case("copysign.f32", "f32 f32 f32", lambda sign, magnitude: np.copysign(magnitude, sign))
    for test, reference in {"finite": np.isfinite, "infinite": np.isinf, "notanumber": np.isnan}.items():
        case(f".reg .pred p; testp.{test}.f32 p, %1; selp.u32 %0, 1, 0, p", "u32 f32", reference)
    for name, function in {
        "ex2": np.exp2,
        "lg2": np.log2,
        "rcp": np.reciprocal,
        "rsqrt": lambda a: 1 / np.sqrt(a),
    }.items():
        case(f"{name}.approx.ftz.f32", "f32 f32", lambda a, function=function: flush(function(flush(a))), rtol=1e-4)
    # Comparing floats would not tell the zeros apart.
    case("max.f32 %0, 0f80000000, 0f00000000", "u32 u32", lambda a: 0 * a)
    case("min.f32 %0, 0f00000000, 0f80000000", "u32 u32", lambda a: 0 * a + 2**31)


for integer_type in ("s16", "u16", "s32", "u32", "s64", "u64"):
    add_integer_cases(integer_type)
for float_type in ("f16", "bf16", "f32", "f64"):
    add_float_cases(float_type)
add_bit_cases()
add_conversion_and_special_cases()

COUNT = 500  # not a multiple of 32, so that the last warp is partial


def kernel_source(ptx, name, types):
    registers = [{2: ("short", "h"), 4: ("int", "r"), 8: ("long long", "l")}[DTYPES[type].itemsize] for type in types]
    parameters = ", ".join(f"{ctype}* x{index}" for index, (ctype, _) in enumerate(registers))
    result, *sources = (f'{letter}"(x{index}[threadIdx.x])' for index, (_, letter) in enumerate(registers))
    inputs = ", ".join('"' + source for source in sources)
    return f'extern "C" __global__ void {name}({parameters}) {{ asm("{{ {ptx}; }}" : "={result} : {inputs}); }}'


@pytest.fixture(scope="module")
def module():
    if int(cupy.cuda.Device().compute_capability) < 90:
        pytest.skip("most bfloat16 instructions need compute capability 9.0")
    return cupy.RawModule(code="\n".join(kernel_source(ptx, name, types) for ptx, (name, types, *_) in CASES.items()))


def samples(type, rng):
    """Edge values, small values (ties among them) and random bits, in equal shares."""
    dtype = DTYPES[type]
    if type[0] in "su":
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 31, 32, 64, 255, 256, info.min, info.min + 1, info.max - 1, info.max], dtype)
        small = rng.integers(-70, 70, COUNT)
    else:
        info = ml_dtypes.finfo(dtype)
        limits = map(float, (info.max, info.tiny, info.smallest_subnormal))
        edges = np.array([0, 1, 2049, 2051, 257, 65519, 65520, 2.0**-25, 2.0**31, 2.0**63, np.inf, np.nan, *limits])
        edges = np.concatenate([edges, -edges]).astype(dtype)
        small = np.where(rng.random(COUNT) < 0.5, rng.integers(-600, 600, COUNT) / 2, rng.normal(size=COUNT))
    kinds = np.stack(
        [rng.choice(edges, COUNT), small.astype(dtype), np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype)]
    )
    values = kinds[rng.integers(3, size=COUNT), np.arange(COUNT)]
    return np.where(values == values, values, np.array(np.nan).astype(dtype))  # no signalling NaNs


@pytest.mark.parametrize("ptx", CASES)
def test_instruction(module, ptx):
    name, (result_type, *source_types), reference, rtol = CASES[ptx]
    dtype, rng = DTYPES[result_type], np.random.default_rng(0)
    result = cupy.empty(COUNT * dtype.itemsize, np.uint8)
    with np.errstate(all="ignore"):
        sources = [samples(type, rng) for type in source_types]
        module.get_function(name)((1,), (COUNT,), (result, *(cupy.asarray(source.view("u1")) for source in sources)))
        actual, expected = result.get().view(dtype), reference(*sources)
        if result_type[0] in "su":
            np.testing.assert_array_equal(
                actual, np.array([int(value) % 2**64 for value in expected], "u8").astype(dtype)
            )
        else:
            expected = np.asarray(expected).astype(dtype).astype("f8")
            np.testing.assert_allclose(actual.astype("f8"), expected, rtol=rtol)
