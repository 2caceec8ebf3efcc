// The horizontal pass with an output in each lane, whose taps a masked load puts straight into their lanes.
//
// A step costs half as much as one that shuffles, but serves only the lanes whose taps lie as far apart as the lanes
// do. That is most lanes where outputs are about one spread apart, and where a vector holds only a few pixels.
#pragma once

#include "kernels/resample/shuffles.h"

namespace cupool {
namespace {

// With eight parts, two vectors have four parts each, and an output has a sum in two neighbouring fours of lanes.
template <int kHalf>
struct HalvesOfEightParts {
  static constexpr int source(int output) {
    constexpr int kInPart = Float32::kLanes / 8;
    const int part = output / kInPart;
    return part / 4 * Float32::kLanes + (output % kInPart * 2 + kHalf) * 4 + part % 4;
  }
};

struct MaskedLoader {
  using Sum = Floats;
  static constexpr Index kGroups = 1, kEntries = Float32::kLanes, kSpreadLimit = kWidestSpread;
  static constexpr bool kCanPair = false;

  CUPOOL_INLINE MaskedLoader(const int32_t* starts, const int32_t* lanes)
      : weights(read<Floats>(lanes)), start(*starts) {}

  CUPOOL_INLINE Floats add(const char* line, Floats sum) const {
    const uintptr_t address = reinterpret_cast<uintptr_t>(line) + start;  // perhaps outside every array
    return multiply_add(load_weighted(reinterpret_cast<const float*>(address), weights), weights, sum);
  }

  template <Index kParts>
  static CUPOOL_INLINE Floats join(Floats a, Floats b) {
    if constexpr (kParts == 8) return rearrange<HalvesOfEightParts<0>>(a, b) + rearrange<HalvesOfEightParts<1>>(a, b);
    return add_pairs(a, b);
  }

  template <Index kParts>
  static CUPOOL_INLINE Floats in_order(Floats block) {
    if constexpr (kParts == 2 || kParts == 4) return rearrange<OutputsOfParts<kParts>>(block, block);
    return block;
  }

  Floats weights;
  Index start;
};

}  // namespace
}  // namespace cupool
