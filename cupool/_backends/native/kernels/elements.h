// Each element type as a struct that loads and stores one vector of its accumulator type.
#pragma once

#include "kernels/vector_types.h"

namespace cupool {
namespace {

constexpr Index kCacheLine = 64;

template <Index kBytes, bool kInteger = false>
struct SummedAsFloat {
  using Accumulator = float;
  using Vector = Floats;
  static constexpr bool kIsInteger = kInteger, kIsUnsigned = kInteger;
  static constexpr Index kSize = kBytes;
  static constexpr Index kLanes = kVectorBytes / sizeof(float);
};

CUPOOL_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

struct Float16 : SummedAsFloat<2> {
  static CUPOOL_INLINE Floats load(const char* source) { return load_float16(source); }
  static CUPOOL_INLINE void store(char* target, Floats values) { store_float16(target, values); }
};

struct Bfloat16 : SummedAsFloat<2> {
  static CUPOOL_INLINE Floats load(const char* source) { return Floats(Bits(load_uint16(source)) << 16); }
  static CUPOOL_INLINE void store(char* target, Floats values) { store_low_halves(target, to_pack(values)); }
  static CUPOOL_INLINE Ints to_pack(Floats values) {
    const Bits bits = Bits(values), rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return values != values ? 0x7FC0 + Ints{} : Ints(rounded);
  }
};

struct Float32 : SummedAsFloat<4> {
  static CUPOOL_INLINE Floats load(const char* source) { return read<Floats>(source); }
  static CUPOOL_INLINE void store(char* target, Floats values) { write(target, values); }
};

template <class Element>
constexpr bool kIsFloat32 = Element::kSize == sizeof(float);

struct Uint8 : SummedAsFloat<1, true> {
  static CUPOOL_INLINE Floats load(const char* source) { return to_floats(load_uint8(source)); }
  static CUPOOL_INLINE void store(char* target, Floats values) { store_uint8(target, values); }
  static CUPOOL_INLINE Floats before_store(Floats values) { return values; }
};

struct SnappedUint8 : Uint8 {
  static CUPOOL_INLINE void store(char* target, Floats values) { store_uint8(target, before_store(values)); }
  static CUPOOL_INLINE Floats before_store(Floats values) {
    constexpr float kShift = 0x1.8p24f * kSnapRadius;  // Beside this, a float's last place is twice the radius.
    return (values + kShift) - kShift;
  }
};

struct Uint16 : SummedAsFloat<2, true> {
  static CUPOOL_INLINE Floats load(const char* source) { return to_floats(load_uint16(source)); }
  static CUPOOL_INLINE void store(char* target, Floats values) {
    store_low_halves(target, round_between(values, 0, 65535));
  }
#ifdef CUPOOL_CAN_PAIR_BYTES
  static CUPOOL_INLINE Ints to_pack(Floats values) { return round_up_to(values, 65535); }
#endif
};

struct Int16 : SummedAsFloat<2, true> {
  static constexpr bool kIsUnsigned = false;
  static CUPOOL_INLINE Floats load(const char* source) { return to_floats(load_int16(source)); }
  static CUPOOL_INLINE void store(char* target, Floats values) {
    store_low_halves(target, round_between(values, -32768, 32767));
  }
  static CUPOOL_INLINE Ints to_pack(Floats values) { return round_between(values, -32768, 32767) & 0xFFFF; }
};

struct Float64 {
  using Accumulator = double;
  using Vector = Doubles;
  static constexpr bool kIsInteger = false;
  static constexpr Index kSize = 8;
  static constexpr Index kLanes = kVectorBytes / sizeof(double);
  static CUPOOL_INLINE Doubles load(const char* source) { return read<Doubles>(source); }
  static CUPOOL_INLINE void store(char* target, Doubles values) { write(target, values); }
};

// Whether an element has `to_pack`, which gives lanes that are its bits once they are clipped to uint16.
template <class Element, class = void>
constexpr bool kIsPacked = false;
template <class Element>
constexpr bool kIsPacked<Element, decltype(void(&Element::to_pack))> = true;

template <class Element, int kVectors>
CUPOOL_INLINE void store_vectors(char* target, const typename Element::Vector* vectors) {
#ifdef CUPOOL_CAN_PAIR_BYTES
  if constexpr (Element::kSize == 1 && kVectors % 4 == 0) {
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i += 4) {
      const Floats four[] = {Element::before_store(vectors[i]), Element::before_store(vectors[i + 1]),
                             Element::before_store(vectors[i + 2]), Element::before_store(vectors[i + 3])};
      store_four_uint8(target + i * Element::kLanes, four);
    }
    return;
  }
  if constexpr (kIsPacked<Element> && kVectors % 2 == 0) {
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i += 2)
      write(target + i * kVectorBytes / 2,
            pack_in_order(Element::to_pack(vectors[i]), Element::to_pack(vectors[i + 1])));
    return;
  }
#endif
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) Element::store(target + i * Element::kLanes * Element::kSize, vectors[i]);
}

// Subtracting zero changes no value, so compilers leave only the broadcast.
CUPOOL_INLINE Floats splat(float value) { return value - Floats{}; }
CUPOOL_INLINE Doubles splat(double value) { return value - Doubles{}; }

CUPOOL_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles sum) { return a * b + sum; }
CUPOOL_INLINE bool any_nan(Doubles values) {
  return any_nan(Floats(values != values));
}  // A true mask has all bits set, which is a NaN.

// Of each two neighbouring groups of kWidth floats, the first (or with kIsSecond the second) of both vectors.
template <int kWidth, bool kIsSecond>
struct GroupsOfBoth {
  static constexpr int source(int lane) {
    return (lane & ~kWidth) + kIsSecond * kWidth + (lane & kWidth ? kVectorBytes / sizeof(float) : 0);
  }
};

// Swaps the corners of ever larger squares. Going through memory would stall on store forwarding.
template <int kSide = 1>
CUPOOL_INLINE void transpose(Doubles* rows) {
  CUPOOL_UNROLL
  for (Index i = 0; i < Float64::kLanes; i++) {
    if (i & kSide) continue;
    const Floats a = Floats(rows[i]), b = Floats(rows[i + kSide]);
    rows[i] = Doubles(rearrange<GroupsOfBoth<2 * kSide, false>>(a, b));
    rows[i + kSide] = Doubles(rearrange<GroupsOfBoth<2 * kSide, true>>(a, b));
  }
  if constexpr (2 * kSide < Float64::kLanes) transpose<2 * kSide>(rows);
}

// Copies fewer elements than a vector has, in pieces of fixed sizes.
template <class Element>
CUPOOL_INLINE void copy_few(char* target, const char* source, Index count) {
  Index done = 0;
  CUPOOL_UNROLL
  for (Index piece = 8; piece > 0; piece /= 2) {
    if (piece < Element::kLanes && (count & piece)) {
      __builtin_memcpy(target + done, source + done, piece * Element::kSize);
      done += piece * Element::kSize;
    }
  }
}

// The first `bytes` of a word, which are fewer than 8. The others are zero.
CUPOOL_INLINE uint64_t load_part_of_word(const char* source, Index bytes) {
  const auto ends = [&](auto piece) CUPOOL_INLINE_LAMBDA {
    const auto placed = [&](Index at) CUPOOL_INLINE_LAMBDA {
      const Index shift = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? at : 8 - at - sizeof piece;
      return uint64_t(read<decltype(piece)>(source + at)) << 8 * shift;
    };
    return placed(0) | placed(bytes - sizeof piece);
  };
  return bytes >= 4 ? ends(uint32_t{}) : bytes >= 2 ? ends(uint16_t{}) : bytes ? ends(uint8_t{}) : 0;
}

// The lanes from `count` on are zero. The vector is put together in registers: a load would have to wait for narrower
// stores to reach the cache.
template <class Element>
typename Element::Vector load_few_unmasked(const char* source, Index count) {
  constexpr Index kWords = kVectorBytes / 8;
  const Index bytes = count * Element::kSize;
  const uint64_t part = load_part_of_word(source + (bytes & -8), bytes & 7);
  typename VectorOf<uint64_t, kWords>::Type words = {};
  CUPOOL_UNROLL
  for (Index i = 0; i < kWords; i++) {
    if (8 * i < Element::kLanes * Element::kSize)
      words[i] = i < bytes / 8 ? read<uint64_t>(source + 8 * i) : i == bytes / 8 ? part : 0;
  }
  return Element::load(reinterpret_cast<const char*>(&words));
}

template <class Element>
CUPOOL_INLINE typename Element::Vector load_few(const char* source, Index count) {
#ifdef CUPOOL_CAN_MASK_LOADS
  if constexpr (Element::kSize >= sizeof(float)) {
    Ints lanes;
    CUPOOL_UNROLL
    for (int i = 0; i < kVectorBytes / 4; i++) lanes[i] = 4 * i;
    const Floats is_read = Floats(lanes < int32_t(count * Element::kSize));
    return typename Element::Vector(load_weighted(reinterpret_cast<const float*>(source), is_read));
  }
#endif
  return load_few_unmasked<Element>(source, count);
}

template <class Element>
CUPOOL_INLINE void store_few(char* target, typename Element::Vector values, Index count) {
  char padded[kVectorBytes];
  Element::store(padded, values);
  copy_few<Element>(target, padded, count);
}

// The address may lie outside every array, so it is found without pointer arithmetic.
template <Index kBytes>
CUPOOL_INLINE void prefetch(const char* address, Index ahead) {
  CUPOOL_UNROLL
  for (Index offset = 0; offset < kBytes; offset += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + ahead + offset));
  }
}

}  // namespace
}  // namespace cupool
