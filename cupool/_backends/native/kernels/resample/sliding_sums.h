// Sums of long windows with lines in lanes, in a time that does not depend on the windows' length.
//
// Floats are added as a suffix plus a prefix around a pivot (see running_sums.h), so that an inf or a NaN stays in its
// own windows. Integers are exact, so there a window is a difference, which takes half the work.
#pragma once

#include "kernels/resample/batches.h"

namespace cupool {
namespace {

template <class Source>
void slide_line(const LineSlide& given) {
  using Accumulator = typename Source::Accumulator;
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes;
  const LineSlide job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Vector weight = splat(Accumulator(job.weight)), scale = splat(Accumulator(job.scale));
  const auto slide = [&](Index start, const auto& load) CUPOOL_INLINE_LAMBDA {
    const Index at = start * sizeof(Accumulator);
    const Vector entering = load(job.entering + start * Source::kSize);
    Vector sum = read<Vector>(job.running + at);
    if constexpr (Source::kIsInteger) {
      sum += entering - load(job.leaving + start * Source::kSize);
      write(job.target + at, sum * scale);
    } else {
      sum = multiply_add(entering, weight, sum);
      write(job.target + at, multiply_add(sum + read<Vector>(job.base + at), scale, read<Vector>(job.addend + at)));
    }
    write(job.running + at, sum);
  };
  const auto load_whole = [](const char* source) CUPOOL_INLINE_LAMBDA { return Source::load(source); };
  Index done = 0;
  for (; done + 2 * kLanes <= job.length; done += 2 * kLanes) {
    prefetch<2 * kLanes * Source::kSize>(job.entering + done * Source::kSize, job.ahead);
    slide(done, load_whole);
    slide(done + kLanes, load_whole);
  }
  if (done + kLanes <= job.length) slide(done, load_whole), done += kLanes;
  if (done < job.length) slide(done, [&](const char* source) { return load_few<Source>(source, job.length - done); });
}

// Writes the running sums of `count` weighted vectors that lie `step` apart. Each inner run is added from zero, which
// also lets the runs overlap in time. Their total is kept in double where there are many.
template <class Element>
__attribute__((noinline)) void scan_vectors(const typename Element::Vector* source, typename Element::Vector* target,
                                            Index step, const typename Element::Accumulator* weight, Index weight_step,
                                            Index count) {
  using Vector = typename Element::Vector;
  using Total = typename VectorOf<double, Element::kLanes>::Type;
  Total total = {};
  Vector base = {};
  for (Index done = 0; done < count; done += kInnerRun) {
    Vector sum = {};
    for (Index left = lesser(count - done, kInnerRun); left > 0; left--) {
      sum = multiply_add(*source, splat(*weight), sum);
      *target = base + sum;
      source += step, target += step, weight += weight_step;
    }
    base = count <= kLongestTileRun ? base + sum
                                    : __builtin_convertvector(total += __builtin_convertvector(sum, Total), Vector);
  }
}

// The suffix sums replace the tile, and the prefix sums follow it.
template <class Element>
void scan_tile(const TileScan& table, Index length, void* tile) {
  using Vector = typename Element::Vector;
  const auto* weights = static_cast<const typename Element::Accumulator*>(table.input_weights);
  const Index channels = table.channels;
  Vector* const suffixes = static_cast<Vector*>(tile);
  for (Index first = 0, i = 0; first * channels < length; first = table.pivots[i++]) {
    const Index count = table.pivots[i] - first, last = first + count - 1;
    for (Index c = 0; c < channels; c++) {
      Vector *start = suffixes + first * channels + c, *end = suffixes + last * channels + c;
      scan_vectors<Element>(start, start + length, channels, weights + first * table.step, table.step, count);
      scan_vectors<Element>(end, end, -channels, weights + last * table.step, -table.step, count);
    }
  }
  suffixes[2 * length] = Vector{};
}

// The tile holds whole numbers. Their prefix sums replace them, in 32 bits that may wrap around.
void scan_tile_of_integers(const TileScan& table, Index length, void* tile) {
  Bits* const sums = static_cast<Bits*>(tile);
  for (Index c = 0; c < table.channels; c++) {
    Bits sum = {};
#pragma GCC unroll 4
    for (Index i = c; i < length; i += table.channels) {
      sums[i] = sum += Bits(__builtin_convertvector(Floats(sums[i]), Ints));
    }
  }
  sums[length] = Bits{};
}

template <class Target, Scanned kScanned>
void join_scans(const Lines& lines, const TileScan& table, const void* tile) {
  using Vector = typename Target::Vector;
  constexpr Index kLanes = Target::kLanes;
  const Vector* scans = static_cast<const Vector*>(tile);
  const auto* factors = static_cast<const typename Target::Accumulator*>(table.factors);
  const int32_t* ends = table.ends;
  for (Index start = 0; start < lines.target_length; start += kLanes, ends += 2 * kLanes) {
    Vector sums[kLanes];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) {
      const Vector low = scans[ends[2 * i]], high = scans[ends[2 * i + 1]];
      if constexpr (kScanned == Scanned::kFloats) sums[i] = (low + high) * factors[start + i];
      if constexpr (kScanned == Scanned::kIntegers) sums[i] = to_floats(Ints(Bits(high) - Bits(low)));
      if constexpr (kScanned == Scanned::kWideIntegers) sums[i] = Vector(Bits(high) - Bits(low));
    }
    transpose(sums);
    store_blocks<Target, kLanes>(lines.targets, sums, start, lines.target_length);
  }
}

}  // namespace
}  // namespace cupool
