// For kernels in which a thread owns one pooled element, and follows its index to an unpooled one.
//
// An index is checked before it is used, so it may hold anything.
#pragma once

#include "maxpool/indexed.cuh"

template <int Rank, int Spatial>
struct ByIndexParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  FastDivmod pooled_plane;  // in pixels, as the next three
  int64 unpooled_plane;
  int64 pixels;
  int64 unpooled_pixels;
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
