// The sums of long sliding windows, and their backward. See scans.cuh. They are kept in double, since a prefix may have
// any number of terms.

#include "common/headroom.cuh"
#include "common/scans.cuh"

template <int Rank>
struct LongSum {
  using Partial = double;
  const ScanParameters<Rank>& p;

  __device__ double identity() const { return 0; }
  __device__ double combine(double a, double b) const { return a + b; }

  template <class T>
  __device__ double of(T element, int64 input) const {
    return multiply_add(p.input_weights ? p.input_weights[input] * p.headroom : p.headroom, widen(element), 0.0);
  }

  template <class T>
  __device__ void finish(T& to, double sum, int64 output) const {
    store_total(to, sum, (p.output_weights ? p.output_weights[output] : 1) / p.headroom);
  }
};

template <class T, class Index, int Rank, int Lanes>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    scan_sums(const T* source, double* scans, const ScanParameters<Rank> p) {
  scan_spans<Index, Lanes>(LongSum<Rank>{p}, source, scans, p);
}

template <class T, class Index, int Rank>
__global__ void __launch_bounds__(kBlockSize) join_sums(const double* scans, T* target, const ScanParameters<Rank> p) {
  join_scans<Index>(LongSum<Rank>{p}, scans, target, p);
}
