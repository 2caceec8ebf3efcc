// Maxima along one axis of a dense buffer, in the elements' own width.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

// Bytes. The last tap and the target are the two streams that may not be in the cache yet.
constexpr Index kTapsAhead = 2048;

// Whether a tap beats an earlier one: the first of equal maxima wins, and the last NaN. The rule is associative.
template <class Value, class Lanes>
CUPOOL_INLINE auto beats(Lanes later, Lanes earlier) {
  if constexpr (Value(0.5) != 0) {
    return (later > earlier) | (later != later);
  } else {
    return later > earlier;
  }
}

template <class Value>
void max_of_taps(const char* source, Index stride, Index count, Index last_offset, char* target, Index bytes) {
  using Vector = typename VectorOf<Value, kVectorBytes / sizeof(Value)>::Type;
  const auto run = [&](Index known_count) CUPOOL_INLINE_LAMBDA {
    const auto make = [&](Index at) CUPOOL_INLINE_LAMBDA {
      Vector best = read<Vector>(source + at);
      const auto update = [&](Index offset) CUPOOL_INLINE_LAMBDA {
        const Vector tap = read<Vector>(source + at + offset);
        best = beats<Value>(tap, best) ? tap : best;
      };
      for (Index k = 1; k < known_count - 1; k++) update(k * stride);
      update(last_offset);
      write(target + at, best);
    };
    Index at = 0;
    for (; at + 2 * kVectorBytes <= bytes; at += 2 * kVectorBytes) {
      prefetch<2 * kVectorBytes>(source + at + last_offset, kTapsAhead);
      prefetch<2 * kVectorBytes>(target + at, kTapsAhead);
      make(at);
      make(at + kVectorBytes);
    }
    const Index last = source != target && bytes >= kVectorBytes ? bytes - kVectorBytes : bytes;
    for (; at < bytes; at += kVectorBytes) make(lesser(at, last));
  };
  count <= 2 ? run(2) : count == 3 ? run(3) : count == 4 ? run(4) : run(count);
}

// Values and, where kIsNumbered, their numbers, which lie `apart` bytes further on.
template <class Value, class Number, bool kIsNumbered>
struct RunningMax {
  static constexpr Index kSize = sizeof(Value), kLanes = kVectorBytes / kSize;
  using Vector = typename VectorOf<Value, kLanes>::Type;
  using Numbers = typename VectorOf<Number, kLanes>::Type;

  template <class Values, class TheirNumbers>
  CUPOOL_INLINE void join(const char* earlier, const char* later, char* target, Number base) const {
    const Values a = read<Values>(earlier), b = read<Values>(later);
    const auto wins = beats<Value>(b, a);
    if constexpr (kIsNumbered) {
      const TheirNumbers of_a = read<TheirNumbers>(earlier + apart), of_b = read<TheirNumbers>(later + apart);
      write(target + apart, TheirNumbers((wins ? of_b : of_a) + base));
    }
    write(target, Values(wins ? b : a));
  }

  // Joins each element of `earlier` with that of `later`. The last vector may overlap its neighbour.
  CUPOOL_INLINE void join_lines(const char* earlier, const char* later, char* target, Index bytes, Number base) const {
    if (bytes == kSize) return join<Value, Number>(earlier, later, target, base);
    if (bytes < kVectorBytes) {
      for (Index at = 0; at < bytes; at += kSize) join<Value, Number>(earlier + at, later + at, target + at, base);
      return;
    }
    for (Index at = 0; at < bytes; at += kVectorBytes) {
      const Index start = lesser(at, bytes - kVectorBytes);
      join<Vector, Numbers>(earlier + start, later + start, target + start, base);
    }
  }

  // Writes a block's prefix maxima, and turns the block itself into its suffix maxima. Taps are `lag` bytes apart.
  CUPOOL_INLINE void scan_block(char* block, char* prefixes, Index bytes, Index lag) const {
    if (lag < kVectorBytes) {
      for (Index start = 0; start < lesser(lag, bytes); start += kSize) scan_chain(block, prefixes, start, bytes, lag);
      return;
    }
    join_lines(block, block, prefixes, lesser(lag, bytes), 0);
    for (Index at = lag; at < bytes; at += lag) {
      join_lines(prefixes + at - lag, block + at, prefixes + at, lesser(lag, bytes - at), 0);
    }
    for (Index stop = bytes - lag; stop > 0; stop -= lag) {
      const Index at = greater(stop - lag, 0);
      join_lines(block + at, block + at + lag, block + at, stop - at, 0);
    }
  }

  // The same for the taps from `start` on, whose maximum so far stays in a register.
  CUPOOL_INLINE void scan_chain(char* block, char* prefixes, Index start, Index bytes, Index lag) const {
    Value best;
    Number number = 0;
    const auto take = [&](Index at) CUPOOL_INLINE_LAMBDA {
      best = read<Value>(block + at);
      if (kIsNumbered) number = read<Number>(block + at + apart);
    };
    const auto store = [&](char* target) CUPOOL_INLINE_LAMBDA {
      write(target, best);
      if (kIsNumbered) write(target + apart, number);
    };
    Index at = start;
    for (take(at); at < bytes; at += lag) {
      if (beats<Value>(read<Value>(block + at), best)) take(at);
      store(prefixes + at);
    }
    for (take(at -= lag); at >= 0; at -= lag) {
      if (!beats<Value>(best, read<Value>(block + at))) take(at);
      store(block + at);
    }
  }

  // Gives each input the number of its own tap, on top of any that it carries.
  CUPOOL_INLINE void number_inputs(const RunningMaxima& job, char* line) const {
    Number* numbers = reinterpret_cast<Number*>(line + apart);
    const Index group = job.axis.dilation * job.inner, length = job.inputs * job.inner;
    const Number kept = job.has_carried_numbers ? ~Number(0) : 0, unit = job.axis.tap_unit;
    if (group == 1) {
      for (Index i = 0; i < length; i++) numbers[i] = (numbers[i] & kept) + Number(i) * unit;
      return;
    }
    for (Index at = 0, tap = 0; at < length; at += group, tap++) {
      for (Index i = at, stop = lesser(at + group, length); i < stop; i++)
        numbers[i] = (numbers[i] & kept) + Number(tap) * unit;
    }
  }

  CUPOOL_INLINE void run(const RunningMaxima& job) const {
    const MaxAxis& axis = job.axis;
    const Index pixel = job.inner * kSize, bytes = job.inputs * pixel, span = job.radix * axis.dilation;
    char* target = job.target;
    for (char *line = job.source, *end = line + job.lines * bytes; line < end; line += bytes) {
      if constexpr (kIsNumbered) number_inputs(job, line);
      for (Index at = 0; at < bytes; at += span * pixel) {
        scan_block(line + at, job.prefixes + at, lesser(span * pixel, bytes - at), axis.dilation * pixel);
      }
      for (Index i = 0, block_start = 0; i < axis.outputs; i++, target += pixel) {
        const Window window = axis.windows[i];
        const Index first = window.first - axis.origin, last = first + (window.count - 1) * axis.dilation;
        while (first >= block_start + span) block_start += span;
        const char *suffix = line + first * pixel, *prefix = job.prefixes + last * pixel;
        // A window within one block is all prefix if it starts the block, and else all suffix.
        if (last < block_start + span) first < block_start + axis.dilation ? suffix = prefix : prefix = suffix;
        const Index taps_before = !kIsNumbered ? 0 : axis.dilation == 1 ? first : first / axis.dilation;
        join_lines(suffix, prefix, target, pixel, window.first * axis.first_unit - taps_before * axis.tap_unit);
      }
    }
  }

  Index apart;
};

template <class Value, class Number>
void running_max(const RunningMaxima& given) {
  const RunningMaxima job = given;  // Stores cannot alias a copy.
  if constexpr (sizeof(Value) >= sizeof(uint32_t)) {
    if (job.numbers_apart) return RunningMax<Value, Number, true>{job.numbers_apart}.run(job);
  }
  RunningMax<Value, Number, false>{0}.run(job);
}

}  // namespace
}  // namespace cupool
