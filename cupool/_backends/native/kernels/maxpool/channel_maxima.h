// Maxima with channels in lanes. A few vectors of one output's channels stay in registers while all its taps go by.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

enum class Numbering { kNone, kOfTaps, kCarried };

// With a number and a sum for each, this many vectors fit sixteen registers.
constexpr int kMostChannelVectors = 4;

// The last vector starts `last` bytes after the first, and may overlap its neighbour.
template <class As, Numbering kNumbering, int kVectors, bool kIsCareful>
CUPOOL_INLINE void find_maxima(const Maxima& job, const char* corner, TapRange rows, TapRange columns, Index last,
                               ArgMax<As, kIsCareful>* argmaxes) {
  using Numbers = typename As::Numbers;
  const auto numbers_at = [&](const char* tap, Numbers of_tap) CUPOOL_INLINE_LAMBDA {
    return kNumbering == Numbering::kCarried ? of_tap + read<Numbers>(tap + job.carried) : of_tap;
  };
  const auto place = [&](int i) CUPOOL_INLINE_LAMBDA { return i > 0 && i == kVectors - 1 ? last : i * kVectorBytes; };
  const Index spacing = job.columns.stride * job.columns.dilation;
  const Index drift = job.is_one_run ? kVectors * kVectorBytes - spacing : 0;
  const Numbers tap_unit = As::repeat(job.columns.tap_unit);
  corner += columns.offset;
  rows.number += columns.number;

  const Numbers first_number = As::repeat(job.layers->number + rows.number);
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) {
    argmaxes[i].start(numbers_at(corner + job.layers->offset + rows.offset + place(i), first_number));
  }
  for_each_line<0>(job, corner, rows, [&](const char* tap, Index number) CUPOOL_INLINE_LAMBDA {
    Numbers of_tap = As::repeat(number);
    Index ahead = job.ahead + (job.is_one_run ? (tap - job.source) * (columns.count - 1) : 0);
    for (Index left = columns.count;; tap += spacing, of_tap += tap_unit) {
      prefetch<kVectors * kVectorBytes>(tap, ahead);
      ahead += drift;
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) {
        argmaxes[i].template update_max<kNumbering != Numbering::kNone>(read<typename As::Vector>(tap + place(i)),
                                                                        numbers_at(tap + place(i), of_tap));
      }
      if (--left == 0) break;
    }
  });
}

// The same for one vector of a window that has `kSide` rows and columns in one layer. On so few channels, the loops
// above would take longer than the comparing.
template <class As, bool kIsNumbered, int kSide>
CUPOOL_INLINE void find_square_maximum(const Maxima& job, const char* corner, TapRange rows, TapRange columns,
                                       ArgMax<As, false>& argmax) {
  const Index spacing = job.columns.stride * job.columns.dilation;
  rows = {rows.offset + columns.offset + job.layers->offset, kSide, rows.number + columns.number + job.layers->number};
  argmax.start(As::repeat(rows.number));
  for_each_line<kSide>(job, corner, rows, [&](const char* line, Index number) CUPOOL_INLINE_LAMBDA {
    typename As::Vector in_line = -typename As::Vector{};
    CUPOOL_UNROLL
    for (Index k = 0; k < kSide; k++) {
      const auto candidates = read<typename As::Vector>(line + k * spacing);
      argmax.template compare<kIsNumbered>(candidates, As::repeat(number + k * job.columns.tap_unit));
      in_line += candidates;
    }
    argmax.watch(in_line);
  });
}

template <int kWidth>
struct Mirroring {
  static constexpr int source(int lane) { return Float32::kLanes - kWidth - lane / kWidth * kWidth + lane % kWidth; }
};

// `values` and `numbers` are the offsets of an output's first channel.
template <class As, bool kIsNumbered, class Found>
CUPOOL_INLINE void store_maxima(const Maxima& job, Index values, Index numbers, Index channel, Found found) {
  if (job.is_mirrored) {
    const auto mirrored = [](auto lanes) CUPOOL_INLINE_LAMBDA {
      return decltype(lanes)(rearrange<Mirroring<As::kSize / sizeof(float)>>(Floats(lanes), Floats(lanes)));
    };
    found.values = mirrored(found.values), found.numbers = mirrored(found.numbers);
    channel = job.channels - As::kLanes - channel;
  }
  write(job.values + values + channel * As::kSize, found.values);
  if constexpr (kIsNumbered)
    store_numbers<As>(job.numbers + numbers + channel * job.number_bytes, found.numbers, job.number_bytes);
}

template <class As>
__attribute__((noinline)) void redo_channels(const Maxima& job, Index row, Index column, Index channel) {
  const char* corner = job.source + channel * As::kSize;
  const TapRange rows = taps_of(job.rows, row), columns = taps_of(job.columns, column);
  ArgMax<As, true> argmax;
  if (job.carried) {
    find_maxima<As, Numbering::kCarried, 1>(job, corner, rows, columns, 0, &argmax);
  } else {
    find_maxima<As, Numbering::kOfTaps, 1>(job, corner, rows, columns, 0, &argmax);
  }
  const Index values = row * job.rows.value_stride + column * job.columns.value_stride;
  const Index numbers = row * job.rows.number_stride + column * job.columns.number_stride;
  job.numbers ? store_maxima<As, true>(job, values, numbers, channel, argmax)
              : store_maxima<As, false>(job, values, numbers, channel, argmax);
}

template <class As, Numbering kNumbering, int kVectors>
void max_of_groups(const Maxima& given) {
  const Maxima job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  constexpr Index kGroup = kVectors * As::kLanes;
  constexpr bool kUnrolls = kVectors == 1 && As::kSize == sizeof(float) && kNumbering != Numbering::kCarried;
  const Index last_group = greater(job.channels - kGroup, 0);
  const Index last = lesser(kGroup, greater(job.channels, As::kLanes)) - As::kLanes;
  for (Index row = 0; row < job.rows.outputs; row++) {
    const TapRange rows = taps_of(job.rows, row);
    const Index side = job.layer_count == 1 ? rows.count : 0;
    Index values = row * job.rows.value_stride, numbers = row * job.rows.number_stride;
    for (Index column = 0; column < job.columns.outputs; column++) {
      const TapRange columns = taps_of(job.columns, column);
      for (Index done = 0;; done = lesser(done + kGroup, last_group)) {
        const Index group = job.is_mirrored ? last_group - done : done;  // The target is written in order.
        prefetch<kVectors * kVectorBytes>(job.values + values + done * As::kSize, job.ahead);
        if (kNumbering != Numbering::kNone && job.number_bytes == sizeof(int64_t))
          prefetch<kGroup * sizeof(int64_t)>(job.numbers + numbers + done * sizeof(int64_t), job.ahead);
        ArgMax<As, false> argmaxes[kVectors];
        const char* corner = job.source + group * As::kSize;
        if (kUnrolls && side == 2 && columns.count == 2) {
          find_square_maximum<As, kNumbering != Numbering::kNone, 2>(job, corner, rows, columns, argmaxes[0]);
        } else if (kUnrolls && side == 3 && columns.count == 3) {
          find_square_maximum<As, kNumbering != Numbering::kNone, 3>(job, corner, rows, columns, argmaxes[0]);
        } else {
          find_maxima<As, kNumbering, kVectors>(job, corner, rows, columns, last * As::kSize, argmaxes);
        }
        typename As::Vector sum = argmaxes[0].sum;
        CUPOOL_UNROLL
        for (int i = 0; i < kVectors; i++) {
          const Index channel = group + (i > 0 && i == kVectors - 1 ? last : i * As::kLanes);
          store_maxima<As, kNumbering != Numbering::kNone>(job, values, numbers, channel, argmaxes[i]);
          if (i > 0) sum += argmaxes[i].sum;
        }
        if (needs_care<As>(sum)) {
          for (int i = 0; i < kVectors; i++)
            redo_channels<As>(given, row, column, group + lesser(i * As::kLanes, last));
        }
        if (kVectors == 1 || done == last_group) break;
      }
      values += job.columns.value_stride;
      numbers += job.columns.number_stride;
    }
  }
}

template <class As, Numbering kNumbering>
void max_of_even_groups(const Maxima& job) {
  const Index vectors = (job.channels + As::kLanes - 1) / As::kLanes;
  if constexpr (As::kSize == sizeof(float)) {
    const Index groups = (vectors + kMostChannelVectors - 1) / kMostChannelVectors;
    if (vectors > 3 * groups) return max_of_groups<As, kNumbering, 4>(job);
    if (vectors > 2 * groups) return max_of_groups<As, kNumbering, 3>(job);
  }
  return vectors > 1 ? max_of_groups<As, kNumbering, 2>(job) : max_of_groups<As, kNumbering, 1>(job);
}

template <class As>
void max_along_channels(const Maxima& job) {
  if (!job.numbers) return max_of_even_groups<As, Numbering::kNone>(job);
  return job.carried ? max_of_even_groups<As, Numbering::kCarried>(job)
                     : max_of_even_groups<As, Numbering::kOfTaps>(job);
}

}  // namespace
}  // namespace cupool
