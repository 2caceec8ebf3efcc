// The inner loops, as a table of function pointers for each instruction set.
//
// This is the only header that code built for different instruction sets shares. It must hold no function body: the
// linker would keep one copy, perhaps the one with instructions that this processor lacks.
//
// Sums are kept in the *accumulator type*: double for float64, float for the rest. Strides count bytes, lengths
// elements.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/ragged/image_kernels.h"

namespace cupool {

using Index = ptrdiff_t;

// kSnappedUint8 is uint8 whose stores first round to a multiple of twice kSnapRadius. That turns a mean which rounding
// errors have moved off a tie back into the tie.
enum Type { kFloat16, kBfloat16, kFloat32, kFloat64, kUint8, kUint16, kInt16, kSnappedUint8, kTypeCount };
constexpr float kSnapRadius = 0x1p-10f;

// A float sum of more terms would drift beyond the tolerance, so most kernels take no more taps than this.
constexpr Index kLongestRun = 32;
// sum_tile adds more taps than that as runs of runs, which together drift no more than one longest run.
constexpr Index kInnerRun = kLongestRun / 2;
constexpr Index kLongestTileRun = kInnerRun * kInnerRun;
// Integer sums are exact, and int32 holds this many products of a uint8 and an int16.
constexpr Index kLongestByteRun = 256;
// sum_channels adds this many lines as a tree before they join a run.
constexpr Index kLinesAtOnce = 4;
// Bytes. sum_each_line does shorter lines best when it gets several for each of kLinesAtOnce streams.
constexpr Index kShortestCutLine = 65536;
// The horizontal passes and the gather use each entry of their tables for this many lines at once.
constexpr Index kLinesInBatch = 4;
// Reading a table of many steps takes much of the time, so floats share it among more lines.
constexpr Index kLinesInLargeBatch = 8;

// Tap k of an output is input `first + k`, with weight number `offset + k * step`.
struct Run {
  int32_t first;
  int32_t count;
  int64_t offset;
};

struct Runs {
  const Run* runs;
  const void* weights;
  Index step;
};

// How to write a target: as one that is in the cache, as one that is not, or past the cache. The last is only a hint,
// and needs every line to start and end on a multiple of 16 bytes.
enum class Storing { kCached, kPrefetched, kStreamed };

// Target line i is the weighted sum of the source lines that run i names.
struct LineSums {
  const char* source;
  Index source_stride;
  char* target;
  Index target_stride;
  Runs taps;
  Index outputs;
  Index length;
  Index origin = 0;  // input j is line `(j - origin) & mask`, so the source can be a strip or a ring
  Index mask = -1;
  Index ahead = 0;  // bytes from what is read to what is prefetched, or 0
  Index fresh = 0;  // how many of a run's last lines are not in the cache yet
  Storing storing = Storing::kCached;
  // For an exact mean, whose target is an integer type: line i is divided by `divisors[i] * divisor`.
  const float* divisors = nullptr;
  float divisor = 1;
};

// Inputs [first, stop) along an axis, each a dense pixel.
struct InputLine {
  const char* elements;
  Index stride;
  Index first, stop;
};

// Total i is the sum of run i, times `factor * factors[i]` or divided by that. Neither end of a run ever moves back.
struct RunningSums {
  const Run* runs;
  Index outputs, channels;
  const InputLine* line;
  void (*fetch)(void* context, Index input, bool is_backward);  // changes `*line` so that it holds this input
  void* context;
  const double* input_weights;  // if not null, each input has a weight, and there are no `factors`
  const double* factors;
  double factor;
  bool divides;
  double* sums;          // room for one pixel
  double* totals;        // [output][channel]
  double* scans;         // room for kScannedInputs
  bool has_unit_stride;  // Neither end of a run moves on by more than one input.
};
constexpr Index kScannedInputs = 1 << 15;

// One step of a window that slides down lines. The two lines that it reads have the source's type, and the others are
// whole vectors of the accumulator type. For floats,
//     running += weight * entering, and target = (running + base) * scale + addend;
// and for integers,
//     running += entering - leaving, and target = running * scale.
struct LineSlide {
  const char *entering, *leaving;
  char* running;
  const char *base, *addend;
  char* target;
  Index length;
  double weight, scale;
  Index ahead;  // bytes from the entering line to the next one
};

// Dense rows in *segments*. Each row is added, with a weight for each, to the sums of the next few target lines. At the
// end of a segment the first of those is stored, and a new one joins them. A zero weight is multiplied like any other.
struct RollingSums {
  const char* source;
  Index source_stride, length;
  const int32_t* rows;  // of each segment
  Index segments;       // at most kMostRollingSegments
  Index sums;           // 2, 3, 4 or kMostRollingSums
  const void* weights;  // [row][sum]
  void* carried;        // the unfinished sums, from one call to the next
  char* target;
  Index target_stride;
  bool restarts;    // The one segment is summed apart and then added, which keeps long runs accurate.
  bool seeks_nans;  // The kernel then returns a bit for each segment, which is set if its line has one.
  // Bytes from the source to what is first prefetched, and how far that moves on with each row and each block.
  Index ahead, ahead_for_row, ahead_for_block;
};
// The sums share so many vectors, which leaves room for inputs and weights in sixteen registers.
constexpr Index kMostRollingSums = 6, kRollingRegisters = 12;
// Each has a bit of the kernel's result.
constexpr Index kMostRollingSegments = 32;

// Lines that all get the same sums along their length.
struct Lines {
  const char* const* sources;
  char* const* targets;
  Index count;
  Index source_length;
  Index target_length;
  // For each line, the address of bytes that will soon be needed. Prefetching them keeps memory busy meanwhile.
  const uintptr_t* upcoming;
  Index upcoming_bytes;
  // For a kernel that *blends*, each source's weight: target i is the weighted sum of the results of 2i and 2i + 1.
  const float* blend = nullptr;
};

// Runs over pixels of three or more channels, in lines that start at input `origin`.
struct PixelTable {
  Runs taps;
  Index outputs, origin, channels;
};

// Both tables below cut a target line into blocks of one vector. The last block overlaps its neighbour if need be.

// The table of a horizontal pass that has one output in each lane. A block is made in *steps*. Each step loads a short
// *segment* of the line for each group of lanes, shuffles one of its elements into each lane, and adds the products
// with the weights.
//
// With a `spread` of 2 or 4, each output has that many neighbouring lanes, which are added up at the end. A block then
// has as many parts: of each four outputs, part 0 makes the first 4 / spread, part 1 the next, and so on.
//
// A *paired* step shuffles its segments twice, which pays where they hold several taps of each output. Its spread is 1.
struct StepForm {
  Index spread = 1;
  bool is_paired = false;
};
struct LaneSteps {
  StepForm form;
  Index even_steps;       // of every part, if all have as many and that is at most kMostEvenSteps; else 0
  const int32_t* steps;   // [block][part]: at least 1
  const int32_t* starts;  // [step][group]: the segment's first byte
  const int32_t* lanes;   // [step][shuffle][control, weight][lane]
};

// Each lane of a block has the same number of taps, some of them with zero weight.
struct TileTable {
  const int32_t* taps;    // [block]
  const int32_t* starts;  // [block][lane]: the first tap's element
  const void* weights;    // [block][tap][lane]
  Index spacing;          // elements from one tap to the next
};

// Windows along a tile, each of which is made of two entries of its running sums: a suffix plus a prefix of floats, or
// the difference of two prefixes of integers.
struct TileScan {
  Index channels;
  const int32_t* pivots;      // in pixels, where the running sums of floats start anew; the last is the line's end
  const void* input_weights;  // `step` apart
  Index step;
  const int32_t* ends;  // [block][lane][2]
  const void* factors;  // [block][lane]
};
// What such windows add up. Sums of wide integers, which a float might round, are given in 32 bits.
enum class Scanned { kFloats, kIntegers, kWideIntegers };

constexpr Index kMostEvenSteps = 4;

// A table for masked loads is a LaneSteps too. Its step loads one vector, masked where the weight is zero, so it has
// one start, which may lie outside the line, and no controls. The spread may also be 8, and part 0 makes the first
// outputs of the block, part 1 the next, and so on.
constexpr Index kWidestSpread = 8;

// How an instruction set shuffles. A control of `position * unit + bias` selects that element of the segment, and
// kShuffleZero gives a zero.
struct SegmentShape {
  Index group_lanes;
  Index segment;
  int32_t unit;
  int32_t bias;
};
constexpr uint32_t kShuffleZero = 0x80808080;

// A line of at least one vector, each of whose bytes is a byte of the source. Each step fills some bytes of a block,
// and each kSegmentBytes bytes of it from a segment of that size. The blocks are as above.
struct GatherTable {
  Index length, steps;
  Index twin;               // if not 0, each target line is also written this many bytes further on
  const int32_t* starts;    // [block][step][segment]
  const uint8_t* controls;  // [block][step][byte]: an offset in the segment, or a byte of kShuffleZero
};
constexpr Index kSegmentBytes = 16;

// Each dense target line is made of two source lines that are twice as long: each pixel is the mean of four.
struct Downsampling {
  const char* source;
  Index source_stride;
  char* target;
  Index target_stride;
  Index lines, length;  // of the target
};
using Downsample2x2Kernel = void (*)(const Downsampling&);
constexpr Index kMostDownsampledChannels = 4;

// Dense pixels of at least a segment, each copied with its elements in reverse order.
struct Reversal {
  const char* source;  // the lowest address of pixel 0
  Index source_stride;
  const int32_t* columns;  // the pixels to copy, or null for the first `count`
  char* target;
  Index target_stride;
  Index count, pixel_bytes, element_bytes;
};
constexpr Index kFewestReversedVectors = 4;

// Lines that are added at once: few enough for a sum of floats, and for the prefetching of each.
constexpr Index kMostValidLines = 16;

// Each sum is that of the lines' weighted elements other than `nodata`, and each total that of their weights. Both are
// written in whole vectors of the accumulator type.
struct ValidSums {
  const char* lines[kMostValidLines];
  double weights[kMostValidLines];
  Index count = 0, length;
  double nodata;
  char *sums, *totals;
  bool adds = false;  // to what they hold
};

using DivideLine = void (*)(const float* sums, const float* divisors, float common, Index length, char* target);
using JoinScans = void (*)(const Lines&, const TileScan&, const void* tile);

// What a type's entry does with elements of that type. The other side of each has the accumulator type.
struct TypedKernels {
  void (*sum_lines_from)(const LineSums&);
  void (*sum_lines_to)(const LineSums&);
  void (*sum_valid_lines)(const ValidSums&);
  void (*slide_line)(const LineSlide&);
  uint32_t (*roll_lines)(const RollingSums&);
  // The sums over the one run of `rows` and each run of the job, with this type on both sides.
  void (*sum_windows)(const LineSums&, Runs rows, Index row_stride);
  // The same, but each target line is in reverse order. It has at least kFewestReversedVectors, and no divisor.
  void (*sum_reversed_windows)(const LineSums&, Runs rows, Index row_stride);

  void (*shuffle_columns)(const Lines&, const LaneSteps&);      // null without a variable shuffle
  void (*masked_load_columns)(const Lines&, const LaneSteps&);  // null where loads cannot be masked
  // These two take one line for each lane: tile[j] is the vector of their elements j.
  void (*load_tile)(const Lines&, void* tile);
  void (*sum_tile)(const Lines&, const TileTable&, const void* tile);
  JoinScans join_scans;

  // With this type on both sides, for one channel, two, and so on. Null for some types and instruction sets.
  Downsample2x2Kernel downsample_2x2[kMostDownsampledChannels];
  // For the integer types and float64: element i is `sums[i] / (divisors[i] * common)`. It may read a vector past their
  // ends. The second is for the integer types, and takes sums in 32-bit integers and positive divisors.
  DivideLine divide_line, divide_wide_line;

  // sums[i] is the sum of line i. The second is for the integer types, and gives exact doubles.
  void (*sum_each_line)(const char* source, Index stride, Index lines, Index length, void* sums);
  void (*sum_each_line_exactly)(const char* source, Index stride, Index lines, Index length, void* sums);
  // sums[j] is the sum of element j of at most kLongestRun * kLinesAtOnce lines.
  void (*sum_channels)(const char* source, Index stride, Index lines, Index length, void* sums);
};

// Tap k of output i is input `origin + first[i] + k`, and has the weight `weights[k * outputs + i] / divisors[i]`.
// No weight is much above 1. `divisors` is null where they would all be 1.
struct StripTaps {
  Index outputs, origin;
  int32_t* first;
  double *weights, *divisors, *spare;
};

// Each output's sum of the source's pixels or, scattered, each pixel times `scale` added to the sums of its inputs.
struct StripSums {
  StripTaps strip;
  Index taps;
  const char* source;
  Index source_stride;
  double* sums;
  Index pitch;
  double scale;
};
// Each for pixels of one element, and of kBundledLines.
struct StripKernels {
  void (*sum[2])(const StripSums&), (*scatter[2])(const StripSums&);
};
constexpr Index kBundledLines = 4;

struct AccumulatorKernels {
  Index lanes;
  void (*add_to_totals)(const void* sums, Index length, double* totals);
  void (*round_totals)(const double* totals, Index length, void* sums);
  double (*dot)(const void* values, const void* weights, Index step, Index length);
  void (*sum_running)(const RunningSums&);                       // from lines of this type
  void (*scan_tile)(const TileScan&, Index length, void* tile);  // It needs room for twice the length, and one more.
  StripKernels strips;
};

// Element i of the target is the sum of `count` elements of a line, `spacing` apart from i on, over a divisor of at
// least
// 2. Ties go to even. A sum plus half the divisor fits an int16.
struct ShortMeans {
  const uint16_t* line;
  Index spacing, count, length;
  uint32_t divisor;
  char* target;
};

// A first pass from uint8 to float, with int16 weights: two taps for each multiplication. Null where that is no gain.
struct ByteKernels {
  Index shortest_line;
  void (*sum_lines)(const LineSums&);  // each run's weights are padded to an even count
  // A lane's control and weight are two 16-bit halves, one for each tap.
  void (*shuffle_columns)(const Lines&, const LaneSteps&);
  void (*shuffle_and_blend)(const Lines&, const LaneSteps&);  // to uint8
  void (*shuffle_and_blend_snapped)(const Lines&, const LaneSteps&);
  SegmentShape segments;
  // For exact means. Both take lines of at least a vector of bytes.
  void (*add_lines)(const char* source, Index stride, Index count, Index length, uint16_t* sums);
  void (*store_means)(const ShortMeans&);
};

struct IndexedKernels;
struct LabelKernels;

struct Kernels {
  const char* name;
  const Kernels* narrower;  // for lines too short for these vectors, or null
  TypedKernels typed[kTypeCount];
  AccumulatorKernels floats;
  AccumulatorKernels doubles;
  SegmentShape segments;
  ByteKernels bytes;
  ImageKernels images;
  const IndexedKernels* indexed;
  const LabelKernels* labels;

  // Rounds to whole numbers, ties to even. A mean that is approximate is first rounded to a multiple of 2**-30.
  void (*round_means)(const double* means, Index length, bool are_approximate, float* whole);
  // For a tile of whole numbers in floats.
  void (*scan_tile_of_integers)(const TileScan&, Index length, void* tile);
  JoinScans join_integer_scans, join_wide_integer_scans;
  // From float to float. Like the kernels that blend, it takes multiples of kLinesInBatch.
  void (*sum_pixels)(const Lines&, const PixelTable&);
  // The rest are null where the instruction set has no variable shuffle.
  void (*shuffle_and_blend)(const Lines&, const LaneSteps&);
  void (*masked_load_and_blend)(const Lines&, const LaneSteps&);  // null like masked_load_columns
  void (*gather_lines)(const Lines&, const GatherTable&);
  // Copies `count` segments, each shuffled by `control`, in order. The target's may overlap.
  void (*copy_segments)(const char* source, Index source_step, char* target, Index target_step, Index count,
                        const uint8_t* control);
  // The same for the segments that start at these columns, with one step on both sides.
  void (*gather_segments)(const char* source, const int32_t* columns, Index step, char* target, Index count,
                          const uint8_t* control);
  void (*reverse_pixels)(const Reversal&);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;

}  // namespace cupool
