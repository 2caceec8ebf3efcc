// Moves elements between a pooled and an unpooled array by their indices. T is any unsigned type of their size.

#include "maxpool/link.cuh"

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
