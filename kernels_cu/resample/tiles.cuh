// What the kernels that work on tiles share.
//
// Planes that follow each other in both arrays make a stack, whose rows are numbered through as lines, so that small
// planes fill a block. A block owns a band of a stack's output lines, and a tile of its output columns. It walks down
// the band, which spreads the cost of the columns' table and of the band's first inputs over many lines.
// Offsets between lines have 64 bits, and those within a line 32.
#pragma once

#include "common/geometry.cuh"
#include "common/headroom.cuh"
#include "resample/packed_taps.cuh"

struct Stacks {
  FastDivmod32 inner_count;
  int64 source_stride[2];  // in bytes: outer, inner
  int64 target_stride[2];
};

struct Tiling {
  Stacks stacks;
  PackedTaps rows;
  PackedTaps columns;
  FastDivmod32 plane_lines;  // output rows
  FastDivmod32 channels;
  FastDivmod32 tiles;       // across a line
  FastDivmod32 bands;       // down a stack
  FastDivmod32 prefetches;  // across the inputs of a tile; 0 where the source is in the cache already
  int source_pitch;         // bytes from line to line
  int target_pitch;
  int lines;  // of a stack's outputs
  int band_lines;
  int tile_columns;
  float gain;  // see headroom.cuh
};

// A block's share of the work.
struct Tile {
  int64 source_offset = 0;  // of its stack, in bytes
  int64 target_offset = 0;
  int first_line, line_stop;
  int first_column, columns;

  // With `is_whole`, the last tile of a line is as wide as the others, and repeats some of its neighbour's outputs.
  __device__ Tile(const Tiling& tiling, int block, bool is_whole = false) {
    first_column = tiling.tiles.divmod(block) * tiling.tile_columns;
    if (is_whole) first_column = min(first_column, tiling.columns.outputs - tiling.tile_columns);
    columns = is_whole ? tiling.tile_columns : min(tiling.tile_columns, tiling.columns.outputs - first_column);
    first_line = tiling.bands.divmod(block) * tiling.band_lines;
    line_stop = min(first_line + tiling.band_lines, tiling.lines);
    if (block == 0) return;
    const Stacks& stacks = tiling.stacks;
    const int inner = stacks.inner_count.divmod(block);
    source_offset = block * stacks.source_stride[0] + inner * stacks.source_stride[1];
    target_offset = block * stacks.target_stride[0] + inner * stacks.target_stride[1];
  }
};

// An output line's row, and the input line at which its plane starts.
struct Line {
  int row, plane_start;

  __device__ Line(const Tiling& tiling, int line) {
    row = tiling.plane_lines.divmod(line);
    plane_start = line * tiling.rows.inputs;
  }
};

struct InputLines {
  int start, stop;
};

// Those that the output lines from `first_line` to `last_line` span.
template <class Value>
__device__ inline InputLines input_lines(const Tiling& tiling, int first_line, int last_line) {
  const Line first(tiling, first_line), last(tiling, last_line);
  return {first.plane_start + tiling.rows.first_input<Value>(first.row),
          last.plane_start + tiling.rows.input_stop(last.row)};
}

// Shares out `lines` lines of `across` items each among the block's threads, which call work(line, item in the line).
// Neighbouring threads take the same item of InTurn lines, which must divide `lines`, and then the next item.
template <int InTurn = 1, class Work>
__device__ inline void for_each_item(int lines, const FastDivmod32& across, Work work) {
#pragma unroll 1
  for (int item = lines * across.value - 1 - threadIdx.x; item >= 0; item -= blockDim.x) {
    int turn = uint32(item) / InTurn;
    const int in_line = across.divmod(turn);
    work(turn * InTurn + uint32(item) % InTurn, in_line);
  }
}

// Asks for `size` bytes of each of a chunk's input lines at once. A thread's own few loads leave the memory idle.
__device__ inline void prefetch(const Tiling& tiling, GlobalAddress in_line_zero, InputLines inputs, int size) {
  for_each_item(inputs.stop - inputs.start, tiling.prefetches, [&](int line, int part) {
    if (128 * part < size) (in_line_zero.stepped(inputs.start + line, tiling.source_pitch) + 128 * part).prefetch();
  });
}
