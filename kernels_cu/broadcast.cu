// Each column of the target is the source's one column, scaled: the backward of a reduction.

#include "fill.cuh"

template <int Rank>
struct BroadcastParameters {
  Geometry<Rank> geometry;
  int64 outputs;
  double scale;
};

template <class T, class Index, int Rank, int N, bool InOnePixel>
__global__ void __launch_bounds__(kBlockSize)
    broadcast(const T* __restrict__ source, T* __restrict__ target, const BroadcastParameters<Rank> p) {
  const auto scaled = [&](Pack<T, N> pack) { return rounded<T>(widen(pack), Sum<T>(p.scale)); };
  fill<Index, N, InOnePixel>(source, target, p.geometry, p.outputs, [](Index, Index) { return Index(0); }, scaled);
}
