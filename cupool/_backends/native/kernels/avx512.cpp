// The kernels for AVX-512 F, BW, DQ and VL.
#if defined(__x86_64__)
#if !defined(__clang__)
// GCC 12 warns of the undefined vectors in its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#define CUPOOL_VECTOR_BYTES 64
#define CUPOOL_CAN_SHUFFLE
#define CUPOOL_CAN_MASK_LOADS
#define CUPOOL_CAN_STREAM
#define CUPOOL_CAN_PAIR_BYTES
#define CUPOOL_X86(name) _mm512_##name
using Register = __m512i;
#include "kernels/x86_layer.h"

namespace cupool {
namespace {

CUPOOL_INLINE bool any_nan(Floats values) { return _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q) != 0; }

CUPOOL_INLINE Ints load_uint8(const char* source) { return Ints(_mm512_cvtepu8_epi32(read<__m128i>(source))); }
CUPOOL_INLINE Ints load_uint16(const char* source) { return Ints(_mm512_cvtepu16_epi32(read<__m256i>(source))); }
CUPOOL_INLINE Ints load_int16(const char* source) { return Ints(_mm512_cvtepi16_epi32(read<__m256i>(source))); }
CUPOOL_INLINE Floats load_float16(const char* source) { return _mm512_cvtph_ps(read<__m256i>(source)); }

// A lane whose weight is zero gets zero, and touches no memory.
CUPOOL_INLINE Floats load_weighted(const float* source, Floats weights) {
  return _mm512_maskz_loadu_ps(_mm512_cmpneq_ps_mask(weights, Floats{}), source);
}

CUPOOL_INLINE void store_uint8(char* target, Floats values) {
  write(target, _mm512_cvtepi32_epi8(__m512i(round_between(values, 0, 255))));
}
CUPOOL_INLINE void store_four_uint8(char* target, const Floats* vectors) {
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  write(target, _mm512_permutexvar_epi32(__m512i(order), round_and_pack(vectors)));
}
CUPOOL_INLINE void store_low_halves(char* target, Ints values) {
  write(target, _mm512_cvtepi32_epi16(__m512i(values)));
}
CUPOOL_INLINE void store_float16(char* target, Floats values) {
  write(target, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

// In pieces, since allocators align arrays to 16 bytes only.
CUPOOL_INLINE void stream(char* target, Floats values) {
  _mm_stream_ps(reinterpret_cast<float*>(target), _mm512_castps512_ps128(values));
  _mm_stream_ps(reinterpret_cast<float*>(target + 16), _mm512_extractf32x4_ps(values, 1));
  _mm_stream_ps(reinterpret_cast<float*>(target + 32), _mm512_extractf32x4_ps(values, 2));
  _mm_stream_ps(reinterpret_cast<float*>(target + 48), _mm512_extractf32x4_ps(values, 3));
}

// Transposes four vectors, `spacing` apart, as a square of their 16-byte quarters.
CUPOOL_INLINE void transpose_quarters(Floats* vectors, int spacing) {
  const Floats a = vectors[0], b = vectors[spacing], c = vectors[2 * spacing], d = vectors[3 * spacing];
  const Floats front_ab = _mm512_shuffle_f32x4(a, b, 0x44), back_ab = _mm512_shuffle_f32x4(a, b, 0xEE);
  const Floats front_cd = _mm512_shuffle_f32x4(c, d, 0x44), back_cd = _mm512_shuffle_f32x4(c, d, 0xEE);
  vectors[0] = _mm512_shuffle_f32x4(front_ab, front_cd, 0x88);
  vectors[spacing] = _mm512_shuffle_f32x4(front_ab, front_cd, 0xDD);
  vectors[2 * spacing] = _mm512_shuffle_f32x4(back_ab, back_cd, 0x88);
  vectors[3 * spacing] = _mm512_shuffle_f32x4(back_ab, back_cd, 0xDD);
}

CUPOOL_INLINE void transpose(Floats* rows) {
  CUPOOL_UNROLL
  for (int i = 0; i < 16; i += 4) transpose_fours(rows + i);
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) transpose_quarters(rows + i, 4);
}

constexpr SegmentShape kFloatSegments = {16, 32, 1, 0};

CUPOOL_INLINE Floats shuffle_floats(const char* line, const Index* starts, Ints control) {
  const __mmask16 is_used = _mm512_cmpge_epi32_mask(__m512i(control), _mm512_setzero_si512());
  const char* segment = line + starts[0];
  return _mm512_maskz_permutex2var_ps(is_used, read<Floats>(segment), __m512i(control),
                                      read<Floats>(segment + kVectorBytes));
}

CUPOOL_INLINE Ints load_segments(const char* line, const Index* starts) {
  __m512i segments = _mm512_castsi128_si512(read<__m128i>(line + starts[0]));
  segments = _mm512_inserti32x4(segments, read<__m128i>(line + starts[1]), 1);
  segments = _mm512_inserti32x4(segments, read<__m128i>(line + starts[2]), 2);
  return Ints(_mm512_inserti32x4(segments, read<__m128i>(line + starts[3]), 3));
}

// Zipping works in each 16 bytes apart. This puts the four vectors that come of it in the bytes' order.
CUPOOL_INLINE void order_zipped(Floats* vectors) { transpose_quarters(vectors, 1); }

}  // namespace
}  // namespace cupool

#include "kernels/table.h"

constexpr cupool::Kernels cupool::kAvx512Kernels = cupool::kernel_table("avx512", &kAvx2Kernels);
#endif
