// Sums of bytes with float weights.
#pragma once

#include "kernels/ragged/image_rows.h"

namespace cupool {
namespace {

// `add(sums, count)` adds the next `count` taps. A long run goes in blocks, which join by Kahan's summation.
template <int kVectors, class Add>
CUPOOL_INLINE void sum_in_blocks(Floats* totals, Index count, const Add& add) {
  if (__builtin_expect(count <= kLongestRun, true)) return add(totals, count);
  Floats excess[kVectors] = {};
  for (; count > 0; count -= kLongestRun) {
    Floats sums[kVectors] = {};
    add(sums, lesser(count, kLongestRun));
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      const Floats term = sums[i] - excess[i], total = totals[i] + term;
      excess[i] = (total - totals[i]) - term;
      totals[i] = total;
    }
  }
}

// Vector i of a block has byte i of each lane. Masking in place is cheaper than widening, and scales are undone once.
template <int kBlocks>
CUPOOL_INLINE void sum_row_blocks(const RowSum& job, Index start, char* target) {
  Index k = 0;
  Floats totals[4 * kBlocks] = {};
  sum_in_blocks<4 * kBlocks>(totals, job.count, [&](Floats* sums, Index count) CUPOOL_INLINE_LAMBDA {
    for (const Index stop = k + count; k < stop; k++) {
      const Floats weight = splat(read<float>(job.weights + k));
      prefetch<kBlocks * kVectorBytes>(job.rows[k] + start, kAheadAlongRow);
      CUPOOL_UNROLL
      for (int block = 0; block < kBlocks; block++) {
        const Bits words = read<Bits>(job.rows[k] + start + block * kVectorBytes);
        const Bits bytes[4] = {words & 0xFF, words & 0xFF00, words & 0xFF0000, words >> 24};
        CUPOOL_UNROLL
        for (int i = 0; i < 4; i++)
          sums[4 * block + i] = multiply_add(to_floats(Ints(bytes[i])), weight, sums[4 * block + i]);
      }
    }
  });
  constexpr float kScales[4] = {1, 0x1p-8, 0x1p-16, 1};
  CUPOOL_UNROLL
  for (int i = 0; i < 4 * kBlocks; i++) write(target + i * kVectorBytes, totals[i] * kScales[i % 4]);
}

// The last block overlaps the one before it in the source, but not in the target.
void sum_rows_to_floats(const RowSum& given) {
  const RowSum job = given;  // a copy, which stores cannot alias
  Index done = 0;
  for (; done + 2 * kVectorBytes <= job.length; done += 2 * kVectorBytes) {
    for (Index line = 0; line < 2 * kVectorBytes; line += kCacheLine) prefetch_fresh_rows(job, done + line);
    sum_row_blocks<2>(job, done, job.target + done * sizeof(float));
  }
  for (; done < job.length; done += kVectorBytes) {
    prefetch_fresh_rows(job, lesser(done + kVectorBytes, job.length - 1));
    sum_row_blocks<1>(job, lesser(done, job.length - kVectorBytes), job.target + done * sizeof(float));
  }
}

void load_float_tile(const char* const* given, Index length, Index begin, Index end, void* tile) {
  const char* lines[kTileLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kTileLines; i++) lines[i] = given[i];
  for (Index done = begin - begin % kVectorBytes; done < end; done += kVectorBytes) {
    Floats* place = static_cast<Floats*>(tile) + (lesser(done, length - kVectorBytes) - begin);
    for (Index part = 0; part < 4; part++) {
      Floats square[kTileLines];
      CUPOOL_UNROLL
      for (Index i = 0; i < kTileLines; i++)
        square[i] = read<Floats>(lines[i] + (done + part * kTileLines) * sizeof(float));
      transpose(square);
      CUPOOL_UNROLL
      for (Index i = 0; i < kTileLines; i++) write(place + 4 * i + part, square[i]);
    }
  }
}

template <int kChannels>
void sum_float_pixels(const PixelRuns& given, const float* affine, void* target, Index step) {
  const PixelRuns runs = given;
  Floats scales[kChannels], offsets[kChannels];
  CUPOOL_UNROLL
  for (int c = 0; c < kChannels; c++) scales[c] = splat(affine[c]), offsets[c] = splat(affine[kChannels + c]);
  const auto sum_pixel = [&](Index i, Index taps) CUPOOL_INLINE_LAMBDA {
    const int32_t* weight = runs.weights + i * (runs.longest + 1);
    const Floats* pixel = static_cast<const Floats*>(runs.tile) + (Index(runs.first[i]) * kChannels - runs.origin);
    const auto add = [&](Floats* sums, Index count) CUPOOL_INLINE_LAMBDA {
      for (Index k = 0; k < count; k++, weight++, pixel += kChannels) {
        const Floats weights = splat(read<float>(weight));
        CUPOOL_UNROLL
        for (int c = 0; c < kChannels; c++) sums[c] = multiply_add(read<Floats>(pixel + c), weights, sums[c]);
      }
    };
    Floats totals[kChannels] = {};
    sum_in_blocks<kChannels>(totals, taps, add);
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) {
      write(static_cast<Floats*>(target) + i * step + c, multiply_add(totals[c], scales[c], offsets[c]));
    }
  };
  // Short runs are all read as far as the longest, except where that would pass the inputs, after which may be a NaN.
  Index i = 0;
  const Index stop = Index(runs.first[runs.outputs - 1]) + runs.count[runs.outputs - 1];
  if (runs.longest <= kLongestUnrolled) {
    with_count(runs.longest, [&](Index count) CUPOOL_INLINE_LAMBDA {
      for (; i < runs.outputs && runs.first[i] + count <= stop; i++) sum_pixel(i, count);
    });
  }
  for (; i < runs.outputs; i++) sum_pixel(i, runs.count[i]);
}

template <class Target>
void store_float_tile(const TileStore& given) {
  const TileStore job = given;
  for (Index done = 0; done < job.length; done += kTileLines) {
    const Index start = lesser(done, job.length - kTileLines);
    const Floats* sums = static_cast<const Floats*>(job.sums) + start * job.spacing;
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) square[i] = read<Floats>(sums + i * job.spacing);
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      char* target = job.lines[i] + job.offset + start * Target::kSize;
      Target::store(target, square[i]);
      prefetch<1>(target, job.ahead);
    }
  }
}

}  // namespace
}  // namespace cupool
