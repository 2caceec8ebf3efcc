// What AVX2 and AVX-512 do by the same instructions, all of which work in each 16 bytes apart.
//
// The including file defines CUPOOL_X86(name) as the intrinsic of its width, and `Register` as their integer type.
#pragma once

#include "kernels/vector_types.h"

namespace cupool {
namespace {

CUPOOL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return CUPOOL_X86(fmadd_ps)(a, b, sum); }
CUPOOL_INLINE Quad multiply_add(Quad a, Quad b, Quad sum) { return _mm_fmadd_ps(a, b, sum); }

// min and max return their second operand for a NaN, which then converts to INT32_MIN. Its low half is the wanted 0.
CUPOOL_INLINE Ints round_between(Floats values, float low, float high) {
  return Ints(CUPOOL_X86(cvtps_epi32)(CUPOOL_X86(min_ps)(high - Floats{}, CUPOOL_X86(max_ps)(low - Floats{}, values))));
}

// Packing clips, but a float beyond int32 would arrive as the lowest. A NaN does, and is clipped to 0.
CUPOOL_INLINE Ints round_up_to(Floats values, float high) {
  return Ints(CUPOOL_X86(cvtps_epi32)(CUPOOL_X86(min_ps)(high - Floats{}, values)));
}

// In each four lanes: the sums of a's two pairs, then of b's.
CUPOOL_INLINE Floats add_pairs(Floats a, Floats b) {
  return CUPOOL_X86(shuffle_ps)(a, b, 0x88) + CUPOOL_X86(shuffle_ps)(a, b, 0xDD);
}

CUPOOL_INLINE Ints multiply_pairs(Ints a, Ints b) { return Ints(CUPOOL_X86(madd_epi16)(Register(a), Register(b))); }
// The same of unsigned bytes and signed ones, in int16.
CUPOOL_INLINE Shorts multiply_byte_pairs(Ints a, Ints b) {
  return Shorts(CUPOOL_X86(maddubs_epi16)(Register(a), Register(b)));
}
CUPOOL_INLINE Ints zip_front_bytes(Ints a, Ints b) { return Ints(CUPOOL_X86(unpacklo_epi8)(Register(a), Register(b))); }
CUPOOL_INLINE Ints zip_back_bytes(Ints a, Ints b) { return Ints(CUPOOL_X86(unpackhi_epi8)(Register(a), Register(b))); }
CUPOOL_INLINE Ints shuffle_bytes(Ints a, Ints control) {
  return Ints(CUPOOL_X86(shuffle_epi8)(Register(a), Register(control)));
}

// Each 16 bytes come from a place of their own. The including file defines it.
CUPOOL_INLINE Ints load_segments(const char* line, const Index* starts);
CUPOOL_INLINE Ints shuffle_segments(const char* line, const Index* starts, Ints control) {
  return shuffle_bytes(load_segments(line, starts), control);
}

CUPOOL_INLINE Segment shuffle_segment(Segment a, Segment control) {
  return Segment(_mm_shuffle_epi8(__m128i(a), __m128i(control)));
}

// Two vectors as int16.
CUPOOL_INLINE Shorts pack_shorts(Ints a, Ints b) { return Shorts(CUPOOL_X86(packs_epi32)(Register(a), Register(b))); }

// The high halves of a's lanes in the low halves, beside b's.
CUPOOL_INLINE Shorts high_halves(Ints a, Ints b) {
#if CUPOOL_VECTOR_BYTES == 64
  return Shorts(_mm512_mask_blend_epi16(0xAAAAAAAA, Register(Bits(a) >> 16), Register(b)));
#else
  return Shorts(_mm256_blend_epi16(Register(Bits(a) >> 16), Register(b), 0xAA));
#endif
}

// Each int16 times a factor of 15 fraction bits, rounded half up.
CUPOOL_INLINE Shorts scale_shorts(Shorts a, Ints factors) {
  return Shorts(CUPOOL_X86(mulhrs_epi16)(Register(a), Register(factors)));
}

// The high half of each product, without signs.
CUPOOL_INLINE Shorts multiply_high(Shorts a, Shorts b) {
  return Shorts(CUPOOL_X86(mulhi_epu16)(Register(a), Register(b)));
}

// Half a vector of bytes.
CUPOOL_INLINE Shorts load_bytes_as_shorts(const char* source) {
  return Shorts(CUPOOL_X86(cvtepu8_epi16)(read<VectorOf<long long, kVectorBytes / 16>::Type>(source)));
}

// Two vectors of int16, clipped to bytes.
CUPOOL_INLINE Ints pack_bytes(Shorts a, Shorts b) { return Ints(CUPOOL_X86(packus_epi16)(Register(a), Register(b))); }

// Packing leaves eight bytes of one vector and eight of the other in turns.
struct UnzippedPacks {
  static constexpr int source(int lane) {
    constexpr int kHalf = kVectorBytes / sizeof(float) / 2;
    return lane % kHalf / 2 * 4 + lane / kHalf * 2 + lane % 2;
  }
};

// Two vectors clipped to uint16, one after the other.
CUPOOL_INLINE Floats pack_in_order(Ints a, Ints b) {
  const Floats packed = Floats(CUPOOL_X86(packus_epi32)(Register(a), Register(b)));
  return rearrange<UnzippedPacks>(packed, packed);
}

// Four vectors as bytes. It undoes two rounds of zipping.
CUPOOL_INLINE Ints pack_clipped(const Ints* v) { return pack_bytes(pack_shorts(v[0], v[1]), pack_shorts(v[2], v[3])); }

CUPOOL_INLINE Register round_and_pack(const Floats* v) {
  const Ints whole[] = {round_up_to(v[0], 255), round_up_to(v[1], 255), round_up_to(v[2], 255), round_up_to(v[3], 255)};
  return Register(pack_clipped(whole));
}

// Transposes each square of four lanes of four vectors.
CUPOOL_INLINE void transpose_fours(Floats* rows) {
  const Floats front_ab = CUPOOL_X86(unpacklo_ps)(rows[0], rows[1]),
               back_ab = CUPOOL_X86(unpackhi_ps)(rows[0], rows[1]);
  const Floats front_cd = CUPOOL_X86(unpacklo_ps)(rows[2], rows[3]),
               back_cd = CUPOOL_X86(unpackhi_ps)(rows[2], rows[3]);
  rows[0] = CUPOOL_X86(shuffle_ps)(front_ab, front_cd, 0x44);
  rows[1] = CUPOOL_X86(shuffle_ps)(front_ab, front_cd, 0xEE);
  rows[2] = CUPOOL_X86(shuffle_ps)(back_ab, back_cd, 0x44);
  rows[3] = CUPOOL_X86(shuffle_ps)(back_ab, back_cd, 0xEE);
}

}  // namespace
}  // namespace cupool
