// Sums of any length: reductions, and the totals in double that join their runs.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

// Hardware prefetchers stop at the end of a page. This many bytes ahead cover the latency of memory.
constexpr Index kStreamAhead = 2048;
// Memory delivers more to several streams than to one, so long sums read this many parts side by side.
constexpr Index kStreams = kLinesAtOnce;

template <class Vector>
CUPOOL_INLINE double lane_total(Vector values) {
  double total = 0;
  for (size_t i = 0; i < sizeof values / sizeof values[0]; i++) total += values[i];
  return total;
}

// A vector whose lanes add up to the sum of `length` elements: from one vector to kLongestRun * 4 of them.
template <class Source>
CUPOOL_INLINE typename Source::Vector sum_in_lanes(const char* line, Index length) {
  using Vector = typename Source::Vector;
  using Mask = decltype(Vector{} != Vector{});
  constexpr Index kLanes = Source::kLanes, kBytes = kLanes * Source::kSize;
  Vector sums[4] = {};
  const char* next = line;
  for (Index blocks = length / (4 * kLanes); blocks > 0; blocks--, next += 4 * kBytes) {
    prefetch<4 * kBytes>(next, kStreamAhead);
    CUPOOL_UNROLL
    for (Index i = 0; i < 4; i++) sums[i] += Source::load(next + i * kBytes);
  }
  prefetch<3 * kBytes>(next, kStreamAhead);
  CUPOOL_UNROLL
  for (Index i = 0; i < 3; i++) {
    if ((length & (4 * kLanes - 1)) >= (i + 1) * kLanes) sums[i] += Source::load(next + i * kBytes);
  }
  Vector lane = {};
  CUPOOL_UNROLL
  for (Index i = 0; i < kLanes; i++) lane[i] = i;
  const Mask is_left = lane >= typename Source::Work(kLanes - (length & (kLanes - 1)));
  sums[3] += Vector(is_left & Mask(Source::load(line + (length - kLanes) * Source::kSize)));
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class Source>
CUPOOL_INLINE double sum_long_line(const char* line, Index length) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes, kBytes = kLanes * Source::kSize, kWidth = 2;
  // The streams leave at least one vector for the end.
  const Index turns = (length - kLanes) / (kStreams * kWidth * kLanes), stream_bytes = turns * kWidth * kBytes;
  double total = 0;
  for (Index turn = 0; turn < turns;) {
    Vector sums[kStreams][kWidth] = {};
    for (const Index stop = lesser(turn + kLongestRun, turns); turn < stop; turn++) {
      CUPOOL_UNROLL
      for (Index i = 0; i < kStreams; i++) {
        const char* next = line + i * stream_bytes + turn * kWidth * kBytes;
        prefetch<kWidth * kBytes>(next, kStreamAhead / kStreams);
        CUPOOL_UNROLL
        for (Index j = 0; j < kWidth; j++) sums[i][j] += Source::load(next + j * kBytes);
      }
    }
    total += lane_total(((sums[0][0] + sums[0][1]) + (sums[1][0] + sums[1][1])) +
                        ((sums[2][0] + sums[2][1]) + (sums[3][0] + sums[3][1])));
  }
  const Index rest = length - turns * kStreams * kWidth * kLanes;
  return total + lane_total(sum_in_lanes<Source>(line + kStreams * stream_bytes, rest));
}

template <class Source>
void sum_each_line(const char* source, Index stride, Index lines, Index length, void* sums_address) {
  using Vector = typename Source::Vector;
  using Work = typename Source::Work;
  constexpr Index kLanes = Source::kLanes, kPiece = kLongestRun * 4 * kLanes;
  Work* sums = static_cast<Work*>(sums_address);

  if (length < kLanes) {
    // A whole vector can be loaded wherever it runs into the lines that follow.
    for (Index i = 0; i < lines; i++) {
      const char* line = source + i * stride;
      const bool has_room = stride == length * Source::kSize && (lines - i) * length >= kLanes;
      const Vector values = has_room ? Source::load(line) : load_few<Source>(line, length);
      Work sum = 0;
      for (Index j = 0; j < length; j++) sum += values[j];
      sums[i] = sum;
    }
  } else if (length <= kPiece) {
    // One transposition adds up the lanes of a vector's worth of lines.
    for (Index first = 0; first < lines; first += kLanes) {
      Vector square[kLanes];
      const Index count = lesser(kLanes, lines - first);
      for (Index i = 0; i < count; i++) square[i] = sum_in_lanes<Source>(source + (first + i) * stride, length);
      for (Index i = count; i < kLanes; i++) square[i] = Vector{};
      transpose(square);
      CUPOOL_UNROLL
      for (Index i = kLanes - 1; i > 0; i--) square[(i - 1) / 2] += square[i];
      write(sums + first, square[0]);
    }
  } else {
    for (Index i = 0; i < lines; i++) sums[i] = Work(sum_long_line<Source>(source + i * stride, length));
  }
}

// The sums stay in the first-level cache while a few lines at a time stream past them.
template <class Source>
void sum_channels(const char* source, Index stride, Index lines, Index length, void* sums_address) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes, kBytes = kLanes * Source::kSize;
  Vector* sums = static_cast<Vector*>(sums_address);
  if (length < kLanes) {
    *sums = Vector{};
    for (Index first = 0; first < lines; first += kLinesAtOnce) {
      Vector sum = {};
      for (Index i = first; i < lesser(first + kLinesAtOnce, lines); i++) {
        sum += load_few<Source>(source + i * stride, length);
      }
      *sums += sum;
    }
    return;
  }

  const Index vectors = length / kLanes, last_offset = (length - kLanes) * Source::kSize;
  const Index in_stream = lines / kStreams, apart = in_stream * stride;
  const bool do_lines_touch = stride == length * Source::kSize;
  const Index ahead = do_lines_touch ? kStreamAhead / kStreams : stride;
  for (Index j = 0; j < vectors; j++) sums[j] = Vector{};
  Vector last = {};
  for (Index i = 0; i < in_stream; i++) {
    const auto tree_sum = [&](Index offset) CUPOOL_INLINE_LAMBDA {
      const char* top = source + i * stride + offset;
      return (Source::load(top) + Source::load(top + apart)) +
             (Source::load(top + 2 * apart) + Source::load(top + 3 * apart));
    };
    for (Index j = 0; j < vectors; j++) {
      if (j * kBytes % kCacheLine == 0) {
        CUPOOL_UNROLL
        for (Index k = 0; k < kStreams; k++) prefetch<1>(source + i * stride + k * apart + j * kBytes, ahead);
      }
      sums[j] += tree_sum(j * kBytes);
    }
    if (length % kLanes) last += tree_sum(last_offset);
  }
  for (Index done = kStreams * in_stream; done < lines; done++) {
    const char* line = source + done * stride;
    for (Index j = 0; j < vectors; j++) {
      prefetch<1>(line + j * kBytes, ahead);
      sums[j] += Source::load(line + j * kBytes);
    }
    last += Source::load(line + last_offset);
  }
  if (length % kLanes) write(static_cast<typename Source::Work*>(sums_address) + length - kLanes, last);
}

template <class Work>
void add_to_totals(const void* __restrict sums, Index length, double* __restrict totals) {
  for (Index i = 0; i < length; i++) totals[i] += static_cast<const Work*>(sums)[i];
}

template <class Work>
void round_totals(const double* __restrict totals, Index length, void* __restrict sums) {
  for (Index i = 0; i < length; i++) static_cast<Work*>(sums)[i] = Work(totals[i]);
}

template <class Element>
double dot(const void* values_address, const void* weights_address, Index step, Index length) {
  using Vector = typename Element::Vector;
  using Work = typename Element::Work;
  using Mask = decltype(Vector{} != Vector{});
  constexpr Index kLanes = Element::kLanes;
  const char* values = static_cast<const char*>(values_address);
  const Work* weights = static_cast<const Work*>(weights_address);
  double total = 0;
  Index done = 0;
  while (done + kLanes <= length) {
    Vector sum = {};
    for (const Index last = lesser(done + kLongestRun * kLanes, length) - kLanes; done <= last; done += kLanes) {
      const Vector weight = step ? read<Vector>(weights + done) : splat(*weights);
      const Mask used = (weight != 0) & Mask(Element::load(values + done * sizeof(Work)));
      sum = multiply_add(Vector(used), weight, sum);
    }
    total += lane_total(sum);
  }
  for (; done < length; done++) {
    const double weight = weights[done * step];
    if (weight != 0) total += weight * read<Work>(values + done * sizeof(Work));
  }
  return total;
}

}  // namespace
}  // namespace cupool
