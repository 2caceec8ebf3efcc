// The means of 2 x 2 pixels of uint8, which is what halving an image comes to. Sums of four bytes are exact in 16 bits.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

typedef uint16_t Shorts __attribute__((vector_size(kVectorBytes)));
typedef uint8_t NarrowedShorts __attribute__((vector_size(kVectorBytes / 2)));

// Each window of the source gives as many whole pixels as it has pairs of, and the next window's overwrite the rest.
template <Index kChannels>
void halve_lines_of(const char* upper, const char* lower, char* target, Index length) {
  constexpr Index kWindows = kVectorBytes / kShuffleWindow, kPairs = kShuffleWindow / 2;
  constexpr Index kUsed = kPairs / kChannels * kChannels, kReach = (kWindows - 1) * kUsed + kPairs;
  const auto first_tap = [](Index i) { return 2 * i - i % kChannels; };
  Shorts control = {};
  Index starts[kWindows];
  CUPOOL_UNROLL
  for (Index window = 0; window < kWindows; window++) {
    starts[window] = 2 * kUsed * window;
    CUPOOL_UNROLL
    for (Index i = 0; i < kUsed; i++) control[window * kPairs + i] = first_tap(i) | (first_tap(i) + kChannels) << 8;
  }

  const auto halve_from = [&](Index start) CUPOOL_INLINE_LAMBDA {
    const auto pairs = [&](const char* line) CUPOOL_INLINE_LAMBDA {
      return kChannels == 1 ? read<Shorts>(line + 2 * start)
                            : Shorts(pick_bytes(line + 2 * start, starts, Ints(control)));
    };
    const Shorts a = pairs(upper), b = pairs(lower);
    const Shorts sums = ((a & 0xFF) + (a >> 8)) + ((b & 0xFF) + (b >> 8));
    const Shorts rounded = (sums + 1 + (sums >> 2 & 1)) >> 2;  // ties to even, like every other method
    const NarrowedShorts means = __builtin_convertvector(rounded, NarrowedShorts);
    if constexpr (kUsed == kPairs) return write(target + start, means);
    CUPOOL_UNROLL
    for (Index i = 0; i < kWindows; i++) {
      __builtin_memcpy(target + start + i * kUsed, reinterpret_cast<const char*>(&means) + i * kPairs, kPairs);
    }
  };
  Index done = 0;
  for (; done + kReach <= length; done += kWindows * kUsed) halve_from(done);
  if (done > 0 && done < length) {
    const Index last = (length - kReach) / kChannels * kChannels;
    halve_from(last);
    done = last + kWindows * kUsed;
  }
  for (; done < length; done++) {
    const auto pair = [&](const char* line) {
      return uint8_t(line[first_tap(done)]) + uint8_t(line[first_tap(done) + kChannels]);
    };
    const int sum = pair(upper) + pair(lower);
    target[done] = char((sum + 1 + (sum >> 2 & 1)) >> 2);
  }
}

}  // namespace
}  // namespace cupool
