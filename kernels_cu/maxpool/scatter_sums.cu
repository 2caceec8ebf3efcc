// The gradient of the maxima of windows that overlap much, in a time that does not grow with their length.
//
// Each pooled element adds itself to the unpooled one that its index names. Atomic additions of floats would give other
// bits on each run, so the sums are integers. A first launch finds the largest exponent among each sum's terms, a
// second adds the terms as multiples of a unit that lies Bits below that, and a third rounds the sums.

#include "maxpool/link.cuh"

// It starts as zeros. Each word counts units that are 2^Bits times as small as those of the word before it.
template <int Words>
struct FixedPointSum {
  uint64 words[Words];
  uint32 exponent;    // of the largest finite term, as a double has it
  uint32 infinities;  // Bit 0 is set by +inf, bit 1 by -inf, and both by a NaN.

  // The power of two that turns a term into units of the first word.
  __device__ int scale(int bits) const { return bits + 1022 - int(exponent); }
};

// In two steps, since the power itself may be out of a double's range.
__device__ inline double times_power_of_two(double x, int power) {
  const int half = power >> 1;
  return x * __hiloint2double(1023 + half << 20, 0) * __hiloint2double(1023 + power - half << 20, 0);
}

// Neighbouring windows mostly name the same element, and atomics on one address take turns. So each run of lanes with
// one sum joins its values first. The whole warp must take part.
class LaneRun {
 public:
  template <class Index>
  __device__ LaneRun(const Link<Index>& link) {
    const Index sum = link.is_named ? link.number : -1;
    const int lane = threadIdx.x % kWarpSize;
    const bool starts = __shfl_up_sync(0xffffffff, sum, 1) != sum || lane == 0;
    const uint32 later_starts = __ballot_sync(0xffffffff, starts) >> lane >> 1;
    length_ = later_starts ? __ffs(later_starts) : kWarpSize - lane;
    leads = starts && link.is_named;
  }

  // The lane that leads gets the whole run's result.
  template <class Value, class Join>
  __device__ Value joined(Value value, Join join) const {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const Value later = __shfl_down_sync(0xffffffff, value, distance);
      if (distance < length_) value = join(value, later);
    }
    return value;
  }

  bool leads;

 private:
  int length_;  // from this lane to the run's end
};

template <class Index, int Rank, int Spatial, class T, int Words>
__global__ void __launch_bounds__(kBlockSize)
    scatter_exponents(const T* __restrict__ source, const void* __restrict__ indices, FixedPointSum<Words>* sums,
                      const ByIndexParameters<Rank, Spatial> p) {
  const Link<Index> link(p, indices);
  const double term = link.is_named ? widen(source[link.offsets.pooled]) : 0;
  const LaneRun run(link);
  const uint32 own = isfinite(term) ? __double2hiint(term) >> 20 & 0x7ff : 0;
  const uint32 exponent = run.joined(own, [](uint32 a, uint32 b) { return max(a, b); });
  if (run.leads) atomicMax(&sums[link.number].exponent, exponent);
  if (!isfinite(term)) atomicOr(&sums[link.number].infinities, term > 0 ? 1 : term < 0 ? 2 : 3);
}

template <class Index, int Rank, int Spatial, class T, int Words, int Bits>
__global__ void __launch_bounds__(kBlockSize)
    scatter_terms(const T* __restrict__ source, const void* __restrict__ indices, FixedPointSum<Words>* sums,
                  const ByIndexParameters<Rank, Spatial> p) {
  const Link<Index> link(p, indices);
  const double term = link.is_named ? widen(source[link.offsets.pooled]) : 0;
  const LaneRun run(link);
  double units = link.is_named && isfinite(term) ? times_power_of_two(term, sums[link.number].scale(Bits)) : 0;
#pragma unroll
  for (int word = 0; word < Words; ++word) {
    const int64 whole = __double2ll_rn(units);
    const int64 total = run.joined(whole, [](int64 a, int64 b) { return a + b; });
    if (run.leads) atomicAdd(&sums[link.number].words[word], uint64(total));
    units = (units - whole) * (1LL << Bits);
  }
}

// A thread owns one unpooled element.
template <class Index, int Rank, int Spatial, class T, int Words, int Bits>
__global__ void __launch_bounds__(kBlockSize)
    round_sums(const FixedPointSum<Words>* __restrict__ sums, T* __restrict__ target,
               const ByIndexParameters<Rank, Spatial> p) {
  Index pixel = thread_number<Index>(), place[Spatial];
  const Index channel = p.geometry.channels.pooled_size.divmod(pixel);
  if (pixel >= Index(p.unpooled_pixels)) return;
  const FixedPointSum<Words> sum = sums[thread_number<Index>()];
  double units = 0;
#pragma unroll
  for (int word = Words - 1; word >= 0; --word) units = units / (1LL << Bits) + int64(sum.words[word]);
  double total = times_power_of_two(units, -sum.scale(Bits));
  if (sum.infinities) {
    const double infinity = __longlong_as_double(0x7ffLL << 52);
    total = (sum.infinities & 1 ? infinity : 0) - (sum.infinities & 2 ? infinity : 0);
  }
  round_into(target[p.geometry.template locate<false>(pixel, channel, place).unpooled], Sum<T>(total));
}
