// The gradient of the maxima of any windows, on any number of axes, with any strides.
//
// A thread owns N channels of one unpooled pixel, and compares its place with the index of each window over it.
// So every sum has one writer and a fixed order.

#include "common/headroom.cuh"
#include "maxpool/indexed.cuh"

template <int Rank, int Spatial>
struct MaxPoolBackwardParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  FastDivmod packs;  // of a pixel
  int64 pixels;
  float headroom;  // see headroom.cuh
  float gain;
};

template <class T, class Total, class Index, int Rank, int Spatial, int N>
struct GradientSum {
  const IndexedGeometry<Rank, Spatial>& geometry;
  const T* source;
  const void* indices;
  int channels;
  Total headroom;
  Index input[Spatial];
  Pack<Total, N> totals;

  // `position` is the pixel's in the windows so far, and `offsets` is theirs.
  template <int Axis = 0>
  __device__ void visit(IndexedOffsets<Index> offsets, Index position) {
    if constexpr (Axis == Spatial) {
      const uint64 wanted = geometry.index_type.is_flat ? geometry.template flat<false>(input) : position;
      const Pack<T, N> terms = load<N>(source + offsets.pooled, Index(geometry.channels.pooled_stride), 0, channels);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < channels && geometry.index_type.read(indices, offsets.index) == wanted) {
          totals.at[i] = multiply_add(headroom, widen(terms.at[i]), totals.at[i]);
        }
        offsets.move_pooled(geometry.channels, 1);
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
        IndexedOffsets<Index> inner = offsets;
        inner.move_pooled(geometry.spatial[Axis], output);
        visit<Axis + 1>(inner, position * Index(table.radix.value) + tap);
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
  GradientSum<T, Total, Index, Rank, Spatial, N> sum{p.geometry, source, indices, count, p.headroom};
  const IndexedOffsets<Index> offsets = p.geometry.template locate<false>(pixel, channel, sum.input);
  sum.visit(offsets, 0);
  store(target + offsets.unpooled, Index(channels.unpooled_stride), count, rounded<T>(restored<T>(sum.totals, p.gain)));
}
