// Finds the sums that the indices of a max name. What is left for each gradient is two loads, an addition and a store.
#pragma once

#include "kernels/elements.h"
#include "kernels/maxpool/indexed_kernels.h"

namespace cupool {
namespace {

// Clearing and storing a band interrupts the processor's own prefetching.
constexpr Index kIndicesAhead = 256;

template <int kHalf>
struct HalvesOfIndices {
  static constexpr int source(int lane) { return 2 * lane + kHalf; }
};

template <Index kIndexBytes>
CUPOOL_INLINE Bits quotients(Bits indices, uint32_t divisor, float reciprocal) {
  if constexpr (kIndexBytes == 1) return indices * (uint32_t(reciprocal * 0x1p16f) + 1) >> 16;
  // Of a position and a half, the quotient is too far from any integer for rounding to reach one.
  const Ints rounded = __builtin_convertvector((to_floats(Ints(indices)) + 0.5f) * reciprocal, Ints);
  if constexpr (kIndexBytes == 2) return Bits(rounded);
  const Ints rest = Ints(indices - Bits(rounded) * divisor);
  return Bits(rounded + (rest < 0) - (rest >= int32_t(divisor)));  // A true mask is -1.
}

template <Index kIndexBytes, int kDigits>
bool list_places(const IndexRun& given, uint32_t* list) {
  const IndexRun run = given;  // Stores cannot alias a copy, so its fields stay in registers.
  Bits any_dropped = {}, strays = {};
  CUPOOL_UNROLL
  for (Index i = 0; i < Float32::kLanes; i++) strays[i] = i;
  strays += run.first_stray;
  const auto list_from = [&](Index at) CUPOOL_INLINE_LAMBDA {
    prefetch<1>(run.prefetched, (at + kIndicesAhead) * run.prefetched_bytes);
    const char* source = run.indices + at * kIndexBytes;
    Bits indices;
    Ints is_dropped = {};
    if constexpr (kIndexBytes == sizeof(int64_t)) {
      prefetch<2 * kVectorBytes>(source, kIndicesAhead * kIndexBytes);
      const Floats front = read<Floats>(source), back = read<Floats>(source + kVectorBytes);
      indices = Bits(rearrange<HalvesOfIndices<0>>(front, back));
      is_dropped = (Bits(rearrange<HalvesOfIndices<1>>(front, back)) != 0) | (indices > run.last_index);
    } else {
      indices = Bits(kIndexBytes == 1 ? load_uint8(source) : load_uint16(source));
    }
    indices = indices < run.last_index ? indices : run.last_index;
    Bits places = read<Bits>(run.bases + at) - run.origin + indices * run.units[0];
    CUPOOL_UNROLL
    for (int i = 1; i < kDigits; i++)
      places += quotients<kIndexBytes>(indices, run.divisors[i], run.reciprocals[i]) * run.units[i];
    is_dropped |= places > run.last_place;
    if (run.plane_starts) places += read<Bits>(run.plane_starts + at);
    write(list + at, is_dropped ? strays : places);
    any_dropped |= Bits(is_dropped);
  };
  for (Index at = 0; at < run.length - Float32::kLanes; at += Float32::kLanes) list_from(at);
  list_from(run.length - Float32::kLanes);
  return any_nan(Floats(any_dropped));  // A true mask has all bits set, which is a NaN.
}

template <class Unsigned>
void zero_dropped(const char* __restrict gradients, char* __restrict kept, uint32_t* __restrict places, Index length,
                  uint32_t spread) {
  for (Index i = 0; i < length; i++) {
    const Unsigned gradient = read<Unsigned>(gradients + i * sizeof(Unsigned));
    const int32_t is_kept = -int32_t(places[i] < kDropped);
    write(kept + i * sizeof(Unsigned), Unsigned(gradient & Unsigned(is_kept)));
    places[i] &= uint32_t(is_kept) | spread;
  }
}

}  // namespace
}  // namespace cupool
