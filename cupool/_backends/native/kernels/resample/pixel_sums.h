// The horizontal pass with a pixel's channels in lanes, on a few float lines at once.
//
// The lines share each run's bookkeeping and weights, which on one line would take longer than the sums of a small
// pixel. Pixels that do not fill a vector take vectors of four lanes, of which three channels leave one spare.
#pragma once

#include "kernels/resample/batches.h"
#include "kernels/resample/line_sums.h"

namespace cupool {
namespace {

// Sums `kBytes` of one output pixel of each line. `source` and `target` are offsets into the lines.
template <class Vector, Index kBytes>
struct PixelSummer {
  const char* sources[kLinesInBatch];
  char* const* targets;
  Index pixel_bytes, step;

  CUPOOL_INLINE void operator()(Index source, Index target, const float* weight, Index count) const {
    Vector sums[kLinesInBatch] = {};
    const auto add = [&]() CUPOOL_INLINE_LAMBDA {
      CUPOOL_UNROLL
      for (Index i = 0; i < kLinesInBatch; i++) {
        Vector values = {};
        __builtin_memcpy(&values, sources[i] + source, kBytes);
        sums[i] = multiply_add(values, *weight - Vector{}, sums[i]);
      }
    };
    const auto advance = [&]() CUPOOL_INLINE_LAMBDA {
      source += pixel_bytes;
      weight += step;
    };
    if (count == 2) {  // the commonest run, which has no room for a zero
      add();
      advance();
      add();
    } else {
      for (; count > 0; count--, advance()) {
        if (__builtin_expect(!is_zero(*weight), true)) add();
      }
    }
    CUPOOL_UNROLL
    for (Index i = 0; i < kLinesInBatch; i++) {
      const Vector sum = sums[i];
      __builtin_memcpy(targets[i] + target, &sum, kBytes);
    }
  }
};

// With `kIsOneVector`, a pixel has three or four channels.
template <class Vector, bool kIsOneVector>
void sum_pixel_lines(const Lines& lines, Index first_line, const PixelTable& table) {
  constexpr Index kBytes = sizeof(Vector);
  const Index pixel_bytes = table.channels * sizeof(float);
  const Index last_source = lines.source_length * sizeof(float) - kBytes;
  const Index last_target = lines.target_length * sizeof(float) - kBytes;
  const char* const* sources = lines.sources + first_line;
  const PixelSummer<Vector, kBytes> sum = {
      {sources[0], sources[1], sources[2], sources[3]}, lines.targets + first_line, pixel_bytes, table.taps.step};
  const float* weights = static_cast<const float*>(table.taps.weights);
  const Index origin = table.origin;
  Upcoming<kLinesInBatch> upcoming(lines, first_line, table.outputs);

  Index target = 0;
  for (const Run *run = table.taps.runs, *end = run + table.outputs; run < end; run++, target += pixel_bytes) {
    upcoming.fetch_next();
    const Index source = (run->first - origin) * pixel_bytes, count = run->count;
    const float* weight = weights + run->offset;
    if constexpr (!kIsOneVector) {
      for (Index done = 0; done < pixel_bytes; done += kBytes) {
        const Index part = lesser(done, pixel_bytes - kBytes);
        sum(source + part, target + part, weight, count);
      }
    } else if (__builtin_expect(
                   (source + (count - 1) * pixel_bytes <= last_source || count == 0) && target <= last_target, true)) {
      sum(source, target, weight, count);  // the next pixel overwrites a spare lane
    } else {
      const PixelSummer<Vector, 3 * sizeof(float)> sum_three = {
          {sources[0], sources[1], sources[2], sources[3]}, sum.targets, pixel_bytes, sum.step};
      sum_three(source, target, weight, count);
    }
  }
}

void sum_pixels(const Lines& lines, const PixelTable& table) {
  const auto sum = table.channels <= 4                ? sum_pixel_lines<Quad, true>
                   : table.channels < Float32::kLanes ? sum_pixel_lines<Quad, false>
                                                      : sum_pixel_lines<Floats, false>;
  for (Index done = 0; done < lines.count; done += kLinesInBatch) sum(lines, done, table);
}

}  // namespace
}  // namespace cupool
