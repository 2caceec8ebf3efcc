// The inner loops for 8-bit images. Part of kernels.h, whose rules hold here too.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace cupool {

constexpr int kFractionBits = 22;  // FRACTION_BITS in _tables/ragged.py
constexpr int kMostChannels = 4;

// One output row: the weighted sum of `count` rows, of which row j starts at `source + (j & mask) * stride`.
struct RowSum {
  const char* source;
  ptrdiff_t stride, mask, first, count;
  int32_t* weights;  // which the kernel may overwrite
  ptrdiff_t fresh;   // how many rows after these to prefetch
  ptrdiff_t length;  // bytes, at least a vector of them
  char* target;
};

// The runs of some neighbouring outputs along a row. Output i has its weights from `weights + i * pitch` on.
struct PixelRuns {
  const int32_t *first, *count;
  const int32_t* weights;  // from encode_weights
  ptrdiff_t pitch, outputs;
  ptrdiff_t origin;  // the input that the tile starts with
};

// Where a tile of floats goes: element j of a line is `sums[j * spacing]`.
struct TileStore {
  const void* sums;
  ptrdiff_t spacing;
  char* const* lines;
  ptrdiff_t offset, length;  // bytes into each line, and elements: at least a vector of them
  ptrdiff_t ahead;
};

// A tile has a 32-bit lane for each of as many rows as a vector holds: tile[j] is the vector of their elements j.
// Lines that go into a tile are at least a vector long. `ahead` is the bytes from what is touched to what is
// prefetched.
struct ImageKernels {
  void (*sum_rows_to_bytes)(const RowSum&);
  void (*sum_rows_to_floats)(const RowSum&);  // whose weights are the bits of floats

  // Writes a run's weights in the form that the sums below take: `count + 1` numbers at most.
  void (*encode_weights)(const int32_t* weights, ptrdiff_t stride, ptrdiff_t count, bool as_floats, int32_t* encoded);
  void (*load_byte_tile)(const char* const* lines, ptrdiff_t offset, ptrdiff_t length, ptrdiff_t ahead, void* tile);
  void (*load_float_tile)(const char* const* lines, ptrdiff_t offset, ptrdiff_t length, ptrdiff_t ahead, void* tile);
  // By the number of channels, less one.
  void (*sum_byte_pixels[kMostChannels])(const void* tile, const PixelRuns&, void* sums);
  // Applies `affine`, the channels' scales and then their offsets. `step` is in vectors, from one output to the next.
  void (*sum_float_pixels[kMostChannels])(const void* tile, const PixelRuns&, const float* affine, void* sums,
                                          ptrdiff_t step);
  // Reads and writes whole vectors of bytes, so it may pass `length`.
  void (*store_byte_tile)(const void* sums, ptrdiff_t length, char* const* lines, ptrdiff_t offset);
  void (*store_float_tile[3])(const TileStore&);  // by Type

  // In place and in whole vectors, on pixels of 2 or 4 bytes.
  void (*multiply_by_alpha)(char* line, ptrdiff_t length, ptrdiff_t channels);
  void (*divide_by_alpha)(char* line, ptrdiff_t length, ptrdiff_t channels);
};

}  // namespace cupool
