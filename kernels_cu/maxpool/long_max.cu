// The maxima of long sliding windows along one axis, where no indices are kept. See scans.cuh.

#include "common/scans.cuh"
#include "maxpool/argmax.cuh"

template <class T>
struct LongMax {
  using Partial = Key<T>;

  __device__ Partial identity() const { return lowest_key<T>(); }
  __device__ Partial combine(Partial a, Partial b) const { return max_or_nan(a, b); }
  __device__ Partial of(T element, int64) const { return key_of(element); }
  __device__ void finish(T& to, Partial best, int64) const { from_key(to, best); }
};

template <class T, class Index, int Rank, int Lanes>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    scan_max(const T* source, Key<T>* scans, const ScanParameters<Rank> p) {
  scan_spans<Index, Lanes>(LongMax<T>{}, source, scans, p);
}

template <class T, class Index, int Rank>
__global__ void __launch_bounds__(kBlockSize) join_max(const Key<T>* scans, T* target, const ScanParameters<Rank> p) {
  join_scans<Index>(LongMax<T>{}, scans, target, p);
}
