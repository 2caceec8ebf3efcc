// The vote: each output is the label whose taps weigh most, and the smallest of those that tie.
//
// Label is the unsigned type of the labels' size. Flipping the sign bit of signed ones keeps their order.

#include "common/geometry.cuh"
#include "common/runs.cuh"

struct VotingAxis {
  FastDivmod size;   // of the target
  FastDivmod radix;  // the most taps of a run
  int64 source_stride;
  int64 target_stride;
  RunTable table;  // with weights in double
};

template <int Rank>
struct VoteParameters {
  VotingAxis axes[Rank];
  int64 outputs;
  int64 taps;  // the product of the radices
  int64 sign;  // the bit to flip
  double tie;
};

// The taps of one output. Bit i of Tables says that axis i has a table; otherwise an output reads its own input there.
template <class Index, int Rank, uint64 Tables>
struct Window {
  Index source = 0, target = 0;  // the offsets of the first tap and of the output
  int counts[Rank];
  const double* weights[Rank];

  __device__ Window(const VoteParameters<Rank>& p, Index output) {
#pragma unroll
    for (int i = Rank - 1; i >= 0; --i) {
      const VotingAxis& axis = p.axes[i];
      Index at = i ? axis.size.divmod(output) : output;
      target += at * Index(axis.target_stride);
      if (Tables >> i & 1) {
        const Run run = axis.table.run(at);
        at = run.first;
        counts[i] = run.count;
        weights[i] = static_cast<const double*>(axis.table.weights) + run.offset;
      }
      source += at * Index(axis.source_stride);
    }
  }

  // Gives a tap's offset and weight. `next_digit(i)` is the tap's number along axis i, asked from the last axis on.
  // A tap beyond the end of a short run repeats the last one, with no weight.
  template <class NextDigit>
  __device__ Index tap(const VoteParameters<Rank>& p, double& weight, NextDigit next_digit) const {
    Index offset = source;
    weight = 1;
#pragma unroll
    for (int i = Rank - 1; i >= 0; --i) {
      if (!(Tables >> i & 1)) continue;
      const int digit = next_digit(i), k = min(digit, counts[i] - 1);
      offset += k * Index(p.axes[i].source_stride);
      weight *= digit == k ? __ldg(weights[i] + k * p.axes[i].table.step) : 0;
    }
    return offset;
  }
};

// For few taps: a thread holds all those of its output in registers and compares each pair, whatever the labels are.
// There is a radix for each axis.
template <class Label, class Index, uint64 Tables, int... Radices>
__global__ void __launch_bounds__(kBlockSize, 1)
    vote_in_registers(const Label* __restrict__ source, Label* __restrict__ target,
                      const VoteParameters<sizeof...(Radices)> p) {
  constexpr int kRadices[] = {Radices...}, kTaps = (Radices * ...);
  if (thread_number<Index>() >= Index(p.outputs)) return;
  const Window<Index, sizeof...(Radices), Tables> window(p, thread_number<Index>());
  Label labels[kTaps];
  double totals[kTaps];
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    int rest = tap;
    const Index offset = window.tap(p, totals[tap], [&](int axis) {
      const int digit = rest % kRadices[axis];
      rest /= kRadices[axis];
      return digit;
    });
    labels[tap] = source[offset] ^ Label(p.sign);
  }
  // Each tap adds the weights of the later ones with its label, so a label's first tap gets its whole weight.
  double most = 0;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
    for (int later = tap + 1; later < kTaps; ++later) {
      if (labels[later] == labels[tap]) totals[tap] += totals[later];
    }
    most = fmax(most, totals[tap]);
  }
  Label winner = ~Label(0);
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    if (totals[tap] >= most - p.tie && labels[tap] < winner) winner = labels[tap];
  }
  target[window.target] = winner ^ Label(p.sign);
}

// Weights are added as integers with this unit, so that the order of the atomic additions does not matter.
[[maybe_unused]] constexpr double kWholeWeight = 0x1p62;

// A hash table in shared memory, in which a block adds up the weight of each label.
template <int Slots>
struct Tally {
  // A slot holds how far its label lies below the highest one of the turn, plus one. Zero marks an empty slot.
  uint64 keys[Slots];
  uint64 totals[Slots];
  uint64 highest, most, winner;

  // Whether the key found room. The probes are limited, since a table that is nearly full is slow.
  __device__ bool add(uint64 key, double weight) {
    constexpr int kMostProbes = Slots < 256 ? Slots : 256;
    uint32 slot = key * 0x9E3779B97F4A7C15 >> 40;
    for (int probe = 0; probe < kMostProbes; ++probe, ++slot) {
      const uint64 held = atomicCAS(&keys[slot % Slots], 0, key);
      if (held == 0 || held == key) {
        atomicAdd(&totals[slot % Slots], __double2ull_rz(weight * kWholeWeight));
        return true;
      }
    }
    return false;
  }
};

// For many taps: the block's threads share a window. If that has more labels than the table holds, they are tallied
// in several turns, from the highest down, so that the last label to tie with the best so far is the winner.
//
// A block has Owned outputs. Where that is one for each thread, each first looks at its own window, and the block
// tallies only those that hold more than one label.
template <class Label, class Index, uint64 Tables, int Rank, int Threads, int Owned, int Slots>
__global__ void __launch_bounds__(Threads, 1)
    vote_in_table(const Label* __restrict__ source, Label* __restrict__ target, const VoteParameters<Rank> p) {
  static_assert(Owned == 1 || (Owned == 32 && Threads == 32));
  __shared__ Tally<Slots> tally;
  const auto each_tap = [&](const Window<Index, Rank, Tables>& window, int first, int step, auto visit) {
    for (Index tap = first; tap < Index(p.taps); tap += step) {
      Index rest = tap;
      double weight;
      const Index offset = window.tap(p, weight, [&](int axis) { return p.axes[axis].radix.divmod(rest); });
      if (!visit(uint64(Label(source[offset] ^ p.sign)), weight)) break;
    }
  };

  const Index first_output = Index(blockIdx.x) * Owned;
  uint32 pending = 1;
  if constexpr (Owned > 1) {
    bool is_pure = true;
    if (first_output + Index(threadIdx.x) < Index(p.outputs)) {
      const Window<Index, Rank, Tables> own(p, first_output + threadIdx.x);
      const Label first = source[own.source];
      each_tap(own, 1, 1, [&](uint64 label, double) { return is_pure = Label(label ^ p.sign) == first; });
      if (is_pure) target[own.target] = first;
    }
    pending = __ballot_sync(0xffffffff, !is_pure);
  }

  for (; pending; pending &= pending - 1) {
    const Window<Index, Rank, Tables> window(p, first_output + __ffs(pending) - 1);
    if (threadIdx.x == 0) tally.most = 0;
    // A turn takes the labels from `highest` down to `highest - reach`.
    uint64 highest = Label(~Label(0)), reach = min(highest, ~uint64(1)), winner = 0;
    for (bool has_more = true; has_more;) {
      for (int slot = threadIdx.x; slot < Slots; slot += Threads) tally.keys[slot] = tally.totals[slot] = 0;
      if (threadIdx.x == 0) tally.highest = 0, tally.winner = ~uint64(0);
      __syncthreads();
      bool has_room = true, has_lower = false;
      uint64 next = 0;  // the highest label that is left for later turns
      each_tap(window, threadIdx.x, Threads, [&](uint64 label, double weight) {
        if (label > highest) return true;
        if (highest - label <= reach) return has_room = tally.add(highest - label + 1, weight);
        next = max(next, label);
        return has_lower = true;
      });
      if (has_lower) atomicMax(&tally.highest, next);
      if (__syncthreads_or(!has_room)) {
        reach /= 2;
        continue;
      }
      uint64 most = 0;
      for (int slot = threadIdx.x; slot < Slots; slot += Threads) most = max(most, tally.totals[slot]);
      if (most) atomicMax(&tally.most, most);
      has_more = __syncthreads_or(has_lower);
      const uint64 shortfall = __double2ull_rz(p.tie * kWholeWeight);
      bool is_tied = false;
      for (int slot = threadIdx.x; slot < Slots; slot += Threads) {
        if (tally.keys[slot] == 0 || tally.totals[slot] + shortfall < tally.most) continue;
        atomicMin(&tally.winner, highest - (tally.keys[slot] - 1));
        is_tied = true;
      }
      if (__syncthreads_or(is_tied)) winner = tally.winner;
      highest = tally.highest;
      if (reach < ~uint64(0) / 2) reach = 2 * reach + 1;  // Lower labels may lie further apart.
      __syncthreads();  // Every thread has read the results before the next turn clears them.
    }
    if (threadIdx.x == 0) target[window.target] = Label(winner ^ p.sign);
  }
}
