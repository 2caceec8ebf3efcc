// Output (i, j) is a copy of input (rows[i], columns[j]). T is any unsigned type of the elements' size.

#include "fill.cuh"

template <int Rank>
struct GatherParameters {
  Geometry<Rank> geometry;
  int64 outputs;
  const int* rows;
  const int* columns;
};

template <class T, class Index, int Rank, int N, bool InOnePixel>
__global__ void __launch_bounds__(kBlockSize)
    gather(const T* __restrict__ source, T* __restrict__ target, const GatherParameters<Rank> p) {
  const auto locate = [&](Index row, Index column) {
    return __ldg(p.rows + row) * Index(p.geometry.rows.source_stride) +
           __ldg(p.columns + column) * Index(p.geometry.columns.source_stride);
  };
  fill<Index, N, InOnePixel>(source, target, p.geometry, p.outputs, locate, [](Pack<T, N> pack) { return pack; });
}
