// The kernels for AVX2 with FMA and F16C.
//
// Shuffles stay inside 16-byte halves, and halves move by insertion: crossing them is slow on several processors.
#if defined(__x86_64__)
#include <immintrin.h>

#define CUPOOL_VECTOR_BYTES 32
#define CUPOOL_CAN_SHUFFLE
#define CUPOOL_CAN_MASK_LOADS
#define CUPOOL_CAN_STREAM
#define CUPOOL_CAN_PAIR_BYTES
#define CUPOOL_X86(name) _mm256_##name
using Register = __m256i;
#include "kernels/x86_layer.h"

namespace cupool {
namespace {

CUPOOL_INLINE bool any_nan(Floats values) { return _mm256_movemask_ps(Floats(values != values)) != 0; }

CUPOOL_INLINE Ints load_uint8(const char* source) {
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(source))));
}
CUPOOL_INLINE Ints load_uint16(const char* source) { return Ints(_mm256_cvtepu16_epi32(read<__m128i>(source))); }
CUPOOL_INLINE Ints load_int16(const char* source) { return Ints(_mm256_cvtepi16_epi32(read<__m128i>(source))); }
CUPOOL_INLINE Floats load_float16(const char* source) { return _mm256_cvtph_ps(read<__m128i>(source)); }

// A lane whose weight is zero gets zero, and touches no memory.
CUPOOL_INLINE Floats load_weighted(const float* source, Floats weights) {
  return _mm256_maskload_ps(source, __m256i(weights != 0));
}

CUPOOL_INLINE void store_uint8(char* target, Floats values) {
  const __m256i whole = __m256i(round_up_to(values, 255));
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  write(target, _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
}

CUPOOL_INLINE void store_four_uint8(char* target, const Floats* vectors) {
  const __m256i bytes = round_and_pack(vectors);
  const __m128i fronts = _mm256_castsi256_si128(bytes), backs = _mm256_extracti128_si256(bytes, 1);
  write(target, _mm_unpacklo_epi32(fronts, backs));
  write(target + 16, _mm_unpackhi_epi32(fronts, backs));
}

CUPOOL_INLINE void store_low_halves(char* target, Ints values) {
  const __m256i low = __m256i(values & 0xFFFF);
  write(target, _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

CUPOOL_INLINE void store_float16(char* target, Floats values) {
  write(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

// In pieces, since allocators align arrays to 16 bytes only.
CUPOOL_INLINE void stream(char* target, Floats values) {
  _mm_stream_ps(reinterpret_cast<float*>(target), _mm256_castps256_ps128(values));
  _mm_stream_ps(reinterpret_cast<float*>(target + 16), _mm256_extractf128_ps(values, 1));
}

CUPOOL_INLINE Floats front_halves(Floats a, Floats b) { return _mm256_insertf128_ps(a, _mm256_castps256_ps128(b), 1); }
CUPOOL_INLINE Floats back_halves(Floats a, Floats b) {
  return _mm256_blend_ps(_mm256_castps128_ps256(_mm256_extractf128_ps(a, 1)), b, 0xF0);
}

CUPOOL_INLINE void transpose(Floats* rows) {
  transpose_fours(rows);
  transpose_fours(rows + 4);
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) {
    const Floats a = rows[i], b = rows[i + 4];
    rows[i] = front_halves(a, b);
    rows[i + 4] = back_halves(a, b);
  }
}

CUPOOL_INLINE Ints load_segments(const char* line, const Index* starts) {
  const __m256i front = _mm256_castsi128_si256(read<__m128i>(line + starts[0]));
  return Ints(_mm256_inserti128_si256(front, read<__m128i>(line + starts[1]), 1));
}

constexpr SegmentShape kFloatSegments = {4, 4, 0x04040404, 0x03020100};

CUPOOL_INLINE Floats shuffle_floats(const char* line, const Index* starts, Ints control) {
  return Floats(shuffle_segments(line, starts, control));
}

// Zipping works in each 16 bytes apart. This puts the four vectors that come of it in the bytes' order.
CUPOOL_INLINE void order_zipped(Floats* vectors) {
  const Floats a = vectors[0], b = vectors[1], c = vectors[2], d = vectors[3];
  vectors[0] = front_halves(a, b);
  vectors[1] = front_halves(c, d);
  vectors[2] = back_halves(a, b);
  vectors[3] = back_halves(c, d);
}

}  // namespace
}  // namespace cupool

#include "kernels/table.h"

constexpr cupool::Kernels cupool::kAvx2Kernels = cupool::kernel_table("avx2");
#endif
