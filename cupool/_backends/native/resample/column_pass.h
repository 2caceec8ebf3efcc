// The horizontal pass, on dense lines: its methods, and the tables that each needs for each strip.
#pragma once

#include <optional>

#include "resample/tables.h"
#include "runtime/cache_lines.h"

namespace cupool {

enum class ColumnMethod { kShuffle, kShuffleBytes, kMaskedLoad, kTile, kChannels, kPixels, kScan };

// Whether a method has a line in each lane.
inline bool is_tiled(ColumnMethod method) { return method == ColumnMethod::kTile || method == ColumnMethod::kScan; }

// Whether a method has a LaneSteps.
inline bool takes_steps(ColumnMethod method) { return method <= ColumnMethod::kMaskedLoad; }

// The shortest line that a method can read without running over its end.
Index shortest_line(const Kernels&, ColumnMethod);

// How many steps one vector of outputs takes, on average over a sample.
double steps_for_each_block(const Kernels&, ColumnMethod, const Taps&, Index channels, StepForm);

// Room for the lists of a `Lines`.
struct LineBatch {
  static constexpr Index kMostLines = 32;
  const char* sources[kMostLines];
  char* targets[kMostLines];
  uintptr_t upcoming[kMostLines];
  float blend[kMostLines];
};

inline uintptr_t address_of(const char* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

class ColumnPass {
 public:
  // Shuffles read only float or, as bytes, uint8. Masked loads and pixels read only float. Along channels, one of the
  // two types is the accumulator type. Scans need runs that are windows.
  ColumnPass(const Kernels&, ColumnMethod, const Taps&, double factor, const std::vector<Strip>&, Index channels,
             Type source, Type target, StepForm = {}, Scanned scanned = Scanned::kFloats);

  // Lines start at the strip's first input and output.
  void run(Index strip_number, const Strip&, LineBatch&, Index count, Index upcoming_bytes, char* tile) const;
  // Takes steps, and blends each two of `count` lines into one of the source's type.
  void run_and_blend(Index strip_number, const Strip&, LineBatch&, Index count, Index upcoming_bytes) const;
  // The second half of the tile method.
  void sum_tile(Index strip_number, const Lines&, const char* tile) const;

  // Lines are best given in multiples of this.
  Index lines_at_once() const;
  Index tile_size(Index longest_source, Index longest_target) const;
  Index table_size() const;

 private:
  // Where a strip's part of each table starts.
  struct TableOffsets {
    size_t counts, starts, lanes;
    Index even_steps = 0;  // as in a LaneSteps
  };

  Lines lines_of(const Strip&, const LineBatch&, Index count, Index upcoming_bytes) const;
  LaneSteps lane_steps(Index strip_number) const;
  PixelTable pixel_table(const Strip&) const;
  void run_channels(const Strip&, const LineBatch&, Index count, Index upcoming_bytes) const;
  void run_pixels(const Strip&, Lines, char* buffer) const;
  void run_scan(Index strip_number, const Strip&, const Lines&, char* tile) const;

  void add_steps(const Taps&, double factor, const Strip&);
  Index step_width() const;
  void clear_step(int32_t*) const;
  void even_out_steps(TableOffsets&);
  template <class Accumulator>
  void add_tiles(const Taps&, double factor, const Strip&, std::vector<Accumulator>& weights);
  template <class Accumulator>
  void add_scans(const Taps&, double factor, const std::vector<Strip>&, std::vector<Accumulator>& weights);
  const void* weights_from(size_t offset) const;

  const Kernels& kernels_;
  ColumnMethod method_;
  Index channels_, lanes_;
  StepForm form_;
  Type source_, target_;
  Scanned scanned_;
  Index weight_step_;
  Table table_;
  std::optional<ShiftedRuns> shifted_;
  std::vector<TableOffsets> offsets_;
  std::vector<int32_t> counts_, starts_;
  std::vector<int32_t, OnCacheLines<int32_t>> lanes_of_steps_;
  std::vector<float> float_weights_;
  std::vector<double> double_weights_;
};

}  // namespace cupool
