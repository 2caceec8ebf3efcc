// The gradient of the maxima of any windows, on any number of axes, with any strides.
//
// A thread owns N channels of one unpooled pixel, and asks each window that covers the pixel whether it won there.
// So every sum has one writer and a fixed order.

#include "common/pack.cuh"
#include "maxpool/indexed.cuh"

template <int Rank, int Spatial>
struct MaxPoolBackwardParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  FastDivmod packs;  // of a pixel
  int64 pixels;
};

template <class T, class Total, class Index, int Rank, int Spatial, int N>
struct Inquiry {
  const IndexedGeometry<Rank, Spatial>& geometry;
  const T* source;
  const void* indices;
  int channels;
  Index input[Spatial];
  Pack<Total, N> totals;

  // `position` is the pixel's in the windows so far, and `spot` is theirs.
  template <int Axis = 0>
  __device__ void ask(Spot<Index> spot, Index position) {
    if constexpr (Axis == Spatial) {
      const uint64 wanted = geometry.index_type.is_flat ? geometry.template flat<false>(input) : position;
      const Pack<T, N> terms = load<N>(source + spot.pooled, Index(geometry.channels.pooled_stride), 0, channels);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < channels && geometry.index_type.read(indices, spot.index) == wanted) totals.at[i] += widen(terms.at[i]);
        spot.move_pooled(geometry.channels, 1);
      }
    } else {
      const WindowTable& table = geometry.windows[Axis];
      const Span<Index> cover = table.covers ? static_cast<const Span<Index>*>(table.covers)[input[Axis]]
                                             : Span<Index>{0, Index(geometry.spatial[Axis].pooled_size.value)};
#pragma unroll 1
      for (Index output = cover.first; output < cover.first + cover.count; ++output) {
        const Span<Index> window = table.window(output);
        Index tap = input[Axis] - window.first;
        if (tap < 0 || table.dilation.divmod(tap) != 0 || tap >= window.count) continue;
        Spot<Index> inner = spot;
        inner.move_pooled(geometry.spatial[Axis], output);
        ask<Axis + 1>(inner, position * Index(table.radix.value) + tap);
      }
    }
  }
};

// Total is float64 for float64, and where a pixel lies in more windows than a run of floats may have terms.
template <class T, class Total, class Index, int Rank, int Spatial, int N>
__global__ void __launch_bounds__(kBlockSize, kIndexedBlocks<Index>)
    max_pool_backward(const T* __restrict__ source, T* __restrict__ target, const void* __restrict__ indices,
                      const MaxPoolBackwardParameters<Rank, Spatial> p) {
  const IndexedAxis& channels = p.geometry.channels;
  Index pixel = thread_number<Index>();
  const Index channel = p.packs.divmod(pixel) * N;
  if (pixel >= Index(p.pixels)) return;

  const int count = filled<N>(Index(channels.pooled_size.value) - channel);
  Inquiry<T, Total, Index, Rank, Spatial, N> inquiry{p.geometry, source, indices, count};
  const Spot<Index> spot = p.geometry.template locate<false>(pixel, channel, inquiry.input);
  inquiry.ask(spot, 0);
  store(target + spot.unpooled, Index(channels.unpooled_stride), count, rounded<T>(inquiry.totals));
}
