// Moves elements between a pooled and an unpooled array by their indices. A thread owns one pooled element.
//
// T is any unsigned type of the elements' size. An index is checked before it is used, so it may hold anything.

#include "maxpool/indexed.cuh"

template <int Rank, int Spatial>
struct ByIndexParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  FastDivmod pooled_plane;  // in pixels, as the next two
  int64 unpooled_plane;
  int64 pixels;
};

// A thread's pooled element, and the unpooled one that its index names.
template <class Index>
struct Link {
  bool exists;
  bool is_named = false;
  IndexedOffsets<Index> offsets;
  Index order;   // of the pooled element within its channel
  Index number;  // of the unpooled element, through (batch, spatial, channels)

  template <int Rank, int Spatial>
  __device__ Link(const ByIndexParameters<Rank, Spatial>& p, const void* indices) {
    const auto& geometry = p.geometry;
    Index pixel = thread_number<Index>(), output[Spatial], input[Spatial];
    const Index channel = geometry.channels.pooled_size.divmod(pixel);
    exists = pixel < Index(p.pixels);
    if (!exists) return;
    offsets = geometry.template locate<true>(pixel, channel, output);
    const uint64 index = geometry.index_type.read(indices, offsets.index);
    is_named = geometry.decode(index, geometry.index_type.is_flat, output, input);
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) offsets.move_unpooled(geometry.spatial[axis], input[axis]);
    order = p.pooled_plane.divmod(pixel);
    number = pixel * Index(p.unpooled_plane) + geometry.template flat<false>(input);
    number = number * Index(geometry.channels.pooled_size.value) + channel;
  }
};

template <class Index, int Rank, int Spatial, class T>
__global__ void __launch_bounds__(kBlockSize)
    take(const T* __restrict__ source, T* __restrict__ target, const void* __restrict__ indices,
         const ByIndexParameters<Rank, Spatial> p) {
  const Link<Index> link(p, indices);
  if (link.exists) target[link.offsets.pooled] = link.is_named ? source[link.offsets.unpooled] : 0;
}

// Leaves, in each zeroed claim, the order of the last pooled element that names it. A maximum ignores arrival order.
template <class Index, int Rank, int Spatial>
__global__ void __launch_bounds__(kBlockSize)
    claim(const void* __restrict__ indices, Index* claims, const ByIndexParameters<Rank, Spatial> p) {
  const Link<Index> link(p, indices);
  if (link.is_named) atomicMax(claims + link.number, link.order);
}

// Into a zeroed target. Without MayRepeat, a channel has one pooled element, and `claims` is not read.
template <class Index, int Rank, int Spatial, class T, bool MayRepeat>
__global__ void __launch_bounds__(kBlockSize)
    put(const T* __restrict__ source, T* __restrict__ target, const void* __restrict__ indices,
        const Index* __restrict__ claims, const ByIndexParameters<Rank, Spatial> p) {
  const Link<Index> link(p, indices);
  if (link.is_named && (!MayRepeat || claims[link.number] == link.order)) {
    target[link.offsets.unpooled] = source[link.offsets.pooled];
  }
}
