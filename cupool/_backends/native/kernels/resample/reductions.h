// Sums of any length: reductions, and the totals in double that join their runs.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// Hardware prefetchers stop at the end of a page. This many bytes ahead cover the latency of memory.
constexpr Index kStreamAhead = 2048;
// Memory delivers more to several streams than to one, so long sums read this many parts side by side.
constexpr Index kStreams = kLinesAtOnce;
// Such streams keep memory busy by themselves, unless converting their elements holds the loads back.
template <class Source>
constexpr bool kIsPrefetched = Source::kSize < sizeof(float);

// As a tree, whose additions do not wait for each other.
template <class Vector>
CUPOOL_INLINE double lane_total(Vector values) {
  constexpr Index kLanes = sizeof values / sizeof values[0];
  typedef double Wide __attribute__((vector_size(kLanes * sizeof(double))));
  const Wide wide = __builtin_convertvector(values, Wide);
  double sums[kLanes];
  __builtin_memcpy(sums, &wide, sizeof sums);
  CUPOOL_UNROLL
  for (Index half = kLanes / 2; half > 0; half /= 2) {
    CUPOOL_UNROLL
    for (Index i = 0; i < half; i++) sums[i] += sums[i + half];
  }
  return sums[0];
}

// For each of `kLines` lines that lie `apart`, a vector whose lanes add up to the sum of `length` elements: from one
// vector to kLongestRun * 2 of them.
template <class Source, Index kLines>
CUPOOL_INLINE void sum_in_lanes(const char* line, Index apart, Index length, typename Source::Vector* totals) {
  using Vector = typename Source::Vector;
  using Mask = decltype(Vector{} != Vector{});
  constexpr Index kLanes = Source::kLanes, kBytes = kLanes * Source::kSize;
  Vector sums[kLines][2] = {};
  const char* next = line;
  for (Index blocks = length / (2 * kLanes); blocks > 0; blocks--, next += 2 * kBytes) {
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) {
      if (kIsPrefetched<Source>) prefetch<2 * kBytes>(next + i * apart, kStreamAhead / kStreams);
      sums[i][0] += Source::load(next + i * apart);
      sums[i][1] += Source::load(next + i * apart + kBytes);
    }
  }
  if (length & kLanes) {
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) sums[i][0] += Source::load(next + i * apart);
  }
  if (const Index left = length & (kLanes - 1)) {
    Vector lane = {};
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) lane[i] = i;
    const Mask is_left = lane >= typename Source::Accumulator(kLanes - left);
    const char* last = line + (length - kLanes) * Source::kSize;
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) sums[i][1] += Vector(is_left & Mask(Source::load(last + i * apart)));
  }
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) totals[i] = sums[i][0] + sums[i][1];
}

// One transposition adds up the lanes of a vector's worth of lines.
template <class Vector, Index kLanes>
CUPOOL_INLINE Vector total_of_each(Vector (&square)[kLanes]) {
  transpose(square);
  CUPOOL_UNROLL
  for (Index i = kLanes - 1; i > 0; i--) square[(i - 1) / 2] += square[i];
  return square[0];
}

// Lines of one vector to kLongestRun * 2 of them. Each stream has a share of the lines.
template <class Source, class Total>
CUPOOL_INLINE void sum_short_lines(const char* source, Index stride, Index lines, Index length, Total* sums) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes;
  const auto store = [&](Index line, Vector totals) CUPOOL_INLINE_LAMBDA {
    const auto wide = __builtin_convertvector(totals, typename VectorOf<Total, Source::kLanes>::Type);
    __builtin_memcpy(sums + line, &wide, sizeof wide);
  };
  const Index share = lines / (kStreams * kLanes) * kLanes;
  for (Index first = 0; first < share; first += kLanes) {
    Vector squares[kStreams][kLanes];
    for (Index i = 0; i < kLanes; i++) {
      Vector totals[kStreams];
      sum_in_lanes<Source, kStreams>(source + (first + i) * stride, share * stride, length, totals);
      CUPOOL_UNROLL
      for (Index k = 0; k < kStreams; k++) squares[k][i] = totals[k];
    }
    for (Index k = 0; k < kStreams; k++) store(k * share + first, total_of_each(squares[k]));
  }
  for (Index first = kStreams * share; first < lines; first += kLanes) {
    Vector square[kLanes] = {};
    for (Index i = 0; i < lesser(kLanes, lines - first); i++) {
      sum_in_lanes<Source, 1>(source + (first + i) * stride, 0, length, square + i);
    }
    store(first, total_of_each(square));
  }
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
        if (kIsPrefetched<Source>) prefetch<kWidth * kBytes>(next, kStreamAhead / kStreams);
        CUPOOL_UNROLL
        for (Index j = 0; j < kWidth; j++) sums[i][j] += Source::load(next + j * kBytes);
      }
    }
    total += lane_total(((sums[0][0] + sums[0][1]) + (sums[1][0] + sums[1][1])) +
                        ((sums[2][0] + sums[2][1]) + (sums[3][0] + sums[3][1])));
  }
  const Index rest = length - turns * kStreams * kWidth * kLanes;
  Vector last;
  sum_in_lanes<Source, 1>(line + kStreams * stream_bytes, 0, rest, &last);
  return total + lane_total(last);
}

// Of at least one vector of bytes. The two of each 16-bit lane are added to it, while that cannot wrap around.
CUPOOL_INLINE double sum_bytes(const char* line, Index length) {
  using Pairs = VectorOf<uint16_t, kVectorBytes / 2>::Type;
  using Bytes = VectorOf<uint8_t, kVectorBytes>::Type;
  constexpr Index kPiece = 128 * kVectorBytes;
  const auto pairs_of = [](Bytes bytes) CUPOOL_INLINE_LAMBDA {
#ifdef CUPOOL_CAN_PAIR_BYTES
    return Pairs(multiply_byte_pairs(Ints(bytes), Ints(Bytes{} + 1)));
#else
    return (Pairs(bytes) & 0xFF) + (Pairs(bytes) >> 8);
#endif
  };
  const auto lanes_of = [](Pairs sums) CUPOOL_INLINE_LAMBDA { return (Bits(sums) & 0xFFFF) + (Bits(sums) >> 16); };
  const Index stream = length < kShortestCutLine ? 0 : length / (kStreams * kVectorBytes) * kVectorBytes;
  double total = 0;
  for (Index done = 0; done < stream;) {
    Pairs sums[kStreams] = {};
    for (const Index stop = lesser(done + kPiece, stream); done < stop; done += kVectorBytes) {
      CUPOOL_UNROLL
      for (Index i = 0; i < kStreams; i++) sums[i] += pairs_of(read<Bytes>(line + i * stream + done));
    }
    total += lane_total(Ints(lanes_of(sums[0]) + lanes_of(sums[1]) + lanes_of(sums[2]) + lanes_of(sums[3])));
  }
  // What the streams leave is too short to overflow a lane.
  const Index whole = length & -kVectorBytes;
  Bytes numbers;
  for (Index i = 0; i < kVectorBytes; i++) numbers[i] = i;
  Bits lanes = lanes_of(
      pairs_of(read<Bytes>(line + length - kVectorBytes) & Bytes(numbers >= uint8_t(kVectorBytes - (length - whole)))));
  for (Index done = kStreams * stream; done < whole;) {
    Pairs even = {}, odd = {};
    const Index stop = lesser(done + kPiece, whole);
#pragma GCC unroll 2
    for (; done + kVectorBytes < stop; done += 2 * kVectorBytes)
      even += pairs_of(read<Bytes>(line + done)), odd += pairs_of(read<Bytes>(line + done + kVectorBytes));
    if (done < stop) even += pairs_of(read<Bytes>(line + done));
    done = stop;
    lanes += lanes_of(even + odd);
  }
  return total + lane_total(Ints(lanes));
}

template <class Source, class Accumulator>
void sum_each_line(const char* source, Index stride, Index lines, Index length, void* sums_address) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes, kPiece = kLongestRun * 2 * kLanes;
  // A float holds the sum of 256 integers of 16 bits exactly.
  constexpr Index kLongestShortLine =
      sizeof(Accumulator) == sizeof(double) && Source::kSize == 2 && kPiece > 256 ? 256 : kPiece;
  Accumulator* sums = static_cast<Accumulator*>(sums_address);

  if (length < kLanes) {
    // A whole vector can be loaded wherever it runs into the lines that follow.
    for (Index i = 0; i < lines; i++) {
      const char* line = source + i * stride;
      const bool has_room = stride == length * Source::kSize && (lines - i) * length >= kLanes;
      const Vector values = has_room ? Source::load(line) : load_few<Source>(line, length);
      typename Source::Accumulator sum = 0;
      for (Index j = 0; j < length; j++) sum += values[j];
      sums[i] = sum;
    }
  } else if (Source::kSize == 1 && length >= 4 * kVectorBytes) {
    for (Index i = 0; i < lines; i++) sums[i] = Accumulator(sum_bytes(source + i * stride, length));
  } else if (length <= kLongestShortLine) {
    sum_short_lines<Source>(source, stride, lines, length, sums);
  } else {
    // Lines of a few pages are too short to be cut into streams, so each stream has a share of the lines.
    const Index share = length * Source::kSize < kShortestCutLine ? lines / kStreams : 0;
    for (Index i = 0; i < share; i++) {
      double totals[kStreams] = {};
      for (Index done = 0, piece; done < length; done += piece) {
        piece = length - done <= kPiece ? length - done : lesser(kPiece, length - done - kLanes);
        Vector parts[kStreams];
        sum_in_lanes<Source, kStreams>(source + i * stride + done * Source::kSize, share * stride, piece, parts);
        for (Index k = 0; k < kStreams; k++) totals[k] += lane_total(parts[k]);
      }
      for (Index k = 0; k < kStreams; k++) sums[k * share + i] = Accumulator(totals[k]);
    }
    for (Index i = kStreams * share; i < lines; i++)
      sums[i] = Accumulator(sum_long_line<Source>(source + i * stride, length));
  }
}

// The sums stay in the first-level cache while a few lines at a time stream past them.
template <class Source>
void sum_channels(const char* source, Index stride, Index lines, Index length, void* sums_address) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes, kBytes = kLanes * Source::kSize, kAtOnce = 4;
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
    Index j = 0;
    for (; j + kAtOnce <= vectors; j += kAtOnce) {
      CUPOOL_UNROLL
      for (Index k = 0; k < kStreams && (kIsPrefetched<Source> || !do_lines_touch); k++) {
        prefetch<kAtOnce * kBytes>(source + i * stride + k * apart + j * kBytes, ahead);
      }
      CUPOOL_UNROLL
      for (Index k = 0; k < kAtOnce; k++) sums[j + k] += tree_sum((j + k) * kBytes);
    }
    for (; j < vectors; j++) sums[j] += tree_sum(j * kBytes);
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
  if (length % kLanes) write(static_cast<typename Source::Accumulator*>(sums_address) + length - kLanes, last);
}

template <class Accumulator>
void add_to_totals(const void* __restrict sums, Index length, double* __restrict totals) {
  for (Index i = 0; i < length; i++) totals[i] += static_cast<const Accumulator*>(sums)[i];
}

template <class Accumulator>
void round_totals(const double* __restrict totals, Index length, void* __restrict sums) {
  for (Index i = 0; i < length; i++) write(static_cast<char*>(sums) + i * sizeof(Accumulator), Accumulator(totals[i]));
}

template <class Element>
double dot(const void* values_address, const void* weights_address, Index step, Index length) {
  using Vector = typename Element::Vector;
  using Accumulator = typename Element::Accumulator;
  using Mask = decltype(Vector{} != Vector{});
  constexpr Index kLanes = Element::kLanes;
  const char* values = static_cast<const char*>(values_address);
  const Accumulator* weights = static_cast<const Accumulator*>(weights_address);
  const auto add = [&](Index at, Mask is_new, Vector sum) CUPOOL_INLINE_LAMBDA {
    const Vector weight = step ? read<Vector>(weights + at) : splat(*weights);
    const Mask used = is_new & (weight != 0) & Mask(Element::load(values + at * sizeof(Accumulator)));
    return multiply_add(Vector(used), weight, sum);
  };
  double total = 0;
  Index done = 0;
  while (done + kLanes <= length) {
    // Two sums hide each other's latency. The line's last vector overlaps the one before it.
    Vector even = {}, odd = {};
    const Index stop = lesser(done + kLongestRun * kLanes, length);
    for (; done + 2 * kLanes <= stop; done += 2 * kLanes) {
      even = add(done, ~Mask{}, even);
      odd = add(done + kLanes, ~Mask{}, odd);
    }
    if (done + kLanes <= stop) even = add(done, ~Mask{}, even), done += kLanes;
    if (const Index left = length - done; left > 0 && left < kLanes) {
      Vector lane = {};
      CUPOOL_UNROLL
      for (Index i = 0; i < kLanes; i++) lane[i] = i;
      odd = add(length - kLanes, lane >= Accumulator(kLanes - left), odd), done = length;
    }
    total += lane_total(even + odd);
  }
  for (; done < length; done++) {
    const double weight = weights[done * step];
    if (weight != 0) total += weight * read<Accumulator>(values + done * sizeof(Accumulator));
  }
  return total;
}

}  // namespace
}  // namespace cupool
