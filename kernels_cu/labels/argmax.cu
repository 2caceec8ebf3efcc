// The column of the first largest element, where a NaN is larger than any number.

#include "common/geometry.cuh"
#include "maxpool/argmax.cuh"

template <int Rank>
struct ArgmaxParameters {
  Geometry<Rank> geometry;
  int64 outputs;
};

// A group of Lanes threads owns an output. Target is the unsigned type of its size.
template <class Source, class Target, class Index, int Rank, int Lanes>
__global__ void __launch_bounds__(kBlockSize)
    argmax(const Source* __restrict__ source, Target* __restrict__ target, const ArgmaxParameters<Rank> p) {
  const Axis &rows = p.geometry.rows, &columns = p.geometry.columns, &channels = p.geometry.channels;
  // Groups beyond the last output repeat it, since the whole warp must take part in the shuffles.
  const Index output = thread_number<Index>() / Lanes;
  Index plane = min(output, Index(p.outputs) - 1);
  const Index channel = channels.target_size.divmod(plane), row = rows.target_size.divmod(plane);
  Offsets<Index> at = p.geometry.of_plane(plane);
  at.move(rows, row);
  at.move(channels, channel);

  const auto is_larger = [](auto a, auto b) { return !(a <= b) && b == b; };
  Key<Source> best = lowest_key<Source>();
  int winner = 0;
#pragma unroll 4
  for (Index column = threadIdx.x % Lanes; column < Index(columns.source_size); column += Lanes) {
    const Key<Source> score = key_of(source[at.source + column * Index(columns.source_stride)]);
    if (is_larger(score, best)) best = score, winner = column;
  }
  for (int distance = 1; distance < Lanes; distance *= 2) {
    const Key<Source> score = __shfl_xor_sync(0xffffffff, best, distance);
    const int column = __shfl_xor_sync(0xffffffff, winner, distance);
    if (column < winner ? !is_larger(best, score) : is_larger(score, best)) best = score, winner = column;
  }
  if (threadIdx.x % Lanes == 0 && output < Index(p.outputs)) target[at.target] = winner;
}
