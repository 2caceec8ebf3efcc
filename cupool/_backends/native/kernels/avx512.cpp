// The kernels for AVX-512 F, BW, DQ and VL.
#if defined(__x86_64__)
#if !defined(__clang__)
// GCC 12 warns of the undefined vectors in its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#define CUPOOL_VECTOR_BYTES 64
#define CUPOOL_CAN_PICK
#define CUPOOL_CAN_MASK_LOADS
#define CUPOOL_CAN_STREAM
#define CUPOOL_CAN_PAIR_BYTES
#include "vector_types.h"

namespace cupool {
namespace {

CUPOOL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
CUPOOL_INLINE Quad multiply_add(Quad a, Quad b, Quad sum) { return _mm_fmadd_ps(a, b, sum); }
CUPOOL_INLINE bool any_nan(Floats values) { return _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q) != 0; }

CUPOOL_INLINE Ints load_uint8(const char* source) { return Ints(_mm512_cvtepu8_epi32(read<__m128i>(source))); }
CUPOOL_INLINE Ints load_uint16(const char* source) { return Ints(_mm512_cvtepu16_epi32(read<__m256i>(source))); }
CUPOOL_INLINE Ints load_int16(const char* source) { return Ints(_mm512_cvtepi16_epi32(read<__m256i>(source))); }
CUPOOL_INLINE Floats load_float16(const char* source) { return _mm512_cvtph_ps(read<__m256i>(source)); }

// A lane whose weight is zero gets zero, and touches no memory.
CUPOOL_INLINE Floats load_weighted(const float* source, Floats weights) {
  return _mm512_maskz_loadu_ps(_mm512_cmpneq_ps_mask(weights, Floats{}), source);
}

CUPOOL_INLINE Ints round_between(Floats values, float low, float high) {
  return Ints(_mm512_cvtps_epi32(_mm512_min_ps(_mm512_max_ps(values, _mm512_set1_ps(low)), _mm512_set1_ps(high))));
}

CUPOOL_INLINE void store_uint8(char* target, Floats values) {
  write(target, _mm512_cvtepi32_epi8(__m512i(round_between(values, 0, 255))));
}
CUPOOL_INLINE void store_four_uint8(char* target, const Floats* vectors) {
  // Packing clips, but a float beyond int32 would arrive as the lowest.
  const auto whole = [&](int i) { return _mm512_cvtps_epi32(_mm512_min_ps(vectors[i], _mm512_set1_ps(255))); };
  const __m512i bytes =
      _mm512_packus_epi16(_mm512_packs_epi32(whole(0), whole(1)), _mm512_packs_epi32(whole(2), whole(3)));
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  write(target, _mm512_permutexvar_epi32(__m512i(order), bytes));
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
  for (int i = 0; i < 16; i += 4) {
    const Floats front_ab = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
    const Floats back_ab = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    const Floats front_cd = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const Floats back_cd = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
    rows[i] = _mm512_shuffle_ps(front_ab, front_cd, 0x44);
    rows[i + 1] = _mm512_shuffle_ps(front_ab, front_cd, 0xEE);
    rows[i + 2] = _mm512_shuffle_ps(back_ab, back_cd, 0x44);
    rows[i + 3] = _mm512_shuffle_ps(back_ab, back_cd, 0xEE);
  }
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) transpose_quarters(rows + i, 4);
}

constexpr Picking kPicking = {16, 32, 1, 0};

CUPOOL_INLINE Floats pick(const char* line, const Index* starts, Ints control) {
  const __mmask16 is_used = _mm512_cmpge_epi32_mask(__m512i(control), _mm512_setzero_si512());
  const char* window = line + starts[0];
  return _mm512_maskz_permutex2var_ps(is_used, read<Floats>(window), __m512i(control),
                                      read<Floats>(window + kVectorBytes));
}

CUPOOL_INLINE Ints pick_bytes(const char* line, const Index* starts, Ints control) {
  __m512i windows = _mm512_castsi128_si512(read<__m128i>(line + starts[0]));
  windows = _mm512_inserti32x4(windows, read<__m128i>(line + starts[1]), 1);
  windows = _mm512_inserti32x4(windows, read<__m128i>(line + starts[2]), 2);
  windows = _mm512_inserti32x4(windows, read<__m128i>(line + starts[3]), 3);
  return Ints(_mm512_shuffle_epi8(windows, __m512i(control)));
}

// In each four lanes: the sums of a's two pairs, then of b's.
CUPOOL_INLINE Floats add_pairs(Floats a, Floats b) {
  return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xDD);
}

CUPOOL_INLINE Ints multiply_pairs(Ints a, Ints b) { return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
CUPOOL_INLINE Ints zip_front_bytes(Ints a, Ints b) { return Ints(_mm512_unpacklo_epi8(__m512i(a), __m512i(b))); }
CUPOOL_INLINE Ints zip_back_bytes(Ints a, Ints b) { return Ints(_mm512_unpackhi_epi8(__m512i(a), __m512i(b))); }
CUPOOL_INLINE Ints shuffle_bytes(Ints a, Ints control) {
  return Ints(_mm512_shuffle_epi8(__m512i(a), __m512i(control)));
}

// Two vectors as int16, in each 16 bytes apart.
CUPOOL_INLINE Ints pack_shorts(Ints a, Ints b) { return Ints(_mm512_packs_epi32(__m512i(a), __m512i(b))); }

// Four vectors as bytes, in each 16 bytes apart. It undoes two rounds of zipping.
CUPOOL_INLINE Ints pack_clipped(const Ints* v) {
  return Ints(_mm512_packus_epi16(_mm512_packs_epi32(__m512i(v[0]), __m512i(v[1])),
                                  _mm512_packs_epi32(__m512i(v[2]), __m512i(v[3]))));
}

// Zipping works in each 16 bytes apart. This puts the four vectors that come of it in the bytes' order.
CUPOOL_INLINE void order_zipped(Floats* vectors) { transpose_quarters(vectors, 1); }

}  // namespace
}  // namespace cupool

#include "table.h"

constexpr cupool::Kernels cupool::kAvx512Kernels = cupool::kernel_table("avx512");
#endif
