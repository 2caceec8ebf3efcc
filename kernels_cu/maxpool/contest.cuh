// The running maxima of a pack of channels in registers, each with a number that says where it came from.
//
// Halves stay in pairs, and their numbers too: that halves the instructions and the registers.
#pragma once

#include "maxpool/maxima.cuh"

template <class T>
struct Pair {
  uint32 bits;
};

// All ones in each half in which `later` beats `best`.
template <class T>
__device__ inline uint32 beaten_halves(Pair<T> later, Pair<T> best) {
  const auto rivals = widen(same_bits<Pack<T, 2>>(later)), holders = widen(same_bits<Pack<T, 2>>(best));
  return (beats(rivals.at[0], holders.at[0]) ? 0xffff : 0) | (beats(rivals.at[1], holders.at[1]) ? 0xffff0000 : 0);
}

__device__ inline uint32 beaten_halves(Pair<float16> later, Pair<float16> best) {
  uint32 is_greater, is_nan;
  asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(later.bits), "r"(best.bits));
  asm("set.nan.u32.f16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(later.bits));
  return is_greater | is_nan;
}

#if __CUDA_ARCH__ >= 900
__device__ inline uint32 beaten_halves(Pair<bfloat16> later, Pair<bfloat16> best) {
  uint32 is_greater, is_nan;
  asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(is_greater) : "r"(later.bits), "r"(best.bits));
  asm("set.nan.u32.bf16x2 %0, %1, %1;" : "=r"(is_nan) : "r"(later.bits));
  return is_greater | is_nan;
}
#endif

__device__ inline uint32 select_bits(uint32 mask, uint32 if_set, uint32 if_clear) {
  uint32 bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(mask), "r"(if_set), "r"(if_clear));
  return bits;
}

template <class Value>
__device__ inline void challenge(Value& best, uint32& number, Value later, uint32 later_number) {
  const bool is_beaten = beats(later, best);
  best = is_beaten ? later : best;
  number = is_beaten ? later_number : number;
}

template <class T>
__device__ inline void challenge(Pair<T>& best, uint32& number, Pair<T> later, uint32 later_number) {
  const uint32 is_beaten = beaten_halves(later, best);
  best.bits = select_bits(is_beaten, later.bits, best.bits);
  number = select_bits(is_beaten, later_number, number);
}

// Where nobody asks which one won.
template <class Value>
__device__ inline void challenge(Value& best, Value later) {
  uint32 number = 0;
  challenge(best, number, later, 0);
}

#if __CUDA_ARCH__ >= 800
__device__ inline void challenge(float& best, float later) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(later)); }
__device__ inline void challenge(Pair<float16>& best, Pair<float16> later) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(best.bits) : "r"(later.bits));
}
__device__ inline void challenge(Pair<bfloat16>& best, Pair<bfloat16> later) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(best.bits) : "r"(later.bits));
}
#endif

// What one register holds.
template <class T>
struct Contestant {
  using Type = Key<T>;
  static constexpr int kElements = 1;
};
template <>
struct Contestant<float16> {
  using Type = Pair<float16>;
  static constexpr int kElements = 2;
};
template <>
struct Contestant<bfloat16> {
  using Type = Pair<bfloat16>;
  static constexpr int kElements = 2;
};

// Numbers are below 2^16.
template <class T, int N, bool IsNumbered>
struct Winners {
  using Unit = typename Contestant<T>::Type;
  static constexpr bool kInPairs = Contestant<T>::kElements == 2;
  static constexpr int kUnits = kInPairs ? (N + 1) / 2 : N;
  // Multiplies a number into every element of a unit.
  static constexpr uint32 kEach = kInPairs && N > 1 ? 0x10001 : 1;

  Pack<Unit, kUnits> units;
  uint32 numbers[kUnits];

  Winners() = default;

  template <class NumberOf>
  __device__ Winners(const Pack<T, N>& pack, NumberOf number_of) {
    if constexpr (!kInPairs) {
#pragma unroll
      for (int i = 0; i < N; ++i) units.at[i] = pack.at[i];
    } else if constexpr (N == 1) {
      units.at[0].bits = pack.at[0].bits;
    } else {
      units = same_bits<Pack<Unit, kUnits>>(pack);
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      numbers[i] = kEach == 1 ? number_of(i) : number_of(2 * i) + (number_of(2 * i + 1) << 16);
    }
  }

  __device__ void renumber(uint32 addend) {
#pragma unroll
    for (uint32& number : numbers) number += addend * kEach;
  }

  __device__ void update_max(const Winners& later) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if constexpr (IsNumbered) {
        challenge(units.at[i], numbers[i], later.units.at[i], later.numbers[i]);
      } else {
        challenge(units.at[i], later.units.at[i]);
      }
    }
  }

  __device__ Pack<T, N> values() const {
    Pack<T, N> pack;
    if constexpr (!kInPairs) {
#pragma unroll
      for (int i = 0; i < N; ++i) pack.at[i] = units.at[i];
    } else if constexpr (N == 1) {
      pack.at[0].bits = units.at[0].bits;
    } else {
      pack = same_bits<Pack<T, N>>(units);
    }
    return pack;
  }

  __device__ uint32 number(int i) const { return kEach == 1 ? numbers[i] : uint16(numbers[i / 2] >> i % 2 * 16); }

  // The numbers less `origin`, where that leaves less than 256.
  __device__ Pack<uint8, N> bytes(uint32 origin) const {
    if constexpr (N < 4) {
      Pack<uint8, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack.at[i] = number(i) - origin;
      return pack;
    } else {
      const auto pair = [&](int i) {
        return (kInPairs ? numbers[i] : __byte_perm(numbers[2 * i], numbers[2 * i + 1], 0x5410)) - origin * 0x10001;
      };
      Pack<uint32, N / 4> vectors;
#pragma unroll
      for (int i = 0; i < N / 4; ++i) vectors.at[i] = __byte_perm(pair(2 * i), pair(2 * i + 1), 0x6420);
      return same_bits<Pack<uint8, N>>(vectors);
    }
  }
};
