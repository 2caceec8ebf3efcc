// Weighted sums of lines that leave out missing elements, and the sums of the weights that are left.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// Several lines are read side by side, which the processor's own prefetching follows poorly.
constexpr Index kValidPrefetchDistance = 1024;

template <class Element, bool kIsNan>
void sum_valid(const ValidSums& job) {
  using Scalar = typename Element::Accumulator;
  using Vector = typename Element::Vector;
  const Vector missing = splat(Scalar(job.nodata));
  const Index count = job.count, length = job.length;
  const bool adds = job.adds;
  char *const all_sums = job.sums, *const all_totals = job.totals;
  const char* lines[kMostValidLines];
  Scalar weights[kMostValidLines];
  for (Index k = 0; k < count; k++) lines[k] = job.lines[k], weights[k] = job.weights[k];

  const auto sum_at = [&](auto vectors, Index at, const auto& load) CUPOOL_INLINE_LAMBDA {
    constexpr int kVectors = decltype(vectors)::kValue;
    Vector sums[kVectors] = {}, totals[kVectors] = {};
    for (Index k = 0; k < count; k++) {
      const char* source = lines[k] + at * Element::kSize;
      prefetch<kVectors * Element::kLanes * Element::kSize>(source, kValidPrefetchDistance);
      const Vector weight = splat(weights[k]);
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) {
        const Vector values = load(source + i * Element::kLanes * Element::kSize);
        const auto is_valid = kIsNan ? values == values : values != missing;
        sums[i] = multiply_add(is_valid ? values : Vector{}, weight, sums[i]);
        totals[i] += is_valid ? weight : Vector{};
      }
    }
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      const Index place = at * sizeof(Scalar) + i * kVectorBytes;
      write(all_sums + place, adds ? read<Vector>(all_sums + place) + sums[i] : sums[i]);
      write(all_totals + place, adds ? read<Vector>(all_totals + place) + totals[i] : totals[i]);
    }
  };
  const auto load_whole = [](const char* source) CUPOOL_INLINE_LAMBDA { return Element::load(source); };
  Index at = 0;
  for (; at + 4 * Element::kLanes <= length; at += 4 * Element::kLanes) sum_at(Constant<4>{}, at, load_whole);
  for (; at + Element::kLanes <= length; at += Element::kLanes) sum_at(Constant<1>{}, at, load_whole);
  if (at < length)
    sum_at(Constant<1>{}, at, [&](const char* source) { return load_few<Element>(source, length - at); });
}

template <class Element>
void sum_valid_lines(const ValidSums& job) {
  return job.nodata != job.nodata ? sum_valid<Element, true>(job) : sum_valid<Element, false>(job);
}

}  // namespace
}  // namespace cupool
