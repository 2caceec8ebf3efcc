// Moving a box of a strided array to or from a dense buffer, in the type that kernels work on.
#pragma once

#include "runtime/indexed.h"
#include "runtime/views.h"

namespace cupool {

// Part of an array. In a buffer it lies as (rows, columns, channels).
struct Box {
  Index rows, columns, channels;
  Index row_stride;
  Spacing spacing;
};

class Staging {
 public:
  Staging(const IndexedKernels&, Stored type);
  // For elements of this size that stay as they are.
  Staging(const IndexedKernels& kernels, Index bytes)
      : kernels_(kernels), conversion_{}, array_bytes_(bytes), buffer_bytes_(bytes) {}
  // For storing numbers as indices.
  Staging(const IndexedKernels&, Index number_bytes, Index index_bytes);

  Index buffer_bytes() const { return buffer_bytes_; }
  bool converts() const { return conversion_.narrow != nullptr; }

  // `spare` has room for the box in the wider of the two types. Only a staging that converts uses it.
  void load(const char* array, Box, char* buffer, char* spare) const;
  void store(const char* buffer, char* array, Box, char* spare) const;

 private:
  bool can_transpose(const Box&) const;

  const IndexedKernels& kernels_;
  Conversion conversion_;
  Index array_bytes_, buffer_bytes_;
};

// An index of 1, 2, 4 or 8 bytes.
uint64_t read_index(const char* address, Index bytes);
void write_index(char* address, uint64_t index, Index bytes);

}  // namespace cupool
