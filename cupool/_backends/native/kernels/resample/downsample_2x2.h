// The means of 2 x 2 pixels, which is what halving an image and the commonest pooling come to.
#pragma once

#include "kernels/resample/shuffles.h"

namespace cupool {
namespace {

typedef uint16_t Shorts __attribute__((vector_size(kVectorBytes)));
typedef uint8_t NarrowedShorts __attribute__((vector_size(kVectorBytes / 2)));

// Sums of four bytes are exact in 16 bits. Each segment of the source gives as many whole pixels as it has pairs of,
// and the next segment's overwrite the rest.
template <Index kChannels>
CUPOOL_INLINE void downsample_byte_line(const char* upper, const char* lower, char* target, Index length) {
  constexpr Index kSegments = kVectorBytes / kSegmentBytes, kPairs = kSegmentBytes / 2;
  constexpr Index kUsed = kPairs / kChannels * kChannels, kReach = (kSegments - 1) * kUsed + kPairs;
  const auto first_tap = [](Index i) { return 2 * i - i % kChannels; };
  Shorts control = {};
  Index starts[kSegments];
  CUPOOL_UNROLL
  for (Index segment = 0; segment < kSegments; segment++) {
    starts[segment] = 2 * kUsed * segment;
    CUPOOL_UNROLL
    for (Index i = 0; i < kUsed; i++) control[segment * kPairs + i] = first_tap(i) | (first_tap(i) + kChannels) << 8;
  }

  const auto downsample_from = [&](Index start) CUPOOL_INLINE_LAMBDA {
    const auto pairs = [&](const char* line) CUPOOL_INLINE_LAMBDA {
      return kChannels == 1 ? read<Shorts>(line + 2 * start)
                            : Shorts(shuffle_segments(line + 2 * start, starts, Ints(control)));
    };
    const Shorts a = pairs(upper), b = pairs(lower);
    const Shorts sums = ((a & 0xFF) + (a >> 8)) + ((b & 0xFF) + (b >> 8));
    const Shorts rounded = (sums + 1 + (sums >> 2 & 1)) >> 2;  // ties to even, like every other method
    const NarrowedShorts means = __builtin_convertvector(rounded, NarrowedShorts);
    if constexpr (kUsed == kPairs) return write(target + start, means);
    CUPOOL_UNROLL
    for (Index i = 0; i < kSegments; i++) {
      __builtin_memcpy(target + start + i * kUsed, reinterpret_cast<const char*>(&means) + i * kPairs, kPairs);
    }
  };
  Index done = 0;
  for (; done + kReach <= length; done += kSegments * kUsed) downsample_from(done);
  if (done > 0 && done < length) {
    const Index last = (length - kReach) / kChannels * kChannels;
    downsample_from(last);
    done = last + kSegments * kUsed;
  }
  for (; done < length; done++) {
    const auto pair = [&](const char* line) {
      return uint8_t(line[first_tap(done)]) + uint8_t(line[first_tap(done) + kChannels]);
    };
    const int sum = pair(upper) + pair(lower);
    target[done] = char((sum + 1 + (sum >> 2 & 1)) >> 2);
  }
}

template <Index kChannels>
void downsample_2x2_bytes(const Downsampling& job) {
  for (Index i = 0; i < job.lines; i++) {
    const char* upper = job.source + 2 * i * job.source_stride;
    downsample_byte_line<kChannels>(upper, upper + job.source_stride, job.target + i * job.target_stride, job.length);
  }
}

// Bytes along the two lines. The processor's own prefetching is slow to follow them from line to line.
constexpr Index kDownsampleAhead = 1536;

template <class Vector, Index kBytes = sizeof(Vector)>
CUPOOL_INLINE Vector quarter_of_both(const char* upper, Index stride) {
  Vector a = {}, b = {};
  __builtin_memcpy(&a, upper, kBytes);
  __builtin_memcpy(&b, upper + stride, kBytes);
  return multiply_add(b, 0.25f - Vector{}, a * 0.25f);
}

// Makes a vector of single channels, or else a pixel in four lanes of which it reads and writes `kBytes`.
template <Index kChannels, Index kBytes>
CUPOOL_INLINE void downsample_float_block(const char* upper, Index stride, char* target) {
  if constexpr (kChannels == 1 && kBytes == kVectorBytes) {
    const Floats sums =
        add_pairs(quarter_of_both<Floats>(upper, stride), quarter_of_both<Floats>(upper + kBytes, stride));
    write(target, rearrange<OutputsOfParts<2>>(sums, sums));
  } else {
    const Quad sum = quarter_of_both<Quad, kBytes>(upper, stride) +
                     quarter_of_both<Quad, kBytes>(upper + kChannels * sizeof(float), stride);
    __builtin_memcpy(target, &sum, kBytes);
  }
}

template <Index kChannels>
void downsample_2x2_floats(const Downsampling& given) {
  constexpr Index kPixel = kChannels * sizeof(float), kBlock = kChannels == 1 ? kVectorBytes : sizeof(Quad);
  constexpr Index kStep = kChannels == 1 ? kBlock : kPixel, kAtOnce = kChannels == 1 ? 1 : 4;
  const Downsampling job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index bytes = job.length * sizeof(float), stride = job.source_stride;
  // Where lines lie end to end, a block may run over into the next, which is made later.
  const bool do_lines_touch = job.target_stride == bytes && stride >= 2 * bytes && stride <= 2 * bytes + kPixel;
  for (Index line = 0; line < job.lines; line++) {
    const char* upper = job.source + 2 * line * stride;
    char* target = job.target + line * job.target_stride;
    const Index room = do_lines_touch ? (job.lines - line) * bytes : bytes, end = lesser(bytes, room - kBlock + 1);
    Index at = 0;
    for (; at + (kAtOnce - 1) * kStep < end; at += kAtOnce * kStep) {
      prefetch<2 * kAtOnce * kStep>(upper + 2 * at, kDownsampleAhead);
      prefetch<2 * kAtOnce * kStep>(upper + 2 * at + stride, kDownsampleAhead);
      CUPOOL_UNROLL
      for (Index i = 0; i < kAtOnce; i++) {
        downsample_float_block<kChannels, kBlock>(upper + 2 * (at + i * kStep), stride, target + at + i * kStep);
      }
    }
    for (; kAtOnce > 1 && at < end; at += kStep)
      downsample_float_block<kChannels, kBlock>(upper + 2 * at, stride, target + at);
    for (; at < bytes; at += kPixel) downsample_float_block<kChannels, kPixel>(upper + 2 * at, stride, target + at);
  }
}

}  // namespace
}  // namespace cupool
