// The inner loops for 8-bit images. Part of kernels.h, whose rules hold here too.
//
// Down the rows a lane owns a byte of the row. Along them it owns a row of a transposed tile, so that any table and any
// number of channels cost the same, and a planar or mirrored target costs nothing more.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace cupool {

constexpr int kFractionBits = 22;  // FRACTION_BITS in _tables/ragged.py
constexpr int kMostChannels = 4;

// One image's part of a RaggedTaps. Weight k of output i is `weights[k * outputs + i]`: an integer, or a float's bits.
struct ImageTable {
  const int32_t *first, *count, *weights;
  ptrdiff_t outputs, longest;
};

// One output row: the weighted sum of `count` rows.
struct RowSum {
  const char* const* rows;
  int32_t* weights;  // which the kernel may overwrite
  ptrdiff_t count;
  ptrdiff_t length;  // bytes, at least a vector of them
  char* target;
  ptrdiff_t fresh, stride;  // how many rows after the last of these to prefetch, and the bytes between them
};

// Some neighbouring outputs along a row, and the tile that has their inputs.
struct PixelRuns {
  const void* tile;
  ptrdiff_t origin;  // the element of the row that the tile starts with
  const int32_t *first, *count;
  const int32_t* weights;  // `longest + 1` numbers for each output
  ptrdiff_t longest, outputs;
  int fraction_bits = kFractionBits;  // of integer sums: more than 16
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
// prefetched. The arrays of `sum_pixels` go by the number of channels, less one.

// With integer weights, and bytes after each pass.
struct ByteImageKernels {
  void (*sum_rows)(const RowSum&);
  // Writes the weights as sum_pixels takes them.
  void (*encode_weights)(const ImageTable&, int32_t* encoded);
  void (*load_tile)(const char* const* lines, ptrdiff_t offset, ptrdiff_t length, ptrdiff_t ahead, void* tile);
  // Reads every run as far as the longest. Each lane of `bytes` gets four elements of its row.
  void (*sum_pixels[kMostChannels])(const PixelRuns&, void* bytes);
  // Writes at least a vector to each line.
  void (*store_tile)(const void* bytes, ptrdiff_t length, char* const* lines, ptrdiff_t offset);

  // In place and in whole vectors, on pixels of 2 or 4 bytes.
  void (*multiply_by_alpha)(char* line, ptrdiff_t length, ptrdiff_t channels);
  void (*divide_by_alpha)(char* line, ptrdiff_t length, ptrdiff_t channels);
};

// With float weights, and floats after each pass.
struct FloatImageKernels {
  // Writes a block of floats for each vector of bytes, in an order that only load_tile knows.
  void (*sum_rows)(const RowSum&);
  // Elements [begin, end) of sums of `length` bytes. Writes up to a vector of bytes' worth of others on either side.
  void (*load_tile)(const char* const* lines, ptrdiff_t length, ptrdiff_t begin, ptrdiff_t end, void* tile);
  // Applies `affine`, the channels' scales and then their offsets. `step` is in vectors, from one output to the next.
  void (*sum_pixels[kMostChannels])(const PixelRuns&, const float* affine, void* sums, ptrdiff_t step);
  void (*store_tile[5])(const TileStore&);  // by Type, and null for float64
};

// The `count` rows of bytes that make, or finish, one output row in int16.
struct ShortRows {
  const char* source;
  ptrdiff_t stride;
  ptrdiff_t count;
  ptrdiff_t length;  // bytes, at least a vector of them
  char* target;
};

// Rows whose weights, in each of two outputs, lie on a straight line. The rows' two *moments* are their sums with the
// small integers of two bases. An output's part is the sum of the moments times its factors, which have 15 fraction
// bits.
struct MomentWeights {
  const uint32_t* bases;  // [pair of rows][basis]: their two int8, twice
  int16_t factors[2][2];  // [output][moment]
};

// With int16 weights and int16 after the first pass. The second is ByteImageKernels's, on lanes that hold one channel
// of two pixels. Null where bytes cannot be paired.
struct ShortImageKernels {
  // Takes an even number of weights, and rounds by `shift` bits.
  void (*sum_rows)(const ShortRows&, const int16_t* weights, int shift);
  // Adds the first output's part to `carried` for the target, and leaves the second's there, in whole vectors.
  void (*sum_moments)(const ShortRows&, const MomentWeights&, void* carried, ptrdiff_t ahead);
  // Reads and writes up to a vector's lanes past the last pair of pixels.
  void (*load_tile[kMostChannels])(const char* lines, ptrdiff_t stride, ptrdiff_t pairs, void* tile);
  void (*sum_pixels[kMostChannels])(const PixelRuns&, void* bytes);  // with only `longest` numbers for each output
};

// From pixels with any strides to a dense line, by the line's number of channels less one.
struct PixelConversions {
  void (*to[kMostChannels])(const char* source, ptrdiff_t column, ptrdiff_t channel, char* line, ptrdiff_t count);
};

struct ImageKernels {
  PixelConversions conversions[kMostChannels];  // by the source's number of channels less one
  ByteImageKernels bytes;
  FloatImageKernels floats;
  ShortImageKernels shorts;
};

}  // namespace cupool
