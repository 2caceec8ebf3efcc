// Long sliding windows along the columns, in a time that does not grow with their length.
//
// The axis is cut into spans as long as the longest window. A first launch leaves the prefixes and suffixes of every
// span in the scratch. A window is then a suffix of one span and a prefix of the next, or only one of the two. Nothing
// is subtracted, so an inf or a NaN stays in its own windows.
//
// A Reduction has a type Partial, identity(), combine(a, b), of(element, input) and finish(to, partial, output).
#pragma once

#include "common/geometry.cuh"
#include "common/pack.cuh"

struct alignas(8) ScanWindow {
  int first, count;
};

template <int Rank>
struct ScanParameters {
  Geometry<Rank> geometry;  // with one row
  const ScanWindow* windows;
  const double* input_weights;  // for sums: null, or one for each input
  const double* output_weights;
  FastDivmod span;
  FastDivmod spans;  // along a line
  int64 planes;
  double headroom;   // for sums: see headroom.cuh
  int index_stride;  // for maxima with indices: what a column adds to a flat index
};

// The scratch is (planes, prefixes and suffixes, columns, channels).
template <class Index, int Rank>
__device__ inline Index scan_offset(const Geometry<Rank>& g, Index plane, bool is_suffix, Index column, Index channel) {
  return ((2 * plane + is_suffix) * Index(g.columns.source_size) + column) * Index(g.channels.source_size) + channel;
}

// A group of Lanes threads scans one channel of one span in one direction. Lanes is a warp, or 1 where there are enough
// channels to make the loads of neighbouring threads neighbours.
template <class Index, int Lanes, class Reduction, class T, int Rank>
__device__ inline void scan_spans(const Reduction& reduction, const T* __restrict__ source,
                                  typename Reduction::Partial* __restrict__ scans, const ScanParameters<Rank>& p) {
  using Partial = typename Reduction::Partial;
  const Geometry<Rank>& g = p.geometry;
  const int lane = threadIdx.x % Lanes;
  Index plane = thread_number<Index>() / Lanes;
  const Index channel = g.channels.target_size.divmod(plane);
  const Index start = p.spans.divmod(plane) * Index(p.span.value);
  const bool is_suffix = plane & 1;
  plane >>= 1;
  if (plane >= Index(p.planes)) return;
  const Index length = min(Index(p.span.value), Index(g.columns.source_size) - start);
  source += g.of_plane(plane).source + channel * Index(g.channels.source_stride);

  Partial carried = reduction.identity();
#pragma unroll 4
  for (Index done = 0; done < length; done += Lanes) {
    const bool exists = done + lane < length;
    const Index column = start + (is_suffix ? length - 1 - (done + lane) : done + lane);
    Partial partial = reduction.identity();
    if (exists) partial = reduction.of(source[column * Index(g.columns.source_stride)], column);
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) {
      const Partial earlier = from_lane(partial, lane - distance);
      if (lane >= distance) partial = reduction.combine(earlier, partial);
    }
    partial = reduction.combine(carried, partial);
    if (exists) scans[scan_offset(g, plane, is_suffix, column, channel)] = partial;
    carried = Lanes > 1 ? from_lane(partial, Lanes - 1) : partial;
  }
}

// A thread owns one output.
template <class Index, class Reduction, class T, int Rank>
__device__ inline void join_scans(const Reduction& reduction, const typename Reduction::Partial* __restrict__ scans,
                                  T* __restrict__ target, const ScanParameters<Rank>& p) {
  const Geometry<Rank>& g = p.geometry;
  Index plane = thread_number<Index>();
  const Index channel = g.channels.target_size.divmod(plane), column = g.columns.target_size.divmod(plane);
  if (plane >= Index(p.planes)) return;
  const ScanWindow window = p.windows[column];
  const Index first = window.first, last = first + window.count - 1;
  Index span = first;
  const Index in_span = p.span.divmod(span);

  auto partial = reduction.identity();
  if (window.count > 0) {
    if (in_span > 0) partial = scans[scan_offset(g, plane, true, first, channel)];
    if (in_span == 0 || in_span + window.count > Index(p.span.value)) {
      partial = reduction.combine(partial, scans[scan_offset(g, plane, false, last, channel)]);
    }
  }
  const Index offset = column * Index(g.columns.target_stride) + channel * Index(g.channels.target_stride);
  reduction.finish(target[g.of_plane(plane).target + offset], partial, column);
}
