// Integer and bit instructions.
#include "lanewise.h"

namespace {

template <class T>
constexpr u32 kBits = 8 * sizeof(T);

// The low bits of these results depend only on the low bits of the operands, so one handler serves several widths.
void define_wrapping_arithmetic() {
  const char* integers = "s16 u16 s32 u32 s64 u64";
  const char* bits = "pred b16 b32 b64";
  define("mov", "", [](u64 a) { return a; });
  define("selp", "b16 b32 b64 s16 u16 s32 u32 s64 u64 f32 f64", [](u64 a, u64 b, u64 p) { return p & 1 ? a : b; });
  define("and", bits, [](u64 a, u64 b) { return a & b; });
  define("or", bits, [](u64 a, u64 b) { return a | b; });
  define("xor", bits, [](u64 a, u64 b) { return a ^ b; });
  define("not", bits, [](u64 a) { return ~a; });
  define("shl", "b16 b32 b64", [](u64 a, u64 count) { return count & 0xffffffc0 ? 0 : a << (count & 63); });
  define("add", integers, [](u64 a, u64 b) { return a + b; });
  define("sub", integers, [](u64 a, u64 b) { return a - b; });
  define("neg", "s16 s32 s64", [](u64 a) { return -a; });
  define("mul.lo", "s16 u16 s32 u32", [](u32 a, u32 b) { return a * b; });
  define("mul.lo", "s64 u64", [](u64 a, u64 b) { return a * b; });
  define("mad.lo", "s16 u16 s32 u32", [](u32 a, u32 b, u32 c) { return a * b + c; });
  define("mad.lo", "s64 u64", [](u64 a, u64 b, u64 c) { return a * b + c; });
}

// The assembler swaps the operands of gt and ge.
template <class T>
void define_comparisons(const char* type) {
  // Moving a value to the top of its register orders it as well as narrowing would, and takes fewer vector
  // instructions.
  using Word = std::conditional_t<std::is_signed_v<T>, s64, u64>;
  static constexpr auto top = [](u64 a) { return static_cast<Word>(a << (64 - kBits<T>)); };
  define("setp.lt", type, [](u64 a, u64 b) -> u64 { return top(a) < top(b); });
  define("setp.le", type, [](u64 a, u64 b) -> u64 { return top(a) <= top(b); });
  define("setp.eq", type, [](u64 a, u64 b) -> u64 { return top(a ^ b) == 0; });
  define("setp.ne", type, [](u64 a, u64 b) -> u64 { return top(a ^ b) != 0; });
}

template <class T, class Wide>
void define_arithmetic(const char* type) {
  define_comparisons<T>(type);
  define("min", type, [](T a, T b) { return a < b ? a : b; });
  define("max", type, [](T a, T b) { return a > b ? a : b; });
  define("mul.hi", type, [](T a, T b) -> T { return Wide{a} * b >> kBits<T>; });
  define("sad", type, [](T a, T b, T c) -> T { return c + (a < b ? b - a : a - b); });
  // The hardware does not trap on a zero divisor or an overflow, and the host would.
  define("div", type, [](T a, T b) -> T { return b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? -a : a / b; });
  define("rem", type, [](T a, T b) -> T { return b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? 0 : a % b; });
  if constexpr (sizeof(T) < 8) define("mul.wide", type, [](T a, T b) { return Wide{a} * b; });
  if constexpr (std::is_signed_v<T>) {
    define("abs", type, [](T a) -> T { return a < 0 ? -a : a; });
    define("shr", type, [](T a, u32 count) -> T { return a >> (count < kBits<T> ? count : kBits<T> - 1); });
  } else {
    define("shr", type, [](T a, u32 count) -> T { return count < kBits<T> ? a >> count : 0; });
  }
}

inline u64 low_bits(u32 count) { return count < 64 ? (u64{1} << count) - 1 : ~u64{0}; }

template <class T>
void define_field_reads(const char* type) {
  define("bfe", type, [](T a, u8 position, u8 length) -> T {
    const u64 extended = a;
    const u64 beyond = a < 0 ? ~u64{0} : 0;
    const u64 shifted = position == 0   ? extended
                        : position < 64 ? extended >> position | beyond << (64 - position)
                                        : beyond;
    const bool negative = std::is_signed_v<T> && length > 0 && shifted >> (length < 64 ? length - 1 : 63) & 1;
    return negative ? shifted | ~low_bits(length) : shifted & low_bits(length);
  });
  static constexpr auto significant_bits = [](T a) -> u32 { return std::bit_width<u64>(a < 0 ? ~a : a); };
  define("bfind", type, [](T a) -> u32 { return significant_bits(a) - 1; });
  define("bfind.shiftamt", type, [](T a) -> u32 { return significant_bits(a) ? kBits<T> - significant_bits(a) : ~0u; });
}

template <class T>
void define_bit_operations(const char* type) {
  define("popc", type, [](T a) -> u32 { return std::popcount(a); });
  define("clz", type, [](T a) -> u32 { return std::countl_zero(a); });
  define("brev", type, [](T a) {
    T reversed = 0;
    for (u32 bit = 0; bit < kBits<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
    return reversed;
  });
  define("bfi", type, [](T field, T base, u8 position, u8 length) -> T {
    if (position >= kBits<T>) return base;
    const T mask = low_bits(length) << position;
    return (base & ~mask) | (field << position & mask);
  });
}

template <class T>
void define_carries(const char* types) {
  define("carry", types, [](T a, T b, T carry) -> u32 { return T(a + b) < a || T(a + b + carry) < carry; });
  define("borrow", types, [](T a, T b, T borrow) -> u32 { return a < b || T(a - b) < borrow; });
}

inline u64 join(u32 low, u32 high) { return u64{high} << 32 | low; }

// One byte of prmt: three bits of the selector choose it, and the fourth replaces it by its sign.
inline u32 permuted_byte(u64 bytes, u64 selectors, u32 index) {
  const u64 selector = selectors >> 4 * index;
  const u32 byte = bytes >> 8 * (selector & 7) & 0xff;
  return (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * index;
}

void define_word_operations() {
  define("pack", "b8", [](u8 low, u8 high) -> u32 { return high << 8 | low; });
  define("pack", "b16", [](u16 low, u16 high) { return u32{high} << 16 | low; });
  define("pack", "b32", [](u32 low, u32 high) { return join(low, high); });
  define("shf.l.wrap", "b32", [](u32 a, u32 b, u32 count) -> u32 { return join(a, b) << (count & 31) >> 32; });
  define("shf.r.wrap", "b32", [](u32 a, u32 b, u32 count) -> u32 { return join(a, b) >> (count & 31); });
  define("shf.l.clamp", "b32",
         [](u32 a, u32 b, u32 count) -> u32 { return count < 32 ? join(a, b) << count >> 32 : a; });
  define("shf.r.clamp", "b32", [](u32 a, u32 b, u32 count) -> u32 { return count < 32 ? join(a, b) >> count : b; });
  define("min.relu", "s32", [](s32 a, s32 b) { return a < 0 || b < 0 ? 0 : a < b ? a : b; });
  define("max.relu", "s32", [](s32 a, s32 b) { return a < 0 && b < 0 ? 0 : a > b ? a : b; });
  define("mul24.lo", "u32", [](u32 a, u32 b) { return (a & 0xffffff) * (b & 0xffffff); });
  define("mul24.lo", "s32", [](s32 a, s32 b) { return (a << 8 >> 8) * (b << 8 >> 8); });
  define("prmt", "b32", [](u32 a, u32 b, u32 selectors) {
    const auto byte = [&](u32 index) { return permuted_byte(join(a, b), selectors, index); };
    return byte(0) | byte(1) | byte(2) | byte(3);
  });
  define("lop3", "b32", [](u32 a, u32 b, u32 c, u32 table) {
    const auto choose = [](u32 mask, u32 set, u32 clear) { return (mask & set) | (~mask & clear); };
    const auto by_c = [&](u32 row) { return choose(c, -(table >> (row + 1) & 1), -(table >> row & 1)); };
    return choose(a, choose(b, by_c(6), by_c(4)), choose(b, by_c(2), by_c(0)));
  });
}

template <class A, class B>
inline u32 product(u32 a, u32 a_index, u32 b, u32 b_index) {
  return s32{static_cast<A>(a >> kBits<A> * a_index)} * static_cast<B>(b >> kBits<B> * b_index);
}

template <class Byte, class Short, class B>
void define_dot_products(const char* types) {
  define("dp4a", types, [](u32 a, u32 b, u32 c) {
    const auto term = [&](u32 index) { return product<Byte, B>(a, index, b, index); };
    return c + term(0) + term(1) + term(2) + term(3);
  });
  define("dp2a.lo", types,
         [](u32 a, u32 b, u32 c) { return c + product<Short, B>(a, 0, b, 0) + product<Short, B>(a, 1, b, 1); });
  define("dp2a.hi", types,
         [](u32 a, u32 b, u32 c) { return c + product<Short, B>(a, 0, b, 2) + product<Short, B>(a, 1, b, 3); });
}

template <class T>
void define_extension(const char* type) {
  define("extend", type, [](T a) { return a; });
}

}  // namespace

void define_integer_handlers() {
  define_wrapping_arithmetic();
  define_arithmetic<s16, s32>("s16");
  define_arithmetic<u16, u32>("u16 b16");
  define_arithmetic<s32, s64>("s32");
  define_arithmetic<u32, u64>("u32 b32");
  define_arithmetic<s64, __int128>("s64");
  define_arithmetic<u64, unsigned __int128>("u64 b64");
  define_field_reads<s32>("s32");
  define_field_reads<u32>("u32");
  define_field_reads<s64>("s64");
  define_field_reads<u64>("u64");
  define_bit_operations<u32>("b32");
  define_bit_operations<u64>("b64");
  define_carries<u32>("s32 u32");
  define_carries<u64>("s64 u64");
  define_word_operations();
  define_dot_products<u8, u16, u8>("u32.u32");
  define_dot_products<u8, u16, s8>("u32.s32");
  define_dot_products<s8, s16, u8>("s32.u32");
  define_dot_products<s8, s16, s8>("s32.s32");
  define_extension<s8>("s8");
  define_extension<u8>("u8");
  define_extension<s16>("s16");
  define_extension<u16>("u16");
  define_extension<s32>("s32");
  define_extension<u32>("u32");
  define_extension<u64>("s64 u64");
}
