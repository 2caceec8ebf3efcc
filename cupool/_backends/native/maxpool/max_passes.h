// Runs a schedule on one block. Its passes go from one dense array in the thread's buffer to another, but the first
// reads the source itself and the last writes the target, where they can.
#pragma once

#include "maxpool/max_schedule.h"

namespace cupool {

// The first element of a block, and the bytes between neighbours.
struct BlockArray {
  char* data;
  PerAxis strides;
  int room = -1;  // which of the buffer's arrays it is, if any
};

struct Block {
  BlockArray source, target, indices;
  const Slab* slabs[kMostBlockAxes];
};

// What all blocks share.
struct MaxPasses {
  MaxPasses(const MaxProblem&, Ties);

  // Lays out the buffer too.
  void follow(Schedule);
  // False, with nothing written, if ties are ignored but the block has floats whose order would matter.
  bool run(const std::vector<PooledAxis>&, const std::vector<BlockAxis>&, const Block&) const;

  const Comparison comparison;
  const Staging numbers_staging;
  const bool are_indices_flat;
  Schedule schedule;
  BufferLayout layout;
  Index rooms[2], spare, numbers_apart = 0;  // The spare is for prefixes and conversions.
};

}  // namespace cupool
