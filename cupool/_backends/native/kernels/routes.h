// Adds a dense run of float gradients to the sums that their indices name.
//
// Vectors find a piece's places first. What is left for each gradient is two loads, an addition and a store.
#pragma once

#include "elements.h"
#include "indexed_kernels.h"

namespace cupool {
namespace {

constexpr Index kRoutedAtOnce = 256;

template <int kHalf>
struct WordsOfIndices {
  static constexpr int source(int lane) { return 2 * lane + kHalf; }
};

// `kRank` is the number of digits in a position, or 0 for flat indices.
template <int kRank>
void route_run(const GradientRun& given) {
  constexpr Index kLanes = Float32::kLanes, kIndexBytes = kRank ? 1 : 8;
  const GradientRun run = given;  // a copy, which stores cannot alias
  Bits lanes = {};
  CUPOOL_UNROLL
  for (Index i = 0; i < kLanes; i++) lanes[i] = i;
  uint32_t places[kRoutedAtOnce + kLanes];
  float gradients[kRoutedAtOnce + kLanes];

  for (Index first = 0, count; first < run.length; first += count) {
    count = run.length - first < kRoutedAtOnce + kLanes ? run.length - first : kRoutedAtOnce;
    Ints are_all_inside = ~Ints{};
    const auto find_places = [&](Index at) CUPOOL_INLINE_LAMBDA {
      const char *index = run.indices + (first + at) * kIndexBytes, *gradient = run.gradients + (first + at) * 4;
      Bits place = read<Bits>(run.bases + first + at) - run.origin;
      Ints is_inside = ~Ints{};
      if constexpr (kRank == 0) {
        const Floats front = read<Floats>(index), back = read<Floats>(index + kVectorBytes);
        const Bits low = Bits(rearrange<WordsOfIndices<0>>(front, back));
        is_inside = (Bits(rearrange<WordsOfIndices<1>>(front, back)) | (low & run.beyond)) == 0;
        place += low * run.units[0];
        prefetch<kLanes * kIndexBytes>(index, kRoutedAtOnce * kIndexBytes);
      } else {
        const Bits position = Bits(load_uint8(index));
        place += position * run.units[0];
        CUPOOL_UNROLL
        for (int i = 1; i < kRank; i++) place += (position * run.reciprocals[i] >> 16) * run.units[i];
      }
      prefetch<1>(gradient, kRoutedAtOnce * sizeof(float));
      is_inside &= place <= run.last;
      are_all_inside &= is_inside;
      // The others add zero, each to a sum of its own so that none waits for another.
      write(places + at, is_inside ? place : lanes);
      write(gradients + at, is_inside & read<Ints>(gradient));
    };
    for (Index at = 0; at < count - kLanes; at += kLanes) find_places(at);
    find_places(count - kLanes);

    if (run.are_windows_apart && !any_nan(Floats(~are_all_inside))) {  // all bits set are a NaN
#pragma GCC unroll 8
      for (Index i = 0; i < count; i++)
        write(run.sums + size_t(places[i]) * sizeof(float), read<uint32_t>(gradients + i));
      continue;
    }
#pragma GCC unroll 8
    for (Index i = 0; i < count; i++) {
      char* sum = run.sums + size_t(places[i]) * sizeof(float);
      write(sum, read<float>(sum) + gradients[i]);
    }
  }
}

}  // namespace
}  // namespace cupool
