// Each column of the target is the source's one column, scaled: the backward of a reduction.

#include "common/addresses.cuh"
#include "resample/fill.cuh"

template <int Rank>
struct BroadcastParameters {
  Geometry<Rank> geometry;
  int64 outputs;
  double scale;
  FastDivmod plane_length;  // in elements
  FastDivmod slices;        // blocks across a step
  int64 step;               // in packs: a whole number of pixels
  int64 rounds;
};

// For a dense target, seen as one run of packs. A thread owns `rounds` packs that lie `step` apart and so start at the
// same channel. While they stay in one plane they are equal, and it only stores.
template <class Index, class T, int Rank>
__device__ inline void repeat_packs(const T* __restrict__ source, T* __restrict__ target,
                                    const BroadcastParameters<Rank>& p) {
  constexpr int N = 16 / sizeof(T);
  const Axis& channels = p.geometry.channels;
  const Index step = Index(p.step) * N, plane_length = p.plane_length.value, width = channels.target_size.value;
  Index band = blockIdx.x;
  const Index in_step = (p.slices.divmod(band) * kBlockSize + Index(threadIdx.x)) * N;
  if (in_step >= step) return;
  const Index start = band * Index(p.rounds) * step;
  const Index stop = min(start + Index(p.rounds) * step, Index(p.outputs));
  Index pixel = in_step;
  const Index first_channel = channels.target_size.divmod(pixel);
  const bool is_aligned = uint64(target) % 16 == 0;

  Pack<T, N> pack;
  Index equal_until = -1;  // the last place at which `pack` fits
#pragma unroll 1
  for (Index place = start + in_step; place < stop; place += step) {
    if (place <= equal_until) {
      GlobalAddress::of(target + place).store(pack, is_aligned);
      continue;
    }
    Index plane = place;
    Index left = plane_length - p.plane_length.divmod(plane);
    equal_until = place + left - N;
    const int count = filled<N>(Index(p.outputs) - place);
    const T* inputs = source + p.geometry.of_plane(plane).source;

    Pack<T, N> values{};
    if (width == 1 && plane_length >= N) {
      const T own = *inputs, next = left < count ? source[p.geometry.of_plane(plane + 1).source] : own;
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = i < left ? own : next;
    } else if (width % N == 0) {
      values = load<N>(inputs + first_channel * Index(channels.source_stride), Index(channels.source_stride), 0, N);
    } else {
      Index channel = first_channel;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) values.at[i] = inputs[channel * Index(channels.source_stride)];
        if (++channel == width) channel = 0;
        if (--left > 0) continue;
        left = plane_length;
        inputs = source + p.geometry.of_plane(++plane).source;
      }
    }
    pack = rounded<T>(scaled(widen(values), Sum<T>(p.scale)));
    GlobalAddress::of(target + place).store(pack, is_aligned && count == N, count);
  }
}

// Any other target takes an element for each thread.
template <class T, class Index, int Rank, bool IsDense>
__global__ void __launch_bounds__(kBlockSize)
    broadcast(const T* __restrict__ source, T* __restrict__ target, const BroadcastParameters<Rank> p) {
  if constexpr (IsDense) {
    repeat_packs<Index>(source, target, p);
  } else {
    const auto convert = [&](Pack<T, 1> pack) { return rounded<T>(scaled(widen(pack), Sum<T>(p.scale))); };
    const auto first_column = [](Index, Index) { return Index(0); };
    fill<Index, 1, true>(source, target, p.geometry, p.outputs, thread_number<Index>(), first_column, convert);
  }
}
