// A tap table packed into groups of three taps. A thread learns a group from one 16-byte load, and can then have its
// three inputs in flight at once.
//
// Every output has the same number of groups, so loops over them do not diverge. A tap that an output lacks has the
// weight zero. A tap with weight zero is not loaded, so an inf or NaN there cannot spread.
#pragma once

#include "common/addresses.cuh"

// Sums are added in blocks of this many groups. With as many blocks at most, no term meets more than 32 roundings.
[[maybe_unused]] constexpr int kGroupsInBlock = 8;

template <class Value>
struct alignas(16) TapGroup {
  int first;  // its inputs are first, first + 1 and first + 2
  Value weight[3];
};

struct PackedTaps {
  GlobalAddress groups;  // [depth][outputs]; `first` does not decrease along the outputs
  GlobalAddress stops;   // for each output, the end of its own and all earlier outputs' inputs
  int outputs;
  int inputs;
  int longest;  // taps

  template <class Value>
  __device__ TapGroup<Value> group(int output, int depth) const {
    const GlobalAddress place = groups.stepped(depth * outputs + output, sizeof(TapGroup<Value>));
    Pack<uint4, sizeof(TapGroup<Value>) / sizeof(uint4)> vectors;
#pragma unroll
    for (int i = 0; i < sizeof vectors / sizeof(uint4); ++i)
      vectors.at[i] = (place + i * sizeof(uint4)).template load<uint4>();
    return same_bits<TapGroup<Value>>(vectors);
  }

  template <class Value>
  __device__ int first_input(int output) const {
    return groups.stepped(output, sizeof(TapGroup<Value>)).template load<int>();
  }

  __device__ int input_stop(int output) const { return stops.stepped(output, sizeof(int)).load<int>(); }

  // An output's weighted sum of read(input), which gives a pack of values. This form suits shared memory, and any place
  // where one tap is several loads already.
  template <class Value, int N, class Read>
  __device__ Pack<Value, N> apply(int output, Read read) const {
    return sum_of<Value, N>(output, [&](Pack<Value, N>& sum, const TapGroup<Value>& taps, int) {
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (taps.weight[k] != 0) add(sum, read(taps.first + k), taps.weight[k]);
      }
    });
  }

  // The same for global memory: all of a group's fetch(input) come before the first unpack(fetched, input) waits for
  // one. A tap that is not fetched is unpacked from zeros.
  template <class Value, int N, class Fetch, class Unpack>
  __device__ Pack<Value, N> apply_fetched(int output, Fetch fetch, Unpack unpack) const {
    return sum_of<Value, N>(output, [&](Pack<Value, N>& sum, const TapGroup<Value>& taps, int taps_left) {
      decltype(fetch(0)) fetched[3]{};
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (taps.weight[k] != 0) fetched[k] = fetch(taps.first + k);
      }
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (k > 0 && k >= taps_left) break;
        add(sum, unpack(fetched[k], taps.first + k), taps.weight[k]);
      }
    });
  }

 private:
  template <class Value, int N, class AddGroup>
  __device__ Pack<Value, N> sum_of(int output, AddGroup add_group) const {
    // Only bytes come 16 to a pack. Their sums are exact enough in one block, and have no registers to spare.
    constexpr bool kIsBlocked = N < 16;
    Pack<Value, N> sum{}, earlier_blocks{};
#pragma unroll 1
    for (int taps_left = longest, depth = 0;; taps_left -= 3) {
      add_group(sum, group<Value>(output, depth), taps_left);
      if (taps_left <= 3) break;
      if (++depth % kGroupsInBlock == 0 && kIsBlocked) {
        add(earlier_blocks, sum);
        sum = {};
      }
    }
    if (kIsBlocked && longest > 3 * kGroupsInBlock) add(sum, earlier_blocks);
    return sum;
  }
};
