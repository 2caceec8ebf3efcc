// Floating-point instructions and conversions. The scheduler sets the host's rounding mode for a directed rounding.
#include <cmath>
#include <limits>

#include "lanewise.h"

namespace {

// Unlike the C library's, these order the zeros. A NaN loses to a number.
template <class T, class Bits>
inline T minimum(T a, T b) {
  const T of_equals = std::bit_cast<T>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  return a == b ? of_equals : (a < b) | (b != b) ? a : b;
}

template <class T, class Bits>
inline T maximum(T a, T b) {
  return -minimum<T, Bits>(-a, -b);
}

// The assembler swaps the operands of gt and ge. A final u means "or unordered".
template <class T, class Bits>
void define_comparisons(const char* type) {
  define("setp.lt", type, [](T a, T b) -> Bits { return a < b; });
  define("setp.le", type, [](T a, T b) -> Bits { return a <= b; });
  define("setp.eq", type, [](T a, T b) -> Bits { return a == b; });
  define("setp.ne", type, [](T a, T b) -> Bits { return (a < b) | (a > b); });
  define("setp.ltu", type, [](T a, T b) -> Bits { return !(a >= b); });
  define("setp.leu", type, [](T a, T b) -> Bits { return !(a > b); });
  define("setp.equ", type, [](T a, T b) -> Bits { return !(a < b) & !(a > b); });
  define("setp.neu", type, [](T a, T b) -> Bits { return a != b; });
  define("setp.num", type, [](T a, T b) -> Bits { return (a == a) & (b == b); });
  define("setp.nan", type, [](T a, T b) -> Bits { return (a != a) | (b != b); });
}

template <class T, class Bits>
void define_arithmetic(const char* type) {
  using Limits = std::numeric_limits<T>;
  define_comparisons<T, Bits>(type);
  define("add", type, [](T a, T b) { return a + b; });
  define("sub", type, [](T a, T b) { return a - b; });
  define("mul", type, [](T a, T b) { return a * b; });
  define("div", type, [](T a, T b) { return a / b; });
  define("fma", type, [](T a, T b, T c) { return std::fma(a, b, c); });
  define("abs", type, [](T a) { return std::abs(a); });
  define("neg", type, [](T a) { return -a; });
  define("copysign", type, [](T sign, T magnitude) { return std::copysign(magnitude, sign); });
  define("min", type, [](T a, T b) { return minimum<T, Bits>(a, b); });
  define("max", type, [](T a, T b) { return maximum<T, Bits>(a, b); });
  define("min.NaN", type, [](T a, T b) { return (a != a) | (b != b) ? a + b : minimum<T, Bits>(a, b); });
  define("max.NaN", type, [](T a, T b) { return (a != a) | (b != b) ? a + b : maximum<T, Bits>(a, b); });
  define("saturate", type, [](T a) { return a > 1 ? T{1} : a > 0 ? a : T{0}; });

  define("rcp", type, [](T a) { return 1 / a; });
  define("sqrt", type, [](T a) { return std::sqrt(a); });
  define("rsqrt", type, [](T a) { return 1 / std::sqrt(a); });
  define("ex2", type, [](T a) { return std::exp2(a); });
  define("lg2", type, [](T a) { return std::log2(a); });
  define("sin", type, [](T a) { return std::sin(a); });
  define("cos", type, [](T a) { return std::cos(a); });
  define("tanh", type, [](T a) { return std::tanh(a); });

  define("round.rni", type, [](T a) { return std::nearbyint(a); });
  define("round.rzi", type, [](T a) { return std::trunc(a); });
  define("round.rmi", type, [](T a) { return std::floor(a); });
  define("round.rpi", type, [](T a) { return std::ceil(a); });

  define("testp.finite", type, [](T a) -> u32 { return std::abs(a) < Limits::infinity(); });
  define("testp.infinite", type, [](T a) -> u32 { return std::abs(a) == Limits::infinity(); });
  define("testp.number", type, [](T a) -> u32 { return a == a; });
  define("testp.notanumber", type, [](T a) -> u32 { return a != a; });
  // PTX counts zero as normal.
  define("testp.normal", type, [](T a) -> u32 { return a == 0 || std::isnormal(a); });
  define("testp.subnormal", type, [](T a) -> u32 { return a != 0 && std::abs(a) < Limits::min(); });
}

template <class Integer, class Float>
inline Integer saturating_cast(Float a) {
  using Limits = std::numeric_limits<Integer>;
  constexpr Integer kFromNan = sizeof(Float) == 4 && sizeof(Integer) == 4 ? 0 : Integer{1} << (8 * sizeof(Integer) - 1);
  constexpr Float kLowest = Limits::min(), kBeyond = Float(Limits::max() / 2 + 1) * 2;
  const Integer in_range = static_cast<Integer>((a > kLowest) & (a < kBeyond) ? a : kLowest);
  return a != a ? kFromNan : a >= kBeyond ? Limits::max() : in_range;
}

template <class Integer>
void define_integer_conversions(const char* type) {
  define("to.f32", type, [](Integer a) { return static_cast<float>(a); });
  define("to.f64", type, [](Integer a) { return static_cast<double>(a); });
  define("from.f32", type, [](float a) { return saturating_cast<Integer>(a); });
  define("from.f64", type, [](double a) { return saturating_cast<Integer>(a); });
}

// The bits of a float32 with the same value.
inline u32 widen_half(u32 half) {
  const u32 magnitude = half & 0x7fff, sign = (half & 0x8000) << 16;
  const u32 subnormal = std::bit_cast<u32>(static_cast<float>(static_cast<s32>(magnitude)) * 0x1p-24f);
  const u32 normal = (magnitude << 13) + ((127 - 15) << 23);
  return sign | (magnitude < 0x0400 ? subnormal : magnitude < 0x7c00 ? normal : normal | kFloatInfinity);
}

// Rounds to a 16-bit format in the host's rounding mode.
template <s64 kFractionBits>
inline u64 narrow(double a, Rounding rounding) {
  constexpr s64 kBias = (1 << (14 - kFractionBits)) - 1;
  constexpr s64 kInfinity = (2 * kBias + 1) << kFractionBits;
  constexpr s64 kLowestExponent = 1023 + 1 - kBias, kHighestExponent = 1023 + kBias;
  const s64 bits = std::bit_cast<s64>(a);
  s64 exponent = bits >> 52 & 0x7ff;
  exponent = exponent < kLowestExponent ? kLowestExponent : exponent > kHighestExponent ? kHighestExponent : exponent;

  // Adding a number whose last place is the result's makes the host round there, and leaves the count of those units.
  const double anchor = std::copysign(std::bit_cast<double>((exponent + 52 - kFractionBits) << 52), a);
  const s64 units = std::bit_cast<s64>(a + anchor) - std::bit_cast<s64>(anchor);
  const s64 magnitude = ((exponent - kLowestExponent) << kFractionBits) + units;

  const s64 mode = static_cast<s64>(rounding);
  const s64 away_from_zero = static_cast<s64>(bits < 0 ? Rounding::kDown : Rounding::kUp);
  const bool reaches_infinity = (mode == 0) | (mode == away_from_zero) | (std::abs(a) == HUGE_VAL);
  const s64 largest = reaches_infinity ? kInfinity : kInfinity - 1;
  return a != a ? 0x7fff : (bits >> 48 & 0x8000) | (magnitude < largest ? magnitude : largest);
}

template <class Source, s64 kFractionBits>
__attribute__((flatten)) void narrow_lanes(Warp& warp, const Instruction& instruction) {
  const u64* source = warp.source(instruction.operands[1]);
  const u32 threshold = instruction.flush ? kSmallestNormalFloat : 0;
  const Rounding rounding = instruction.rounding;
  warp.write(instruction.operands[0],
             [&](int lane) { return narrow<kFractionBits>(from_register<Source>(source[lane], threshold), rounding); });
}

void define_float_conversions() {
  define("to.f32", "f32", [](float a) { return a; });
  define("to.f64", "f64", [](double a) { return a; });
  define("to.f32", "f64", [](double a) { return static_cast<float>(a); });
  define("to.f64", "f32", [](float a) { return static_cast<double>(a); });
  define("to.f32", "f16", [](u32 a) { return std::bit_cast<float>(widen_half(a)); });
  define("to.f32", "bf16", [](u32 a) { return std::bit_cast<float>(a << 16); });
  define("to.f64", "f16", [](u32 a) -> double { return std::bit_cast<float>(widen_half(a)); });
  define("to.f64", "bf16", [](u32 a) -> double { return std::bit_cast<float>(a << 16); });
  define_handler("to.f16", "f32", 2, narrow_lanes<float, 10>);
  define_handler("to.f16", "f64", 2, narrow_lanes<double, 10>);
  define_handler("to.bf16", "f32", 2, narrow_lanes<float, 7>);
  define_handler("to.bf16", "f64", 2, narrow_lanes<double, 7>);
  define("flush", "f16", [](u32 a) { return a & 0x7c00 ? a : a & 0x8000; });
  define("flush", "bf16", [](u32 a) { return a & 0x7f80 ? a : a & 0x8000; });
}

}  // namespace

void define_float_handlers() {
  define_arithmetic<float, u32>("f32");
  define_arithmetic<double, u64>("f64");
  define_integer_conversions<s32>("s32");
  define_integer_conversions<u32>("u32");
  define_integer_conversions<s64>("s64");
  define_integer_conversions<u64>("u64");
  define_float_conversions();
}
