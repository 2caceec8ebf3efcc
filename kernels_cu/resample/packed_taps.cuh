// A tap table packed into groups of three taps. A thread learns a group from one 16-byte load, and can then have its
// three inputs in flight at once.
//
// Every output has the same number of groups, so loops over them do not diverge. A tap that an output lacks has the
// weight zero. A tap with weight zero is not loaded, so an inf or NaN there cannot spread.
#pragma once

#include "common/addresses.cuh"

// Sums are added in blocks of this many taps. With eight blocks at most, no term meets more than 32 roundings.
[[maybe_unused]] constexpr int kTapsInBlock = 24;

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
  __device__ TapGroup<Value> group(int output, int depth = 0) const {
    const GlobalAddress place = groups.stepped(depth * outputs + output, sizeof(TapGroup<Value>));
    Pack<uint4, sizeof(TapGroup<Value>) / sizeof(uint4)> vectors;
#pragma unroll
    for (int i = 0; i < sizeof vectors / sizeof(uint4); ++i) vectors.at[i] = (place + 16 * i).template load<uint4>();
    return same_bits<TapGroup<Value>>(vectors);
  }

  template <class Value>
  __device__ int first_input(int output) const {
    return groups.stepped(output, sizeof(TapGroup<Value>)).template load<int>();
  }

  __device__ int input_stop(int output) const { return stops.stepped(output, sizeof(int)).load<int>(); }

  // An output's weighted sum of read(locate(first input of a group), k), which gives the pack of values k inputs
  // further on. This form suits shared memory, and any place where one tap is several loads already.
  template <class Value, int N, class Locate, class Read>
  __device__ Pack<Value, N> apply(int output, Locate locate, Read read) const {
    return sum_of<Value, N>(output, [&](Pack<Value, N>& sum, const TapGroup<Value>& taps, int) {
      const auto first = locate(taps.first);
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (taps.weight[k] != 0) add(sum, read(first, k), taps.weight[k]);
      }
    });
  }

  // The same for global memory: all of a group's fetch(located, k) come before the first unpack(fetched, located, k)
  // waits for one. A tap that is not fetched is unpacked from zeros.
  template <class Value, int N, class Locate, class Fetch, class Unpack>
  __device__ Pack<Value, N> apply_fetched(int output, Locate locate, Fetch fetch, Unpack unpack) const {
    return sum_of<Value, N>(output, [&](Pack<Value, N>& sum, const TapGroup<Value>& taps, int taps_left) {
      const auto first = locate(taps.first);
      decltype(fetch(first, 0)) fetched[3]{};
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (taps.weight[k] != 0) fetched[k] = fetch(first, k);
      }
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (N > 4 && k > 0 && k >= taps_left) break;  // The test costs about as much as four terms.
        add(sum, unpack(fetched[k], first, k), taps.weight[k]);
      }
    });
  }

 private:
  template <class Value, int N, class AddGroup>
  __device__ Pack<Value, N> sum_of(int output, AddGroup add_group) const {
    const auto block_sum = [&](int taps_left) {
      Pack<Value, N> sum{};
#pragma unroll 1
      do {
        add_group(sum, group<Value>(output), taps_left);
        output += outputs;  // Its next group lies one line of the table further on.
      } while ((taps_left -= 3) > 0);
      return sum;
    };
    // Only bytes come 16 to a pack. Their sums are exact enough in one block, and have no registers to spare.
    if constexpr (N == 16) return block_sum(longest);
    Pack<Value, N> total{};
    int taps_left = longest;
#pragma unroll 1
    do {
      const Pack<Value, N> sum = block_sum(min(taps_left, kTapsInBlock));
      if (longest <= kTapsInBlock) return sum;
      add(total, sum);
    } while ((taps_left -= kTapsInBlock) > 0);
    return total;
  }
};
