// The maxima of long sliding windows along one axis. See scans.cuh.
//
// Where indices are kept, each axis gives an array of Winners, and `split_winners` turns the last one into the results.

#include "common/scans.cuh"
#include "maxpool/argmax.cuh"
#include "maxpool/indexed.cuh"

// Its position is a flat index, of which only the axes that are done have added their share.
template <class T>
using Winner = ArgMax<T, int>;

template <class T, bool KeepsIndex>
struct LongMax {
  using Partial = Key<T>;
  int index_stride;  // unused

  __device__ Partial identity() const { return lowest_key<T>(); }
  __device__ Partial combine(Partial a, Partial b) const { return max_or_nan(a, b); }
  __device__ Partial of(T element, int64) const { return key_of(element); }
  __device__ void finish(T& to, Partial best, int64) const { from_key(to, best); }
};

template <class T>
struct LongMax<T, true> {
  using Partial = Winner<T>;
  int index_stride;

  // It comes after every element, so it loses even to the lowest value.
  __device__ Partial identity() const { return {lowest_key<T>(), 0x7fffffff}; }
  __device__ Partial combine(Partial a, const Partial& b) const { return a.merge(b), a; }
  __device__ Partial of(T element, int input) const { return {key_of(element), input * index_stride}; }
  __device__ Partial of(Partial best, int input) const { return {best.value, best.position + input * index_stride}; }
  __device__ void finish(Partial& to, const Partial& best, int64) const { to = best; }
};

// Source and Target are T or Winner<T>.
template <class T, bool KeepsIndex, class Source, class Index, int Rank, int Lanes>
__global__ void __launch_bounds__(kBlockSize, kIndexedBlocks<Index>)
    scan_max(const Source* source, typename LongMax<T, KeepsIndex>::Partial* scans, const ScanParameters<Rank> p) {
  scan_spans<Index, Lanes>(LongMax<T, KeepsIndex>{p.index_stride}, source, scans, p);
}

template <class T, bool KeepsIndex, class Target, class Index, int Rank>
__global__ void __launch_bounds__(kBlockSize)
    join_max(const typename LongMax<T, KeepsIndex>::Partial* scans, Target* target, const ScanParameters<Rank> p) {
  join_scans<Index>(LongMax<T, KeepsIndex>{p.index_stride}, scans, target, p);
}

template <int Rank, int Spatial>
struct SplitWinnersParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  int64 pixels;
};

// A thread owns one output. The winners are dense, in the order of the geometry's axes.
template <class T, class Index, int Rank, int Spatial>
__global__ void __launch_bounds__(kBlockSize)
    split_winners(const Winner<T>* __restrict__ winners, T* __restrict__ target, void* __restrict__ indices,
                  const SplitWinnersParameters<Rank, Spatial> p) {
  const auto& geometry = p.geometry;
  Index pixel = thread_number<Index>(), output[Spatial];
  const Index channel = geometry.channels.pooled_size.divmod(pixel);
  if (pixel >= Index(p.pixels)) return;
  const IndexedOffsets<Index> offsets = geometry.template locate<true>(pixel, channel, output);
  const Winner<T> best = winners[thread_number<Index>()];
  Index flat = best.position, position = 0, unit = 1;
#pragma unroll
  for (int axis = Spatial - 1; axis >= 0; --axis) {
    const WindowTable& table = geometry.windows[axis];
    position += unit * (geometry.spatial[axis].unpooled_size.divmod(flat) - table.window(output[axis]).first);
    unit *= Index(table.radix.value);
  }
  from_key(target[offsets.pooled], best.value);
  geometry.index_type.write(indices, offsets.index, geometry.index_type.is_flat ? Index(best.position) : position);
}
