// The kernels on 16-byte vectors, for any processor. Arm adds the few instructions that compilers do not find.
#if defined(__aarch64__)
#include <arm_neon.h>
#define CUPOOL_CAN_SHUFFLE
#endif

#define CUPOOL_VECTOR_BYTES 16
#include "kernels/vector_types.h"

namespace cupool {
namespace {

typedef uint8_t FourBytes __attribute__((vector_size(4)));
typedef uint16_t FourUnsigned __attribute__((vector_size(8)));
typedef int16_t FourSigned __attribute__((vector_size(8)));

CUPOOL_INLINE Floats select(Ints mask, Floats yes, Floats no) {
  return Floats((mask & Ints(yes)) | (~mask & Ints(no)));
}

CUPOOL_INLINE Ints load_uint16(const char* source) { return __builtin_convertvector(read<FourUnsigned>(source), Ints); }
CUPOOL_INLINE Ints load_int16(const char* source) { return __builtin_convertvector(read<FourSigned>(source), Ints); }
CUPOOL_INLINE void store_low_halves(char* target, Ints values) {
  write(target, __builtin_convertvector(values, FourUnsigned));
}

CUPOOL_INLINE bool any_nan(Floats values) {
  const Ints is_nan = values != values;
  return (is_nan[0] | is_nan[1] | is_nan[2] | is_nan[3]) != 0;
}

CUPOOL_INLINE void transpose(Floats* rows) {
  const Floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
  const Floats front_ab = {a[0], b[0], a[1], b[1]}, front_cd = {c[0], d[0], c[1], d[1]};
  const Floats back_ab = {a[2], b[2], a[3], b[3]}, back_cd = {c[2], d[2], c[3], d[3]};
  rows[0] = Floats{front_ab[0], front_ab[1], front_cd[0], front_cd[1]};
  rows[1] = Floats{front_ab[2], front_ab[3], front_cd[2], front_cd[3]};
  rows[2] = Floats{back_ab[0], back_ab[1], back_cd[0], back_cd[1]};
  rows[3] = Floats{back_ab[2], back_ab[3], back_cd[2], back_cd[3]};
}

#if defined(__aarch64__)

CUPOOL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }

CUPOOL_INLINE Ints load_uint8(const char* source) {
  const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(read<uint32_t>(source)));
  return Ints(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}

CUPOOL_INLINE Floats load_float16(const char* source) { return vcvt_f32_f16(read<float16x4_t>(source)); }
CUPOOL_INLINE void store_float16(char* target, Floats values) { write(target, vcvt_f16_f32(values)); }

CUPOOL_INLINE Ints round_between(Floats values, float low, float high) {
  return vcvtnq_s32_f32(vminq_f32(vmaxq_f32(values, vdupq_n_f32(low)), vdupq_n_f32(high)));
}

// The sums of a's two pairs of lanes, then of b's.
CUPOOL_INLINE Floats add_pairs(Floats a, Floats b) { return vpaddq_f32(a, b); }

CUPOOL_INLINE Ints shuffle_segments(const char* line, const Index* starts, Ints control) {
  return Ints(vqtbl1q_u8(read<uint8x16_t>(line + starts[0]), uint8x16_t(control)));
}

CUPOOL_INLINE Segment shuffle_segment(Segment a, Segment control) {
  return Segment(vqtbl1q_u8(uint8x16_t(a), uint8x16_t(control)));
}

constexpr SegmentShape kFloatSegments = {4, 4, 0x04040404, 0x03020100};

CUPOOL_INLINE Floats shuffle_floats(const char* line, const Index* starts, Ints control) {
  return Floats(shuffle_segments(line, starts, control));
}

#else

CUPOOL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

CUPOOL_INLINE Ints load_uint8(const char* source) {
  return __builtin_convertvector(__builtin_convertvector(read<FourBytes>(source), FourUnsigned), Ints);
}

// The difference of the two exponent biases, at its place in a float.
constexpr int32_t kRebias = (127 - 15) << 23;

CUPOOL_INLINE Floats load_float16(const char* source) {
  const Ints half = load_uint16(source), magnitude = half & 0x7FFF;
  const Ints normal = (magnitude << 13) + kRebias + ((magnitude >= 0x7C00) & kRebias);
  const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24f;
  return Floats(Bits(select(magnitude < 0x400, subnormal, Floats(normal))) | Bits(half & 0x8000) << 16);
}

CUPOOL_INLINE void store_float16(char* target, Floats values) {
  const Bits bits = Bits(values) & 0x7FFFFFFF;
  const Floats magnitude = Floats(bits);
  const Bits normal = (bits - kRebias + 0xFFF + (bits >> 13 & 1)) >> 13;
  const Bits subnormal = Bits(magnitude + 0.5f) & 0x7FF;  // beside 0.5, a float's last place is float16's
  const Ints not_finite = 0x7C00 | ((magnitude != magnitude) & 0x200);
  const Floats finite = select(magnitude < 0x1p-14f, Floats(subnormal), Floats(normal));
  const Bits half = Bits(select(magnitude < 0x1p16f, finite, Floats(not_finite)));
  store_low_halves(target, Ints(half | (Bits(values) >> 16 & 0x8000)));
}

CUPOOL_INLINE Ints round_between(Floats values, float low, float high) {
  constexpr float kNoFraction = 0x1.8p23f;  // beside this, a float's last place is 1
  values = select(values == values, values, Floats{});
  values = select(values > low, values, Floats{} + low);
  values = select(values < high, values, Floats{} + high);
  return Ints(values + kNoFraction) - Ints(Floats{} + kNoFraction);
}

#endif

CUPOOL_INLINE void store_uint8(char* target, Floats values) {
  const FourUnsigned halves = __builtin_convertvector(round_between(values, 0, 255), FourUnsigned);
  write(target, __builtin_convertvector(halves, FourBytes));
}

}  // namespace
}  // namespace cupool

#include "kernels/table.h"

constexpr cupool::Kernels cupool::kPortableKernels = cupool::kernel_table("portable");
