// Scaled sums over the source's columns.
//
// Where there are too few sums to keep the device busy, each is cut into parts. The target's columns then take the
// parts' sums, and a further launch adds those: atomics would give other bits on each run.

#include "geometry.cuh"
#include "sums.cuh"

constexpr int kWarpSize = 32;

template <int Rank>
struct ReduceParameters {
  Geometry<Rank> geometry;
  int64 groups;       // of threads that share their sums
  int64 part_length;  // in columns
  int64 last_width;   // channels in the last column, which is short where pixels were folded into wider ones
  Divisor strips;     // of channels
  double scale;
  int lanes_log2;
};

// One channel. A group of lanes reads one part of one plane in packs, and adds up by shuffles.
template <class Source, class Target, class Index, int Rank, int N>
__global__ void __launch_bounds__(kBlockSize)
    reduce_runs(const Source* __restrict__ source, Target* __restrict__ target, const ReduceParameters<Rank> p) {
  using Value = Sum<Source>;
  const Axis& columns = p.geometry.columns;
  const int lanes = 1 << p.lanes_log2;
  const int lane = threadIdx.x & (lanes - 1);
  Index plane = thread_number<Index>() >> p.lanes_log2;
  const bool has_work = plane < Index(p.groups);  // a lane without any still has to shuffle
  const Index part = columns.target_size.take(plane);
  const Offsets<Index> start = p.geometry.of_plane(plane);

  const Index stride = columns.source_stride;
  const Index first = part * Index(p.part_length);
  const Index length = has_work ? min(Index(p.part_length), Index(columns.source_size) - first) : 0;
  const Index offset = start.source + first * stride;
  // Packs are aligned to the array's start, not to the address: a misaligned view then gives the same bits.
  const int lead = stride == 1 && has_work ? int(offset) & (N - 1) : 0;
  const auto add_pack = [&](Pack<Value, N>& sum, Index k) {
    add(sum, widen(load<N>(source + (offset + k * stride), stride, k < 0 ? int(-k) : 0, filled<N>(length - k))));
  };
  const Pack<Value, N> sums = blocked_sum<Value, N, true, Index>(lane * N - lead, length, lanes * N, add_pack);

  Pack<Value, 1> total{};
#pragma unroll
  for (int i = 0; i < N; ++i) total.at[0] += sums.at[i];
  add_across_lanes(total, 1, lanes);
  if (has_work && lane == 0) {
    round_into(target[start.target + part * Index(columns.target_stride)], total.at[0] * Value(p.scale));
  }
}

// Several channels. A block sums one strip of channels over one part of one plane: `lanes` threads lie across the
// strip, each with a pack, and the others take every so-manyth column. They add up by shuffles, then between warps.
template <class Source, class Target, class Index, int Rank, int N>
__global__ void __launch_bounds__(kBlockSize)
    reduce_pixels(const Source* __restrict__ source, Target* __restrict__ target, const ReduceParameters<Rank> p) {
  using Value = Sum<Source>;
  constexpr int kWarps = kBlockSize / kWarpSize;
  __shared__ Value of_warp[kWarps][N][kWarpSize + 1];  // the odd length spreads a pack's elements over the banks

  const Axis &columns = p.geometry.columns, &channels = p.geometry.channels;
  const int lanes = 1 << p.lanes_log2;
  Index plane = blockIdx.x;
  const Index strip_start = p.strips.take(plane) * lanes * N;
  const Index part = columns.target_size.take(plane);
  const Offsets<Index> start = p.geometry.of_plane(plane);

  const Index channel = strip_start + Index(threadIdx.x & (lanes - 1)) * N;
  const Index width = channels.source_size, length = columns.source_size;
  const Index first = part * Index(p.part_length);
  const Index stop = channel < width ? min(first + Index(p.part_length), length) : first;
  const auto add_pack = [&](Pack<Value, N>& sum, Index k) {
    const Index offset = start.source + k * Index(columns.source_stride) + channel * Index(channels.source_stride);
    const int count = filled<N>((k + 1 < length ? width : Index(p.last_width)) - channel);
    if (count > 0) add(sum, widen(load<N>(source + offset, Index(channels.source_stride), 0, count)));
  };
  Pack<Value, N> sums = blocked_sum<Value, N, true, Index>(first + (threadIdx.x >> p.lanes_log2), stop,
                                                           kBlockSize >> p.lanes_log2, add_pack);
  add_across_lanes(sums, lanes, kWarpSize);
#pragma unroll
  for (int i = 0; i < N; ++i) of_warp[threadIdx.x / kWarpSize][i][threadIdx.x % kWarpSize] = sums.at[i];
  __syncthreads();

  for (int i = threadIdx.x; i < lanes * N && strip_start + i < width; i += kBlockSize) {
    Value total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += of_warp[warp][i % N][i / N];
    const Index offset = part * Index(columns.target_stride) + (strip_start + i) * Index(channels.target_stride);
    round_into(target[start.target + offset], total * Value(p.scale));
  }
}
