// The inner loops of maxima and of functions of single elements. Like kernels.h, this must hold no function body.
//
// Elements are compared in the first of float, double, int32 and int64 that holds all values of their type, unsigned
// ones with the sign bit flipped: the *compared type*. A tap's *number* is the index that it gets if it wins. Numbers
// are unsigned, and as wide as the compared type.
#pragma once

#include "kernels/kernels.h"

namespace cupool {

enum class Stored {
  kFloat16,
  kBfloat16,
  kFloat32,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kFloat64,
  kUint32,
  kInt32,
  kUint64,
  kInt64
};
constexpr int kStoredCount = 12;

enum Compared { kAsFloat, kAsDouble, kAsInt32, kAsInt64, kComparedCount };

// Tap k is input `first + k * dilation`.
struct Window {
  Index first, count;
};

// One combination of taps along the axes outside the rows.
struct Layer {
  Index offset, number;
};

struct MaxAxis {
  const Window* windows = nullptr;  // none is empty; null where each output has the one input of its own number
  Index outputs = 1;
  Index origin = 0;  // the input at which the source starts
  Index stride = 0, dilation = 1;
  Index first_unit = 0, tap_unit = 0;  // tap k adds `first * first_unit + k * tap_unit` to a number
  Index value_stride = 0, number_stride = 0;
};

// Steps are at most half of this unless the compared type is float.
constexpr Index kLargestLaneStep = 4;

// The table for outputs in lanes. Every output has `taps` slots a dilation apart. It skips the first few, which are
// padding, and then uses `count` of them. Output i's first slot is input `start + i * step`, or its window's first tap
// where the step is 0.
struct LaneTable {
  Index step, start, taps;
  Index whole_begin, whole_end;            // outputs that use all of their slots
  const uint32_t *skips, *counts, *bases;  // [output], and a vector more; a base is added to the output's number
};

// The maxima of a block of outputs. Lanes run along channels or columns, which are dense on all sides. Where there are
// fewer of them than lanes, whole vectors are read and written all the same, in the order of the outputs.
struct Maxima {
  const char* source;
  const Layer* layers;
  Index layer_count;
  MaxAxis rows, columns;
  Index channels = 1;
  char* values;
  char* numbers = nullptr;
  Index number_bytes = 0;    // 1, 8, or the compared type's
  Index carried = 0;         // bytes from each input to a number that adds to its tap's, or 0
  Index ahead = 0;           // bytes from what is read or written to what is prefetched
  bool is_one_run = false;   // the source is one dense window, so the next can be prefetched in the order of memory
  bool is_mirrored = false;  // the channels, which then fill a vector, are written in reverse order
};

// The maximum so far among the taps of one window.
struct Maximum {
  char value[8];
  Index number;
};

// What becomes of equal taps, and of NaNs.
enum class Ties {
  kIgnored,   // Any of them may win, so the elements must be integers, or floats that have passed a Screen.
  kOrdered,   // The first of equal taps wins, and the last NaN. The rule is associative.
  kNumbered,  // The same, and the winner's number goes with it.
};

struct Loop {
  Index count = 1, source_stride = 0, target_stride = 0;
};

// Lines shorter than this are read and written this far all the same, in the order of the outputs.
constexpr Index kShortestExactLine = 16;

// Each output is a dense line, whose elements are the maxima of a window's taps, which are lines too. The target may be
// the first of up to eight taps if `bytes` is a multiple of 64, or if the target overlaps no other tap.
struct TapMaxima {
  const char* source;
  char* target;
  Index bytes;
  Loop outputs, lines;
  const Window* windows;  // or null, where output i starts at input i and has all of `taps`
  Index origin;           // the input at which the source starts
  Index taps;             // of the longest window
  Index covered;          // One tap stands for this many, so only every such one is read, and the last such.
  Index spacing;          // bytes between taps
  Index numbers_apart;    // bytes from a value to its number, on both sides
  bool prefetches;
};
using MaxOfTaps = void (*)(const TapMaxima&);

// Windows whose pixels lie end to end, and the maximum of each channel in each. A pixel's bytes divide
// kShortestExactLine, and no window is shorter than that.
struct RunMaxima {
  const char* source;
  char* target;
  Index channels, channel_stride;  // The stride is the target's.
  const Window* windows;
  Loop outputs, lines;  // The windows stand for the outputs' source stride.
  Index fewest_taps;
};
using MaxOfRuns = void (*)(const RunMaxima&);

// Whether a line of floats is free of NaN and -0. Halves are also written to `keys`, as int16 of the same order.
using Screen = bool (*)(const char* source, char* keys, Index bytes);

struct ComparedKernels {
  Index lanes, bytes;
  void (*max_along_channels)(const Maxima&);
  void (*max_along_columns)(const Maxima&, const LaneTable&);
  // Updates the maximum with a dense line. Its number is right only with `wants_number`.
  void (*reduce_line)(const char* line, Index length, Index first_number, Index tap_unit, bool wants_number, Maximum*);
  // Updates `count` maxima with as many values from each of `groups`, and with their numbers if there are any. Number n
  // of group g is tap `n * groups + g`.
  void (*update_each)(const char* values, const char* numbers, Index count, Index groups, Index first_number,
                      Index tap_unit, Maximum*);
  MaxOfTaps max_of_ordered_taps, max_of_numbered_taps;
};

// Dense indices, at least a vector of them, and how they name the sums of a band. Places count elements here, modulo
// 2**32. A gradient's place is its base less the origin, plus what its index adds.
constexpr Index kMostDigits = 4;
// Dropped gradients take turns among this many places, so that they seldom wait for each other.
constexpr uint32_t kStrayPlaces = 16;
// The first of those where a band has no sums for them.
constexpr uint32_t kDropped = -kStrayPlaces;
struct IndexRun {
  const char* indices;
  const uint32_t* bases;
  const uint32_t* plane_starts;  // null, or what each place that is not dropped is then moved by
  Index length;
  const char* prefetched;  // as many elements as there are indices
  Index prefetched_bytes;  // of each
  uint32_t origin, last_place;
  uint32_t first_stray;  // for places beyond the last, which are dropped
  uint32_t last_index;   // A greater flat index is dropped, and a greater position counts as this one.
  // For each digit, an index adds its quotient by the divisor times the unit. The first divisor is 1.
  uint32_t divisors[kMostDigits], units[kMostDigits];
  float reciprocals[kMostDigits];
};
// Up to here, a product of floats misses a quotient by at most one.
constexpr Index kLargestQuotient = 1 << 21;

// Returns whether any place is dropped.
using ListPlaces = bool (*)(const IndexRun&, uint32_t* places);
// Copies gradients to `kept`. One whose place is from kDropped on becomes a zero, for the place `place & spread`.
using ZeroDropped = void (*)(const char* gradients, char* kept, uint32_t* places, Index length, uint32_t spread);

// Source and target do not overlap.
using Convert = void (*)(const char* source, char* target, Index length);

// Null for a type that is compared as it is.
struct Conversion {
  Convert widen, narrow;
};

enum class Function { kPower, kPowerOrZero, kAbs, kSign };

// As in interface.py.
struct Guard {
  double floor, least_source, least_result, greatest_result;
};

struct Mapping {
  Function function;
  double exponent, scale;
  Guard guard;
};

// The factors may be null. No two of the lines overlap. Returns whether the guard has made a NaN.
using MapLine = bool (*)(const Mapping&, const char* source, const char* factors, char* target, Index length);

enum class Converted { kCopy, kQuotient, kDiffers, kFill };

// `Conversion` of interface.py, without its axes.
struct Converting {
  Converted function;
  Stored source_type, target_type, aux_type;
  Index source_bytes, target_bytes, aux_bytes;
  char constant[8];
  bool rounds_away;
};

// The aux line may be null. No two of the lines overlap, but for a fill's.
using ConvertLine = void (*)(const Converting&, const char* source, const char* aux, char* target, Index length);

struct IndexedKernels {
  ComparedKernels compared[kComparedCount];
  MaxOfTaps max_of_taps[kStoredCount];  // in each type's own width, with ties ignored
  MaxOfRuns max_of_runs[kStoredCount];  // also in their own width; null for halves
  Screen screens[kStoredCount];         // null for integers
  Conversion conversions[kStoredCount];
  Convert resize_numbers[2][4];  // from 4 or 8 bytes to 1, 2, 4 or 8; null where they stay
  // Element j of line i becomes element i of line j. Elements have 4 bytes, and both counts fill a vector.
  void (*transpose_lines)(const char* source, Index source_stride, char* target, Index target_stride, Index lines,
                          Index length);
  ListPlaces list_places[3][kMostDigits];  // for indices of 1, 2 and 8 bytes, from one digit on
  ZeroDropped zero_dropped[3];             // for gradients of 2, 4 and 8 bytes
  Conversion floats_as_doubles;
  MapLine map_floats, map_doubles;
  ConvertLine convert_line;
};

}  // namespace cupool
