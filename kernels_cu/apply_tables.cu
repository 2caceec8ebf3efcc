// Each output is the weighted sum that a table for the rows and a table for the columns give.
//
// IsLong says that some run has more taps than one block of a sum may.

#include "geometry.cuh"
#include "sums.cuh"

struct alignas(16) Run {
  int first;
  int count;
  int64 offset;  // of its first weight
};

struct Table {
  const Run* runs;
  const void* weights;
  int64 step;  // between a run's weights: 0 where they are all one

  // The sum of weight * read(input) over the taps of an output, or over every `lanes`-th of them.
  template <class Value, int N, bool IsLong, class Index, class Read>
  __device__ Pack<Value, N> apply(Index output, Read read, int lane = 0, int lanes = 1) const {
    const Run run = same_bits<Run>(__ldg(reinterpret_cast<const uint4*>(runs + output)));
    const auto add_tap = [&](Pack<Value, N>& sum, Index k) {
      const Value weight = __ldg(static_cast<const Value*>(weights) + (Index(run.offset) + k * Index(step)));
      if (weight != 0) add(sum, read(run.first + k), weight);  // zero times inf must not make a NaN
    };
    return blocked_sum<Value, N, IsLong, Index>(lane, run.count, lanes, add_tap);
  }
};

template <int Rank>
struct PixelParameters {
  Geometry<Rank> geometry;
  Table rows;
  Table columns;
  int64 groups;  // of lanes, one for each pack of the target
  Divisor packs_in_pixel;
};

// For pixels of many channels, and for any strides. A group of Lanes threads owns a pack of one output pixel and reads
// its taps straight from global memory. Lanes is 1, or a warp where a long run of columns is worth sharing.
template <class Source, class Target, class Index, int Rank, int N, int Lanes, bool IsLong>
__global__ void __launch_bounds__(kBlockSize)
    apply_to_pixels(const Source* __restrict__ source, Target* __restrict__ target, const PixelParameters<Rank> p) {
  using Value = Sum<Source>;
  const Axis &rows = p.geometry.rows, &columns = p.geometry.columns, &channels = p.geometry.channels;
  Index plane = thread_number<Index>() / Lanes;
  if (plane >= Index(p.groups)) return;
  const int lane = threadIdx.x % Lanes;
  const Index channel = p.packs_in_pixel.take(plane) * N;
  const Index column = columns.target_size.take(plane);
  const Index row = rows.target_size.take(plane);
  const int count = filled<N>(Index(channels.source_size) - channel);
  Offsets<Index> start = p.geometry.of_plane(plane);
  start.move(channels, channel);

  Pack<Value, N> sum = p.rows.template apply<Value, N, IsLong>(row, [&](Index y) {
    const Source* line = source + (start.source + y * Index(rows.source_stride));
    const auto read = [&](Index x) {
      return widen(load<N>(line + x * Index(columns.source_stride), Index(channels.source_stride), 0, count));
    };
    return p.columns.template apply<Value, N, IsLong>(column, read, lane, Lanes);
  });
  add_across_lanes(sum, 1, Lanes);
  if (lane == 0) {
    target += start.target + row * Index(rows.target_stride) + column * Index(columns.target_stride);
    store(target, Index(channels.target_stride), count, rounded<Target>(sum));
  }
}

template <int Rank>
struct TileParameters {
  Geometry<Rank> geometry;
  Table rows;
  Table columns;
  const int2* spans;  // for each tile across: the first input column that it needs, and the stop
  int64 lines;        // output rows of all planes
  Divisor tiles_across;
  Divisor packs_in;   // in a line of a tile, before the columns' table
  Divisor packs_out;  // and after it
  int tile_lines;
  int tile_columns;
};

// For dense rows of pixels with few channels. A block owns a tile of some lines by some output columns; lines are
// numbered through the planes, so small planes share a tile. It first applies the rows' table to the input columns
// that it needs, in packs from global into shared memory, and then the columns' table from there into packs of outputs.
// An output so costs the sum of the two tap counts, not their product.
template <class Source, class Target, class Index, int Rank, int N, bool IsLong>
__global__ void __launch_bounds__(kBlockSize)
    apply_to_tiles(const Source* __restrict__ source, Target* __restrict__ target, const TileParameters<Rank> p) {
  using Value = Sum<Source>;
  extern __shared__ uint4 shared_words[];
  Value* const between = reinterpret_cast<Value*>(shared_words);

  const Axis &rows = p.geometry.rows, &columns = p.geometry.columns;
  const Divisor& channels = p.geometry.channels.target_size;
  const int pixel = channels.value;
  Index first_line = blockIdx.x;
  const Index tile = p.tiles_across.take(first_line);
  first_line *= p.tile_lines;
  const int lines = min(Index(p.tile_lines), Index(p.lines) - first_line);

  // From here on a row is a flat run of elements.
  const int2 span = __ldg(p.spans + tile);
  const Index in_start = Index(span.x) * pixel / N * N, in_stop = Index(span.y) * pixel;
  const Index in_length = Index(columns.source_size) * pixel;
  const int pitch = int(p.packs_in.value) * N;

  for (int item = threadIdx.x; item < lines * int(p.packs_in.value); item += kBlockSize) {
    int line = item;
    const Index element = in_start + p.packs_in.take(line) * N;
    if (element >= in_stop) continue;
    Index plane = first_line + line;
    const Index row = rows.target_size.take(plane);
    const Source* top = source + (p.geometry.of_plane(plane).source + element);
    const int count = filled<N>(in_length - element);
    const Pack<Value, N> sum = p.rows.template apply<Value, N, IsLong>(
        row, [&](Index y) { return widen(load<N>(top + y * Index(rows.source_stride), 1, 0, count)); });
    *static_cast<Pack<Value, N>*>(__builtin_assume_aligned(between + item * N, 16)) = sum;
  }
  __syncthreads();

  const Index first_column = tile * p.tile_columns;
  const int out_length = min(Index(p.tile_columns), Index(columns.target_size.value) - first_column) * pixel;
  for (int item = threadIdx.x; item < lines * int(p.packs_out.value); item += kBlockSize) {
    int line = item;
    const int element = p.packs_out.take(line) * N;
    const int count = filled<N>(out_length - element);
    if (count <= 0) continue;
    Pack<Value, N> sums{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= count) continue;
      int column = element + i;
      const int channel = channels.take(column);
      const auto read = [&](Index x) {
        return Pack<Value, 1>{between[line * pitch + int(x * pixel - in_start) + channel]};
      };
      sums.at[i] = p.columns.template apply<Value, 1, IsLong>(first_column + column, read).at[0];
    }
    Index plane = first_line + line;
    const Index row = rows.target_size.take(plane);
    const Index offset = p.geometry.of_plane(plane).target + row * Index(rows.target_stride);
    store(target + (offset + first_column * pixel + element), 1, count, rounded<Target>(sums));
  }
}
