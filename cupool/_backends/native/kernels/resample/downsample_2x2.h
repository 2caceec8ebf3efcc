// The means of 2 x 2 pixels, which is what halving an image and the commonest pooling come to.
#pragma once

#include "kernels/resample/shuffles.h"

namespace cupool {
namespace {

// Bytes along the two lines. The processor's own prefetching is slow to follow them from line to line.
constexpr Index kDownsampleAhead = 1536;

// A pair of neighbours shares a lane of type `Pair`, in which the sum of four is exact. Each segment of the source
// gives as many whole pixels as it has pairs of, and the next segment's results overwrite the rest.
template <class Value, class Pair, Index kChannels>
CUPOOL_INLINE void downsample_integer_line(const char* upper, const char* lower, char* target, Index length) {
  constexpr Index kSize = sizeof(Value), kBits = 8 * kSize, kSegments = kVectorBytes / kSegmentBytes;
  constexpr Index kPairs = kSegmentBytes / sizeof(Pair), kLanes = kSegments * kPairs;
  constexpr Index kUsed = kPairs / kChannels * kChannels, kReach = (kSegments - 1) * kUsed + kPairs;
  using Pairs = typename VectorOf<Pair, kLanes>::Type;
  const auto first_tap = [](Index i) { return 2 * i - i % kChannels; };
  const auto bytes_of = [](Index tap) { return kSize == 1 ? tap : 0x0202 * tap + 0x0100; };
  Pairs control = {};
  Index starts[kSegments];
  CUPOOL_UNROLL
  for (Index segment = 0; segment < kSegments; segment++) {
    starts[segment] = 2 * kUsed * kSize * segment;
    CUPOOL_UNROLL
    for (Index i = 0; i < kUsed; i++)
      control[segment * kPairs + i] = bytes_of(first_tap(i)) | bytes_of(first_tap(i) + kChannels) << kBits;
  }

  const auto downsample_from = [&](Index start) CUPOOL_INLINE_LAMBDA {
    const auto pair_sums = [&](const char* line) CUPOOL_INLINE_LAMBDA {
      line += 2 * start * kSize;
      if (kSize > 1) prefetch<kVectorBytes>(line, kDownsampleAhead);
      const Pairs pairs = kChannels == 1 ? read<Pairs>(line) : Pairs(shuffle_segments(line, starts, Ints(control)));
      constexpr Pair kMask = (1 << kBits) - 1, kSign = Value(-1) < 0 ? 1 << (kBits - 1) : 0;
      return (((pairs & kMask) ^ kSign) - kSign) + (pairs >> kBits);
    };
    const Pairs sums = pair_sums(upper) + pair_sums(lower);
    const Pairs rounded = (sums + 1 + (sums >> 2 & 1)) >> 2;  // Ties go to even, as in every other method.
    const auto means = __builtin_convertvector(rounded, typename VectorOf<Value, kLanes>::Type);
    if constexpr (kUsed == kPairs) return write(target + start * kSize, means);
    CUPOOL_UNROLL
    for (Index i = 0; i < kSegments; i++) {
      __builtin_memcpy(target + (start + i * kUsed) * kSize, reinterpret_cast<const char*>(&means) + i * kPairs * kSize,
                       kPairs * kSize);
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
      return read<Value>(line + first_tap(done) * kSize) + read<Value>(line + (first_tap(done) + kChannels) * kSize);
    };
    const int sum = pair(upper) + pair(lower);
    write(target + done * kSize, Value((sum + 1 + (sum >> 2 & 1)) >> 2));
  }
}

template <class Value, class Pair, Index kChannels>
void downsample_2x2_integers(const Downsampling& job) {
  for (Index i = 0; i < job.lines; i++) {
    const char* upper = job.source + 2 * i * job.source_stride;
    downsample_integer_line<Value, Pair, kChannels>(upper, upper + job.source_stride,
                                                    job.target + i * job.target_stride, job.length);
  }
}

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

template <class Value, Index kChannels = kMostDownsampledChannels>
constexpr void add_downsampling(TypedKernels& kernels) {
  Downsample2x2Kernel& kernel = kernels.downsample_2x2[kChannels - 1];
  if constexpr (sizeof(Value) == sizeof(float)) {
    kernel = downsample_2x2_floats<kChannels>;
  } else if constexpr (sizeof(Value) == 1) {
    kernel = downsample_2x2_integers<Value, uint16_t, kChannels>;
  } else if constexpr (Value(-1) < 0) {
    kernel = downsample_2x2_integers<Value, int32_t, kChannels>;
  } else {
    kernel = downsample_2x2_integers<Value, uint32_t, kChannels>;
  }
  if constexpr (kChannels > 1) add_downsampling<Value, kChannels - 1>(kernels);
}

}  // namespace
}  // namespace cupool
