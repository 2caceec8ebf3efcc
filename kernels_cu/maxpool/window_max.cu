// The maxima of any windows, on any number of axes, with any strides.
//
// A thread owns Channels channels of one output pixel. A long window is shared by a team, whose members take evenly
// spaced taps along each axis, so that neighbours read neighbours: up to a warp's lanes, which are reduced by shuffles,
// times a number of parts, which leave their partials in the scratch for `max_of_parts`.
// Where the last axis is dense and its windows are long, a member reads aligned packs of Taps taps.

#include "maxpool/argmax.cuh"
#include "maxpool/indexed.cuh"

template <int Rank, int Spatial>
struct WindowMaxParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  FastDivmod ways[Spatial];  // the members along each axis
  // The digits of a thread's number, from the lowest. With several lanes, the first two are powers of two.
  FastDivmod strip_packs;
  FastDivmod lanes;
  FastDivmod strips;  // of a pixel's channels
  FastDivmod parts;
  int64 pixels;
};

// One member's share of a window.
template <class T, class Index, int Rank, int Spatial, int Channels, int Taps>
struct WindowScan {
  const WindowMaxParameters<Rank, Spatial>& p;
  const T* source;
  int channels;
  Span<Index> windows[Spatial];
  Index first_taps[Spatial];
  ArgMax<T, Index> best[Channels];

  template <int Axis = 0>
  __device__ void scan(Index offset, Index position) {
    const WindowTable& table = p.geometry.windows[Axis];
    const Index stride = p.geometry.spatial[Axis].unpooled_stride, step = stride * Index(table.dilation.value);
    const Index count = windows[Axis].count, ways = p.ways[Axis].value;
    offset += windows[Axis].first * stride;
    position *= Index(table.radix.value);
    if constexpr (Axis + 1 < Spatial) {
#pragma unroll 1
      for (Index k = first_taps[Axis]; k < count; k += ways) scan<Axis + 1>(offset + k * step, position + k);
    } else if constexpr (Taps > 1) {
      scan_run(source + offset, count, first_taps[Axis], ways, position);
    } else if (Channels == 1 || (step % Channels == 0 && is_whole_pack(source + offset))) {
      scan_taps(first_taps[Axis], count, ways, position,
                [&](Index k) { return load_vec<Channels>(offset + k * step); });
    } else {
#pragma unroll 1
      for (Index k = first_taps[Axis]; k < count; k += ways) {
        update_pixel(load<Channels>(source + (offset + k * step), 1, 0, channels), position + k);
      }
    }
  }

  __device__ bool is_whole_pack(const T* first) const { return is_one_vec<Channels>(first, true, 0, channels); }

  template <int N>
  __device__ Pack<T, N> load_vec(Index offset) const {
    return same_bits<Pack<T, N>>(__ldg(reinterpret_cast<const Vec<T, N>*>(source + offset)));
  }

  __device__ void update_pixel(const Pack<T, Channels>& pack, Index position) {
#pragma unroll
    for (int i = 0; i < Channels; ++i) best[i].update_max(key_of(pack.at[i]), position);
  }

  template <class Load>
  __device__ void scan_taps(Index k, Index count, Index ways, Index position, Load load_tap) {
    for (; k + ways < count; k += 2 * ways) {
      const Pack<T, Channels> first = load_tap(k), second = load_tap(k + ways);
      update_pixel(first, position + k);
      update_pixel(second, position + k + ways);
    }
    if (k < count) update_pixel(load_tap(k), position + k);
  }

  // The taps before the first aligned pack, the packs, and the taps after the last.
  __device__ void scan_run(const T* run, Index count, Index member, Index ways, Index position) {
    const Index head = min(count, Index(-uint32(uint64(run)) % (Taps * sizeof(T)) / sizeof(T)));
    const Index tail = head + (count - head) / Taps * Taps;
    const auto update_taps = [&](Index begin, Index end) {
#pragma unroll 1
      for (Index k = begin + member; k < end; k += ways) best[0].update_max(key_of(run[k]), position + k);
    };
    const auto update_pack = [&](const Pack<T, Taps>& pack, Index k) {
#pragma unroll
      for (int i = 0; i < Taps; ++i) best[0].update_max(key_of(pack.at[i]), position + k + i);
    };
    update_taps(0, head);
    const Index offset = run - source, step = ways * Taps;
    Index k = head + member * Taps;
    for (; k + step < tail; k += 2 * step) {
      const Pack<T, Taps> first = load_vec<Taps>(offset + k), second = load_vec<Taps>(offset + k + step);
      update_pack(first, k);
      update_pack(second, k + step);
    }
    if (k < tail) update_pack(load_vec<Taps>(offset + k), k);
    update_taps(tail, count);
  }
};

template <class Index, int Rank, int Spatial>
__device__ inline Index index_of(const IndexedGeometry<Rank, Spatial>& geometry, const Index (&output)[Spatial],
                                 Index position) {
  if (!geometry.index_type.is_flat) return position;
  Index input[Spatial];
  return geometry.decode(position, false, output, input) ? geometry.template flat<false>(input) : -1;
}

template <class T, class Index, int Rank, int Spatial, int Channels, int Taps>
__global__ void __launch_bounds__(kBlockSize, kIndexedBlocks<Index>)
    window_max(const T* __restrict__ source, T* target, void* indices, ArgMax<T, Index>* partials,
               const WindowMaxParameters<Rank, Spatial> p) {
  const auto& geometry = p.geometry;
  const Index width = geometry.channels.pooled_size.value;
  Index pixel = thread_number<Index>();
  const Index in_strip = p.strip_packs.divmod(pixel), lane = p.lanes.divmod(pixel);
  const Index channel = (p.strips.divmod(pixel) * Index(p.strip_packs.value) + in_strip) * Channels;
  const Index part = p.parts.divmod(pixel);
  const bool has_work = pixel < Index(p.pixels) && channel < width;  // a lane without any still has to shuffle

  Index output[Spatial];
  IndexedOffsets<Index> offsets = geometry.template locate<true>(pixel, channel, output);
  WindowScan<T, Index, Rank, Spatial, Channels, Taps> window_scan{p, source, filled<Channels>(width - channel)};
  if (has_work) {
    Index member = part * Index(p.lanes.value) + lane;
#pragma unroll
    for (int axis = Spatial - 1; axis >= 0; --axis) {
      window_scan.windows[axis] = geometry.windows[axis].window(output[axis]);
      window_scan.first_taps[axis] = axis ? p.ways[axis].divmod(member) : member;
    }
    window_scan.scan(offsets.unpooled, 0);
  }
#pragma unroll
  for (auto& best : window_scan.best) best.warp_reduce(p.strip_packs.value, p.strip_packs.value * p.lanes.value);
  if (!has_work || lane != 0) return;

  if (p.parts.value > 1) {
#pragma unroll
    for (int i = 0; i < Channels; ++i) {
      if (i < window_scan.channels)
        partials[(pixel * Index(p.parts.value) + part) * width + channel + i] = window_scan.best[i];
    }
    return;
  }
  Pack<T, Channels> values;
#pragma unroll
  for (int i = 0; i < Channels; ++i) from_key(values.at[i], window_scan.best[i].value);
  store(target + offsets.pooled, Index(geometry.channels.pooled_stride), window_scan.channels, values);
  if (geometry.index_type.size == 0) return;
#pragma unroll
  for (int i = 0; i < Channels; ++i) {
    if (i >= window_scan.channels) break;
    geometry.index_type.write(indices, offsets.index, index_of(geometry, output, window_scan.best[i].position));
    offsets.move_pooled(geometry.channels, 1);
  }
}

// The same digits as above, without the parts: here the lanes share those, and a pack is one channel.
template <class T, class Index, int Rank, int Spatial>
__global__ void __launch_bounds__(kBlockSize) max_of_parts(const ArgMax<T, Index>* __restrict__ partials, T* target,
                                                           void* indices, const WindowMaxParameters<Rank, Spatial> p) {
  const auto& geometry = p.geometry;
  const Index width = geometry.channels.pooled_size.value, parts = p.parts.value;
  Index pixel = thread_number<Index>();
  const Index in_strip = p.strip_packs.divmod(pixel), lane = p.lanes.divmod(pixel);
  const Index channel = p.strips.divmod(pixel) * Index(p.strip_packs.value) + in_strip;
  const bool has_work = pixel < Index(p.pixels) && channel < width;

  ArgMax<T, Index> best;
#pragma unroll 4
  for (Index part = lane; part < (has_work ? parts : 0); part += Index(p.lanes.value)) {
    best.merge(ArgMax<T, Index>(partials[(pixel * parts + part) * width + channel]));
  }
  best.warp_reduce(p.strip_packs.value, p.strip_packs.value * p.lanes.value);
  if (!has_work || lane != 0) return;

  Index output[Spatial];
  const IndexedOffsets<Index> offsets = geometry.template locate<true>(pixel, channel, output);
  from_key(target[offsets.pooled], best.value);
  geometry.index_type.write(indices, offsets.index, index_of(geometry, output, best.position));
}
