// Scaled sums over the source's columns.
//
// Where there are too few sums to keep the device busy, each is cut into parts. The target's columns then take the
// parts' sums, and a further launch adds those: atomics would give other bits on each run.

#include "common/geometry.cuh"
#include "common/headroom.cuh"
#include "common/sums.cuh"

template <int Rank>
struct ReduceParameters {
  Geometry<Rank> geometry;
  int64 groups;            // of threads that share their sums
  int64 part_length;       // in columns
  int64 last_width;        // channels in the last column, which is short where pixels were folded into wider ones
  int64 source_extent[2];  // in elements from the first
  FastDivmod strips;       // of channels
  double headroom;         // multiplies each term; see headroom.cuh
  double gain;             // multiplies each sum
  int lanes_log2;
};

// The type in which threads add up their sums. A double holds any sum of floats, and any sum of integers exactly.
template <class Source>
struct TotalOf {
  using Type = double;
};
template <>
struct TotalOf<float16> {
  using Type = float;
};

// One channel. A group of threads, from one to a block, reads one part of one plane in packs. They add up by shuffles,
// then between warps. The 16 sums of a pack of bytes need more registers, so one block fewer is resident.
template <class Source, class Target, class Index, int Rank, int N>
__global__ void __launch_bounds__(kBlockSize, N < 16 ? kResidentBlocks : kResidentBlocks - 1)
    reduce_runs(const Source* __restrict__ source, Target* __restrict__ target, const ReduceParameters<Rank> p) {
  using Value = Sum<Source>;
  using Total = typename TotalOf<Source>::Type;
  const Axis& columns = p.geometry.columns;
  const int lanes = 1 << p.lanes_log2;
  const int lane = threadIdx.x & (lanes - 1);
  Index plane = (Index(blockIdx.x) * blockDim.x + threadIdx.x) >> p.lanes_log2;
  const bool has_work = plane < Index(p.groups);  // a lane without any still has to shuffle
  const Index part = columns.target_size.divmod(plane);
  const Offsets<Index> start = p.geometry.of_plane(plane);

  const Index stride = columns.source_stride;
  const Index first = part * Index(p.part_length);
  const Index length = has_work ? min(Index(p.part_length), Index(columns.source_size) - first) : 0;
  const Index offset = start.source + first * stride;
  // Packs are aligned to the array's start, not to the address: a misaligned view then gives the same bits.
  const int lead = stride == 1 && has_work ? int(offset) & (N - 1) : 0;
  // A pack at either end of a run is loaded whole where the array has it, and its other elements are left out.
  const bool has_whole_packs = stride == 1 && uint64(source) % sizeof(Vec<Source, N>) == 0 &&
                               offset - lead >= Index(p.source_extent[0]) &&
                               offset + length + (N - 1) <= Index(p.source_extent[1]);
  const Source* const run = source + offset;
  const auto fetch_whole = [&](Index k) { return __ldg(reinterpret_cast<const Vec<Source, N>*>(run + k)); };
  const auto fetch_any = [&](Index k) {
    return load_vec<N>(run + k * stride, stride, k < 0 ? int(-k) : 0, filled<N>(length - k));
  };
  const auto unpack = [&](const Vec<Source, N>& vector, Index k) {
    Pack<Value, N> values = widen_vec<Source, N>(vector);
    if (k < 0 || (k < length && k + N > length)) {
      const uint32 inside = ~0u << (k < 0 ? int(-k) : 0) & ~(~0u << filled<N>(length - k));
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = inside >> i & 1 ? values.at[i] : 0;
    }
    if constexpr (kMayOverflow<Source>) values = scaled(values, Value(p.headroom));
#pragma unroll
    for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {  // a fixed count, or the pack goes to local memory
        if (i < half) values.at[i] = multiply_add(values.at[i + half], Value(1), values.at[i]);
      }
    }
    return Pack<Value, 1>{values.at[0]};
  };
  const auto sum_by = [&](auto fetch) {
    return streamed_sum<Total, Value, 1, Index>(lane * N - lead, length, lanes * N, 1, fetch, unpack);
  };
  Pack<Total, 1> total = has_whole_packs ? sum_by(fetch_whole) : sum_by(fetch_any);

  add_across_lanes(total, 1, min(lanes, kWarpSize));
  if (lanes > kWarpSize) {
    __shared__ Total of_warp[kBlockSize / kWarpSize];
    if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = total.at[0];
    __syncthreads();
    for (int warp = 1; lane == 0 && warp < lanes / kWarpSize; ++warp)
      total.at[0] += of_warp[threadIdx.x / kWarpSize + warp];
  }
  if (has_work && lane == 0) {
    store_total(target[start.target + part * Index(columns.target_stride)], total.at[0], p.gain);
  }
}

// Several channels. A block sums one strip of channels over one part of one plane: `lanes` threads lie across the
// strip, each with a pack, and the others take the columns in turn. They add up by shuffles, then between warps.
// The source's pixels may be several real ones folded into one, which the target's smaller count of channels shows.
template <class Source, class Target, class Index, int Rank, int N, int Threads>
__global__ void __launch_bounds__(Threads, N < 16 ? kResidentBlocks : kResidentBlocks - 1)
    reduce_pixels(const Source* __restrict__ source, Target* __restrict__ target, const ReduceParameters<Rank> p) {
  using Value = Sum<Source>;
  using Total = typename TotalOf<Source>::Type;
  constexpr int kWarps = Threads / kWarpSize;
  __shared__ Total of_warp[kWarps][N][kWarpSize + 1];  // the odd length spreads a pack's elements over the banks

  const Axis &columns = p.geometry.columns, &channels = p.geometry.channels;
  const int lanes = 1 << p.lanes_log2;
  Index plane = blockIdx.x;
  const Index strip_start = p.strips.divmod(plane) * lanes * N;
  const Index part = columns.target_size.divmod(plane);
  const Offsets<Index> start = p.geometry.of_plane(plane);

  const Index channel = strip_start + Index(threadIdx.x & (lanes - 1)) * N;
  const Index width = channels.source_size, length = columns.source_size;
  const Index first = part * Index(p.part_length);
  const Index stop = channel < width ? min(first + Index(p.part_length), length) : first;
  const Source* const strip = source + (start.source + channel * Index(channels.source_stride));
  const int count = filled<N>(width - channel), last_count = filled<N>(Index(p.last_width) - channel);
  const auto fetch = [&](Index k) {
    const Source* const pixel = strip + k * Index(columns.source_stride);
    return load_vec<N>(pixel, Index(channels.source_stride), 0, k + 1 < length ? count : last_count);
  };
  const auto unpack = [](const Vec<Source, N>& vector, Index) { return widen_vec<Source, N>(vector); };
  const Index first_column = first + (threadIdx.x >> p.lanes_log2);
  Pack<Total, N> sums =
      streamed_sum<Total, Value, N, Index>(first_column, stop, Threads >> p.lanes_log2, p.headroom, fetch, unpack);
  add_across_lanes(sums, lanes, kWarpSize);
#pragma unroll
  for (int i = 0; i < N; ++i) of_warp[threadIdx.x / kWarpSize][i][threadIdx.x % kWarpSize] = sums.at[i];
  __syncthreads();

  const auto sum_of_warps = [&](int i) {
    Total total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += of_warp[warp][i % N][i / N];
    return total;
  };
  const auto finish = [&](Index channel, Total total) {
    const Index offset = part * Index(columns.target_stride) + channel * Index(channels.target_stride);
    store_total(target[start.target + offset], total, p.gain);
  };
  const Index pixel = channels.target_size.value;
  if (pixel == width) {
    for (int i = threadIdx.x; i < lanes * N && strip_start + i < width; i += Threads) {
      finish(strip_start + i, sum_of_warps(i));
    }
    return;
  }
  // Folded pixels, all in this strip: a warp adds up the places of one channel.
  const int lane = threadIdx.x % kWarpSize;
  for (int own = threadIdx.x / kWarpSize; own < pixel; own += kWarps) {
    Pack<Total, 1> total{};
#pragma unroll 1
    for (int i = own + lane * int(pixel); i < width; i += kWarpSize * int(pixel)) total.at[0] += sum_of_warps(i);
    add_across_lanes(total, 1, kWarpSize);
    if (lane == 0) finish(own, total.at[0]);
  }
}
