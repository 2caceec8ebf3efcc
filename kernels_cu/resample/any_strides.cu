// Two tap tables where no tiled kernel fits: any strides, any number of batch axes, runs of any length.
//
// IsLong says that some run has more taps than one block of a sum may. Value is the type of the weights and sums. It is
// double for a mean of integers, which makes that exact.

#include "common/geometry.cuh"
#include "common/headroom.cuh"
#include "common/runs.cuh"
#include "common/sums.cuh"

// The sum of weight * read(input) over the taps of an output, or over every `lanes`-th of them.
template <class Value, int N, bool IsLong, class Index, class Read>
__device__ inline Pack<Value, N> apply(const RunTable& table, Index output, Read read, int lane = 0, int lanes = 1) {
  const Run run = table.run(output);
  const auto add_tap = [&](Pack<Value, N>& sum, Index k) {
    const Value weight = __ldg(static_cast<const Value*>(table.weights) + (Index(run.offset) + k * Index(table.step)));
    if (weight != 0) add(sum, read(run.first + k), weight);  // zero times inf must not make a NaN
  };
  return blocked_sum<Value, N, IsLong, Index>(lane, run.count, lanes, add_tap);
}

template <int Rank>
struct AnyStridesParameters {
  Geometry<Rank> geometry;
  RunTable rows;
  RunTable columns;
  int64 groups;  // of lanes, one for each pack of the target
  FastDivmod packs_in_pixel;
  float gain;  // see headroom.cuh
};

// A group of Lanes threads owns a pack of one output pixel and reads its taps straight from global memory.
// Lanes is 1, or a warp where a long run of columns is worth sharing. One resident block is all that it asks for:
// told nothing, the compiler spills to fit more.
template <class Source, class Target, class Value, class Index, int Rank, int N, int Lanes, bool IsLong>
__global__ void __launch_bounds__(kBlockSize, 1)
    any_strides(const Source* __restrict__ source, Target* __restrict__ target, const AnyStridesParameters<Rank> p) {
  const Axis &rows = p.geometry.rows, &columns = p.geometry.columns, &channels = p.geometry.channels;
  Index plane = thread_number<Index>() / Lanes;
  if (plane >= Index(p.groups)) return;
  const int lane = threadIdx.x % Lanes;
  const Index channel = p.packs_in_pixel.divmod(plane) * N;
  const Index column = columns.target_size.divmod(plane);
  const Index row = rows.target_size.divmod(plane);
  const int count = filled<N>(Index(channels.source_size) - channel);
  Offsets<Index> start = p.geometry.of_plane(plane);
  start.move(channels, channel);

  Pack<Value, N> sum = apply<Value, N, IsLong>(p.rows, row, [&](Index y) {
    const Source* line = source + (start.source + y * Index(rows.source_stride));
    const auto read = [&](Index x) {
      return widen(load<N>(line + x * Index(columns.source_stride), Index(channels.source_stride), 0, count));
    };
    return apply<Value, N, IsLong>(p.columns, column, read, lane, Lanes);
  });
  add_across_lanes(sum, 1, Lanes);
  if (lane == 0) {
    target += start.target + row * Index(rows.target_stride) + column * Index(columns.target_stride);
    store(target, Index(channels.target_stride), count, rounded<Target>(restored<Source>(sum, p.gain)));
  }
}
