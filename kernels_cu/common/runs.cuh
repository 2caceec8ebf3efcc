// A tap table as the host has it: each output's run of inputs, which points into a pool of weights.
#pragma once

#include "common/pack.cuh"

struct alignas(16) Run {
  int first;
  int count;
  int64 offset;  // of its first weight
};

struct RunTable {
  const Run* runs;
  const void* weights;
  int64 step;  // between a run's weights: 0 where they are all one

  template <class Index>
  __device__ Run run(Index output) const {
    return same_bits<Run>(__ldg(reinterpret_cast<const uint4*>(runs + output)));
  }
};
