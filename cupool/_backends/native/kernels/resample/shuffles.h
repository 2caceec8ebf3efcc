// The horizontal pass with an output in each lane, whose taps are shuffled in from a segment of the line.
//
// The fewer inputs lie between outputs, the fewer steps a block takes. Where a segment reaches only one or two outputs,
// those are spread over all its lanes.
#pragma once

#include "kernels/resample/batches.h"

namespace cupool {
namespace {

// Adding pairs works in each four lanes apart, which then hold their outputs of one part after another.
template <int kParts>
struct OutputsOfParts {
  static constexpr int source(int output) {
    constexpr int kInPart = Float32::kLanes / kParts, kInFour = 4 / kParts;
    return output % kInPart / kInFour * 4 + output / kInPart * kInFour + output % kInFour;
  }
};

CUPOOL_INLINE Floats as_floats(Floats sum) { return sum; }
CUPOOL_INLINE Floats as_floats(Ints sum) { return to_floats(sum); }

// Goes along `kLines` lines, a block at a time. A `LaneStep` holds one step's entries, and `add` adds its products to a
// `Sum`. Its `join` adds up the lanes of two halves of a block's parts, and `in_order` puts a block's lanes in the
// outputs' order. kSteps is the count of each part's steps where it is known, and else 0.
template <class LaneStep, Index kLines, Index kSpread, Index kSteps, bool kBlends>
class BlockSums {
 public:
  static constexpr Index kTargets = kLines / (1 + kBlends);

  CUPOOL_INLINE BlockSums(const Lines& lines, Index first_line, const LaneSteps& table)
      : steps_(table.steps), starts_(table.starts), lanes_(table.lanes) {
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) {
      sources_[i] = lines.sources[first_line + i];
      if (kBlends) blend_[i] = lines.blend[first_line + i];
    }
  }

  CUPOOL_INLINE void next(Floats* results) {
    sum_parts<kSpread>(results);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTargets; i++) results[i] = LaneStep::template in_order<kSpread>(results[i]);
  }

 private:
  using Sum = typename LaneStep::Sum;

  CUPOOL_INLINE void add_step(Sum* sums, const int32_t*& starts, const int32_t*& lanes) const {
    const LaneStep step(starts, lanes);
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) sums[i] = step.add(sources_[i], sums[i]);
    starts += LaneStep::kGroups, lanes += LaneStep::kEntries;
  }

  template <Index kParts>
  CUPOOL_INLINE void sum_parts(Floats* results) {
    if constexpr (kParts > 1) {
      Floats others[kLines];
      sum_parts<kParts / 2>(results);
      sum_parts<kParts / 2>(others);
      CUPOOL_UNROLL
      for (Index i = 0; i < kTargets; i++) results[i] = LaneStep::template join<kParts>(results[i], others[i]);
    } else {
      Sum sums[kLines] = {};
      const int32_t *starts = starts_, *lanes = lanes_;
      if constexpr (kSteps > 0) {
        CUPOOL_UNROLL
        for (Index step = 0; step < kSteps; step++) add_step(sums, starts, lanes);
      } else {
        const int32_t* end = starts + Index(*steps_++) * LaneStep::kGroups;
        do {
          add_step(sums, starts, lanes);
          asm("" : "+r"(lanes), "+r"(starts));  // else GCC derives both from a counter, at twice the cost
        } while (starts != end);
      }
      starts_ = starts, lanes_ = lanes;
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) results[i] = as_floats(sums[i]);
      if constexpr (kBlends) blend_pairs(results, blend_);
    }
  }

  const int32_t *steps_, *starts_, *lanes_;
  const char* sources_[kLines];
  float blend_[kLines];
};

// Does lines [begin, end), `kLines` at a time. Only a single line may be shorter than a vector.
template <class LaneStep, class Target, Index kLines, Index kSpread, Index kSteps, bool kBlends>
__attribute__((noinline)) void sum_spread_lines(const Lines& lines, Index begin, Index end, const LaneSteps& table) {
  using Sums = BlockSums<LaneStep, kLines, kSpread, kSteps, kBlends>;
  constexpr Index kLanes = Target::kLanes, kTargets = Sums::kTargets;
  const Index length = lines.target_length;
  if (kLines > 1 && length < kLanes) __builtin_unreachable();
  for (Index line = begin; line < end; line += kLines) {
    Sums sums(lines, line, table);
    char* targets[kTargets];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTargets; i++) targets[i] = lines.targets[line / (1 + kBlends) + i];
    Floats results[kLines];
    Index start = 0;
    // Without the prefetching, everything fits the registers.
    if (kLines > 1 && kIsFloat32<Target> && lines.upcoming_bytes == 0) {
      for (; start < length; start += kLanes) {
        sums.next(results);
        store_blocks<Target, kTargets>(targets, results, start, length);
      }
      continue;
    }
    Upcoming<kLines> upcoming(lines, line, (length + kLanes - 1) / kLanes);
    if constexpr (Target::kSize == 1 && kSteps > 0) {  // Four blocks of bytes are packed and stored at once.
      for (; start + 4 * kLanes <= length; start += 4 * kLanes) {
        Floats blocks[kTargets][4];
        upcoming.fetch_next(4);
        CUPOOL_UNROLL
        for (Index block = 0; block < 4; block++) {
          sums.next(results);
          CUPOOL_UNROLL
          for (Index i = 0; i < kTargets; i++) blocks[i][block] = results[i];
        }
        CUPOOL_UNROLL
        for (Index i = 0; i < kTargets; i++) store_vectors<Target, 4>(targets[i] + start, blocks[i]);
      }
    }
    for (; start < length; start += kLanes) {
      upcoming.fetch_next();
      sums.next(results);
      store_blocks<Target, kTargets>(targets, results, start, length);
    }
  }
}

// The few steps that most float tables have in each block get code of their own.
template <class LaneStep, class Target, Index kLines, bool kBlends, Index kSpread = 1, Index kSteps = kMostEvenSteps>
CUPOOL_INLINE void sum_lines_in_steps(const Lines& lines, Index begin, Index end, const LaneSteps& table) {
  constexpr bool kIsUnrolled =
      kLines == kLinesInBatch && (kIsFloat32<Target> || kBlends) && kSpread * kSteps <= kMostEvenSteps;
  if constexpr (kSpread < LaneStep::kSpreadLimit && kSteps == kMostEvenSteps) {
    if (table.form.spread > kSpread)
      return sum_lines_in_steps<LaneStep, Target, kLines, kBlends, 2 * kSpread>(lines, begin, end, table);
  }
  if constexpr (kSteps == 0 || kIsUnrolled) {
    if (kSteps == 0 || table.even_steps == kSteps) {
      return sum_spread_lines<LaneStep, Target, kLines, kSpread, kSteps, kBlends>(lines, begin, end, table);
    }
  }
  if constexpr (kSteps > 0)
    sum_lines_in_steps<LaneStep, Target, kLines, kBlends, kSpread, kSteps - 1>(lines, begin, end, table);
}

// Two steps that shuffle the same segments, which compilers then load once.
template <class LaneStep>
struct Paired : LaneStep {
  using Sum = typename LaneStep::Sum;
  static constexpr Index kEntries = 2 * LaneStep::kEntries, kSpreadLimit = 1;
  static constexpr bool kCanPair = false;

  CUPOOL_INLINE Paired(const int32_t* starts, const int32_t* lanes)
      : LaneStep(starts, lanes), second(starts, lanes + LaneStep::kEntries) {}
  CUPOOL_INLINE Sum add(const char* line, Sum sum) const { return second.add(line, LaneStep::add(line, sum)); }

  LaneStep second;
};

template <class LaneStep, class Target>
void sum_in_steps(const Lines& lines, const LaneSteps& table) {
  if constexpr (LaneStep::kCanPair) {
    if (table.form.is_paired) return sum_in_steps<Paired<LaneStep>, Target>(lines, table);
  }
  const Index together = lines.target_length < Target::kLanes ? 0 : lines.count & -kLinesInBatch;
  const Index most = kIsFloat32<Target> && !table.even_steps ? together & -kLinesInLargeBatch : 0;
  if constexpr (kIsFloat32<Target>) {
    if (most > 0) sum_lines_in_steps<LaneStep, Target, kLinesInLargeBatch, false>(lines, 0, most, table);
  }
  if (together > most) sum_lines_in_steps<LaneStep, Target, kLinesInBatch, false>(lines, most, together, table);
  if (together < lines.count) sum_lines_in_steps<LaneStep, Target, 1, false>(lines, together, lines.count, table);
}

// The targets have at least one vector.
template <class LaneStep, class Target>
void sum_in_steps_and_blend(const Lines& lines, const LaneSteps& table) {
  if constexpr (LaneStep::kCanPair) {
    if (table.form.is_paired) return sum_in_steps_and_blend<Paired<LaneStep>, Target>(lines, table);
  }
  sum_lines_in_steps<LaneStep, Target, kLinesInBatch, true>(lines, 0, lines.count, table);
}

// What the steps that shuffle their segments share.
template <Index kGroupLanes>
struct Shuffler {
  static constexpr Index kLanes = Float32::kLanes, kGroups = kLanes / kGroupLanes, kEntries = 2 * kLanes,
                         kSpreadLimit = 4;
  static constexpr bool kCanPair = true;

  CUPOOL_INLINE Shuffler(const int32_t* given, const int32_t* lanes)
      : control(read<Ints>(lanes)), weights(read<Ints>(lanes + kLanes)) {
    CUPOOL_UNROLL
    for (Index group = 0; group < kGroups; group++) starts[group] = given[group];
  }
  template <Index kParts>
  static CUPOOL_INLINE Floats join(Floats a, Floats b) {
    return add_pairs(a, b);
  }
  template <Index kParts>
  static CUPOOL_INLINE Floats in_order(Floats block) {
    return block;
  }

  Ints control, weights;
  Index starts[kGroups];
};

struct FloatShuffler : Shuffler<kFloatSegments.group_lanes> {
  using Sum = Floats;
  using Shuffler::Shuffler;
  CUPOOL_INLINE Floats add(const char* line, Floats sum) const {
    return multiply_add(shuffle_floats(line, starts, control), Floats(weights), sum);
  }
};

// A gather is the same shuffles without the sums. kSteps is the count of steps where it is known, and else 0.
template <Index kLines, Index kSteps, bool kHasTwins>
void gather_some_lines(const Lines& lines, Index begin, Index end, const GatherTable& given) {
  constexpr Index kSegments = kVectorBytes / kSegmentBytes;
  for (Index line = begin; line < end; line += kLines) {
    GatherTable table = given;
    const char* sources[kLines];
    char* targets[kLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) {
      sources[i] = lines.sources[line + i];
      targets[i] = lines.targets[line + i];
    }
    for (Index done = 0; done < table.length; done += kVectorBytes) {
      Ints blocks[kLines] = {};
      const auto step = [&]() CUPOOL_INLINE_LAMBDA {
        Index starts[kSegments];
        CUPOOL_UNROLL
        for (Index i = 0; i < kSegments; i++) starts[i] = table.starts[i];
        CUPOOL_UNROLL
        for (Index i = 0; i < kLines; i++)
          blocks[i] |= shuffle_segments(sources[i], starts, read<Ints>(table.controls));
        table.starts += kSegments;
        table.controls += kVectorBytes;
      };
      step();
      for (Index steps = kSteps ? kSteps : table.steps; steps > 1; steps--) step();
      const Index at = lesser(done, table.length - kVectorBytes);
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) {
        write(targets[i] + at, blocks[i]);
        if (kHasTwins) write(targets[i] + (at + table.twin), blocks[i]);
      }
    }
  }
}

template <bool kHasTwins>
CUPOOL_INLINE void gather_all_lines(const Lines& lines, const GatherTable& table) {
  constexpr Index kLines = kLinesInBatch / (1 + kHasTwins);
  const auto shuffle = table.steps == 1   ? gather_some_lines<kLines, 1, kHasTwins>
                       : table.steps == 2 ? gather_some_lines<kLines, 2, kHasTwins>
                                          : gather_some_lines<kLines, 0, kHasTwins>;
  const Index together = lines.count & -kLines;
  shuffle(lines, 0, together, table);
  gather_some_lines<1, 0, kHasTwins>(lines, together, lines.count, table);
}

void gather_lines(const Lines& lines, const GatherTable& table) {
  table.twin ? gather_all_lines<true>(lines, table) : gather_all_lines<false>(lines, table);
}

void copy_segments(const char* source, Index source_step, char* target, Index target_step, Index count,
                   const uint8_t* control) {
  const Segment order = read<Segment>(control);
#pragma GCC unroll 4
  for (Index i = 0; i < count; i++)
    write(target + i * target_step, shuffle_segment(read<Segment>(source + i * source_step), order));
}

// A pixel's last piece overlaps the one before it.
void reverse_pixels(const Reversal& given) {
  const Reversal job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  constexpr Index kSegments = kVectorBytes / kSegmentBytes;
  constexpr Index kAhead = 2048;  // The processor's own prefetching loses track of pixels that are read backwards.
  uint8_t control[kVectorBytes];
  for (Index i = 0; i < kVectorBytes; i++) control[i] = i % kSegmentBytes ^ (kSegmentBytes - job.element_bytes);
  Index starts[kSegments];
  CUPOOL_UNROLL
  for (Index i = 0; i < kSegments; i++) starts[i] = (kSegments - 1 - i) * kSegmentBytes;
  const auto in_pieces = [&](auto piece, const auto& reversed) CUPOOL_INLINE_LAMBDA {
    const Index last = job.pixel_bytes - piece.kValue;
    for (Index i = 0; i < job.count; i++) {
      const char* source = job.source + (job.columns ? job.columns[i] : i) * job.source_stride;
      char* target = job.target + i * job.target_stride;
      for (Index at = 0; at < last; at += piece.kValue) {
        if (piece.kValue == kVectorBytes) prefetch<1>(source + at, kAhead);
        write(target + at, reversed(source + last - at));
      }
      write(target + last, reversed(source));
    }
  };
  if (job.pixel_bytes >= kVectorBytes) {
    const Ints order = read<Ints>(control);
    in_pieces(Constant<kVectorBytes>{}, [&](const char* from) { return shuffle_segments(from, starts, order); });
  } else {
    const Segment order = read<Segment>(control);
    in_pieces(Constant<kSegmentBytes>{}, [&](const char* from) { return shuffle_segment(read<Segment>(from), order); });
  }
}

}  // namespace
}  // namespace cupool
