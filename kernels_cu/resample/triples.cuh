// A tap table cut into triples: a thread learns three taps from one load, and can have their inputs in flight at once.
//
// Every output has the same number of triples, so loops over them do not diverge. A tap that an output lacks has the
// weight zero, and the input of a zero is never read, which also keeps inf and NaN from spreading.
#pragma once

#include "common/addresses.cuh"

// Sums are added in blocks of this many triples. With as many blocks at most, no term meets more than 32 roundings.
constexpr int kTriplesInBlock = 8;

template <class Value>
struct alignas(16) Triple {
  int first;  // its inputs are first, first + 1 and first + 2
  Value weight[3];
};

// Where a sum starts: at zero, or at an earlier sum, to which its terms are added `scale` times.
struct FromZero {
  template <class Value, int N>
  __device__ Pack<Value, N> first() const {
    return {};
  }
  template <class Value>
  __device__ Value scaled(Value weight) const {
    return weight;
  }
};

template <class Value, int N>
struct Onto {
  Pack<Value, N> sum;
  Value scale;

  template <class, int>
  __device__ Pack<Value, N> first() const {
    return sum;
  }
  __device__ Value scaled(Value weight) const { return scale * weight; }
};

struct TripleTable {
  GlobalAddress triples;  // [depth][outputs]; `first` does not decrease along the outputs
  GlobalAddress stops;    // for each output, the end of its own and all earlier outputs' inputs
  int outputs;
  int inputs;
  int longest;  // taps

  template <class Value>
  __device__ int first_input(int output) const {
    return triples.stepped(output, sizeof(Triple<Value>)).template load<int>();
  }

  __device__ int input_stop(int output) const { return stops.stepped(output, sizeof(int)).load<int>(); }

  // For shared memory, and wherever one tap is several loads already. read(input) gives a pack of values.
  // Without MayBeLong, the table has one block of triples at most.
  template <class Value, int N, bool MayBeLong = true, class Read, class Start = FromZero>
  __device__ Pack<Value, N> apply(int output, Read read, Start start = {}) const {
    return sum_of<Value, N, MayBeLong>(output, start, [&](Pack<Value, N>& sum, const Triple<Value>& triple, int) {
#pragma unroll
      for (int k = 0; k < 3; ++k) {
        if (triple.weight[k] != 0) add(sum, read(triple.first + k), start.scaled(triple.weight[k]));
      }
    });
  }

  // For global memory: all of a triple's fetch(input) come before the first unpack(fetched, input) waits for one.
  // What was not fetched is zero.
  template <class Value, int N, bool MayBeLong = true, class Fetch, class Unpack, class Start = FromZero>
  __device__ Pack<Value, N> apply_fetched(int output, Fetch fetch, Unpack unpack, Start start = {}) const {
    return sum_of<Value, N, MayBeLong>(
        output, start, [&](Pack<Value, N>& sum, const Triple<Value>& triple, int taps_left) {
          decltype(fetch(0)) fetched[3]{};
#pragma unroll
          for (int k = 0; k < 3; ++k) {
            if (triple.weight[k] != 0) fetched[k] = fetch(triple.first + k);
          }
#pragma unroll
          for (int k = 0; k < 3; ++k) {
            if (k > 0 && k >= taps_left) break;
            add(sum, unpack(fetched[k], triple.first + k), start.scaled(triple.weight[k]));
          }
        });
  }

  // For a table around another, whose terms then make one sum. add_tap(input, start) is that other table's apply.
  template <class Value, int N, class AddTap>
  __device__ Pack<Value, N> apply_around(int output, AddTap add_tap) const {
    const auto add_triple = [&](Pack<Value, N>& sum, Triple<Value> triple, int) {
      Value(&weight)[3] = triple.weight;
#pragma unroll 1
      do {
        if (weight[0] != 0) sum = add_tap(triple.first, Onto<Value, N>{sum, weight[0]});
        ++triple.first, weight[0] = weight[1], weight[1] = weight[2], weight[2] = 0;
      } while (weight[0] != 0 || weight[1] != 0);
    };
    return sum_of<Value, N, false>(output, FromZero{}, add_triple);
  }

 private:
  template <class Value, int N, bool MayBeLong, class Start, class AddTriple>
  __device__ Pack<Value, N> sum_of(int output, const Start& start, AddTriple add_triple) const {
    // Only bytes come 16 to a pack. Their sums are exact enough in one block, and have no registers to spare.
    constexpr bool kIsBlocked = MayBeLong && N < 16;
    constexpr int kVectors = sizeof(Triple<Value>) / sizeof(uint4);
    GlobalAddress next = triples.stepped(output, sizeof(Triple<Value>));
    Pack<Value, N> sum = start.template first<Value, N>(), earlier_blocks{};
#pragma unroll 1
    for (int taps_left = longest, depth = 1;; taps_left -= 3, ++depth) {
      Pack<uint4, kVectors> vectors;
#pragma unroll
      for (int i = 0; i < kVectors; ++i) vectors.at[i] = (next + i * sizeof(uint4)).template load<uint4>();
      add_triple(sum, same_bits<Triple<Value>>(vectors), taps_left);
      if (taps_left <= 3) break;
      next = next.stepped(outputs, sizeof(Triple<Value>));
      if (kIsBlocked && depth % kTriplesInBlock == 0) {
        add(earlier_blocks, sum);
        sum = {};
      }
    }
    if (kIsBlocked && longest > 3 * kTriplesInBlock) add(sum, earlier_blocks);
    return sum;
  }
};
