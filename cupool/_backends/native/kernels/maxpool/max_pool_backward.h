// Adds a dense run of float gradients to the sums that their indices name.
//
// Vectors find a piece's places first. What is left for each gradient is two loads, an addition and a store.
#pragma once

#include "kernels/elements.h"
#include "kernels/maxpool/indexed_kernels.h"

namespace cupool {
namespace {

constexpr Index kScatteredAtOnce = 256;

template <int kHalf>
struct HalvesOfIndices {
  static constexpr int source(int lane) { return 2 * lane + kHalf; }
};

// The places of one vector of gradients, and bits that are all zero where an index is small enough to have one.
struct Places {
  Bits places, excess;
};

// `kRank` is the number of digits in a position, or 0 for flat indices.
template <int kRank>
CUPOOL_INLINE Places places_at(const GradientRun& run, Index at) {
  Bits places = read<Bits>(run.bases + at) - run.origin;
  if constexpr (kRank == 0) {
    const char* indices = run.indices + at * sizeof(int64_t);
    prefetch<2 * kVectorBytes>(indices, kScatteredAtOnce * sizeof(int64_t));
    const Floats front = read<Floats>(indices), back = read<Floats>(indices + kVectorBytes);
    const Bits low = Bits(rearrange<HalvesOfIndices<0>>(front, back));
    return {places + low * run.units[0], Bits(rearrange<HalvesOfIndices<1>>(front, back)) | (low & run.beyond)};
  } else {
    const Bits positions = Bits(load_uint8(run.indices + at));
    places += positions * run.units[0];
    CUPOOL_UNROLL
    for (int i = 1; i < kRank; i++) places += (positions * run.reciprocals[i] >> 16) * run.units[i];
    return {places, Bits{}};
  }
}

// Lists the places of `count` gradients from `first` on. With care, one that has no sum becomes a zero in `kept`, for a
// sum of its lane's own so that none waits for another. Without, the result is whether there was such a one.
template <int kRank, bool kIsCareful>
CUPOOL_INLINE bool list_places(const GradientRun& run, Index first, Index count, uint32_t* list, char* kept) {
  Bits lanes = {}, largest = {}, excess = {};
  CUPOOL_UNROLL
  for (Index i = 0; i < Float32::kLanes; i++) lanes[i] = i;
  const auto list_from = [&](Index at) CUPOOL_INLINE_LAMBDA {
    prefetch<1>(run.gradients + (first + at) * sizeof(float), kScatteredAtOnce * sizeof(float));
    const Places found = places_at<kRank>(run, first + at);
    Bits places = run.plane_starts ? found.places + read<Bits>(run.plane_starts + first + at) : found.places;
    if constexpr (kIsCareful) {
      const Ints has_sum = (found.excess == 0) & (found.places <= run.last);
      places = has_sum ? places : lanes;
      write(kept + at * sizeof(float), has_sum & read<Ints>(run.gradients + (first + at) * sizeof(float)));
    }
    largest = found.places > largest ? found.places : largest;
    excess |= found.excess;
    write(list + at, places);
  };
  for (Index at = 0; at < count - Float32::kLanes; at += Float32::kLanes) list_from(at);
  list_from(count - Float32::kLanes);
  return kIsCareful ||
         any_nan(Floats((excess != 0) | (largest > run.last)));  // A true mask has all bits set, which is a NaN.
}

template <int kRank>
void list_run(const GradientRun& given, uint32_t* list) {
  const GradientRun run = given;  // Stores cannot alias a copy, so its fields stay in registers.
  for (Index done = 0; done < run.length; done += Float32::kLanes) {
    const Index at = lesser(done, run.length - Float32::kLanes);
    const Places found = places_at<kRank>(run, at);
    const Bits places = run.plane_starts ? found.places + read<Bits>(run.plane_starts + at) : found.places;
    write(list + at, places | Bits((found.excess != 0) | (found.places > run.last)));
  }
}

template <int kRank>
void scatter_run(const GradientRun& given) {
  constexpr Index kLongest = kScatteredAtOnce + Float32::kLanes;
  const GradientRun run = given;  // Stores cannot alias a copy, so its fields stay in registers.
  uint32_t places[kLongest];
  char kept[kLongest * sizeof(float)];
  const auto sum_of = [&](Index i) CUPOOL_INLINE_LAMBDA { return run.sums + size_t(places[i]) * sizeof(float); };

  for (Index first = 0, count; first < run.length; first += count) {
    count = run.length - first < kLongest ? run.length - first : kScatteredAtOnce;
    const char* gradients = run.gradients + first * sizeof(float);
    if (run.reaches_out || list_places<kRank, false>(run, first, count, places, nullptr)) {
      list_places<kRank, true>(run, first, count, places, kept);
      gradients = kept;
    } else if (run.are_windows_apart) {
#pragma GCC unroll 8
      for (Index i = 0; i < count; i++) write(sum_of(i), read<uint32_t>(gradients + i * sizeof(float)));
      continue;
    }
#pragma GCC unroll 8
    for (Index i = 0; i < count; i++) {
      char* sum = sum_of(i);
      write(sum, read<float>(sum) + read<float>(gradients + i * sizeof(float)));
    }
  }
}

}  // namespace
}  // namespace cupool
