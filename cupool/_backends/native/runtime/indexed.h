// The C++ side of the primitives that have an aux array: indices, or factors.
#pragma once

#include <numeric>

#include "kernels/maxpool/indexed_kernels.h"
#include "runtime/step.h"

namespace cupool {

// Strides count bytes here.
struct AuxAxis {
  Index source_size = 1, target_size = 1;
  Index source_stride = 0, target_stride = 0, aux_stride = 0;
};

struct IndexedGeometry {
  std::vector<AuxAxis> batch, spatial;
  AuxAxis channels;
  Stored type;
  Index bytes;
  Index index_bytes;  // 0 where there are no indices
  bool is_flat;
};

struct Windows {
  std::vector<Window> list;
  Index dilation, radix;

  Index end_of(Window window) const { return window.first + (window.count - 1) * dilation + 1; }
};

struct Elementwise {
  std::vector<AuxAxis> axes;
  Stored source_type, target_type, factor_type;
  bool has_factors;
  Mapping mapping;
};

// Tests may force "blocks", "separable", "runs" or "reductions" wherever it applies. Otherwise `forced` is null.
std::unique_ptr<Step> prepare_window_max(const Kernels&, const IndexedGeometry&, std::vector<Windows>,
                                         const char* forced);
std::unique_ptr<Step> prepare_max_pool_backward(const IndexedKernels&, const IndexedGeometry&, std::vector<Windows>);
// Flat indices need no windows.
std::unique_ptr<Step> prepare_take(const IndexedKernels&, const IndexedGeometry&, std::vector<Windows>);
std::unique_ptr<Step> prepare_put(const IndexedKernels&, const IndexedGeometry&, std::vector<Windows>);
std::unique_ptr<Step> prepare_map_elements(const IndexedKernels&, const Elementwise&);
std::unique_ptr<Step> prepare_convert_elements(const IndexedKernels&, std::vector<AuxAxis>, const Converting&);

inline Compared compared_type(Stored type) {
  if (type <= Stored::kFloat64) return type < Stored::kFloat64 ? kAsFloat : kAsDouble;
  return type < Stored::kUint64 ? kAsInt32 : kAsInt64;
}

inline Index stored_bytes(Stored type) {
  constexpr Index kBytes[kStoredCount] = {2, 2, 4, 1, 1, 2, 2, 8, 4, 4, 8, 8};
  return kBytes[int(type)];
}

inline Index bytes_of(const std::vector<Windows>& tables) {
  Index bytes = 0;
  for (const Windows& table : tables) bytes += bytes_of(table.list);
  return bytes;
}

inline Index product(const std::vector<AuxAxis>& axes, Index AuxAxis::* size) {
  Index count = 1;
  for (const AuxAxis& axis : axes) count *= axis.*size;
  return count;
}

// The axes' numbers, from the outermost in an array's memory to the innermost.
inline std::vector<size_t> memory_order(const std::vector<AuxAxis>& axes, Index AuxAxis::* size,
                                        Index AuxAxis::* stride) {
  std::vector<size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto spacing = [&](size_t i) { return axes[i].*size > 1 ? std::abs(axes[i].*stride) : PTRDIFF_MAX; };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return spacing(a) > spacing(b); });
  return order;
}

inline AuxAxis pop_or_unit(std::vector<AuxAxis>& axes) {
  if (axes.empty()) return {};
  const AuxAxis last = axes.back();
  axes.pop_back();
  return last;
}

// Byte offsets into the source, the target and the aux array.
struct Offsets {
  Index source = 0, target = 0, aux = 0;

  void move(const AuxAxis& axis, Index steps) { move(axis, steps, steps); }
  void move(const AuxAxis& axis, Index source_steps, Index steps) {
    source += source_steps * axis.source_stride;
    target += steps * axis.target_stride;
    aux += steps * axis.aux_stride;
  }
};

// The digits of an item's number, the last of which runs fastest. It starts over after the last item.
class Counter {
 public:
  Counter(const std::vector<Index>& sizes, Index item) : sizes_(sizes), digits_(sizes.size()) {
    for (size_t i = sizes.size(); i-- > 0; item /= sizes[i]) digits_[i] = item % sizes[i];
  }

  // Returns whether there is a next item.
  bool advance() {
    for (size_t i = digits_.size(); i-- > 0; digits_[i] = 0) {
      if (++digits_[i] < sizes_[i]) return true;
    }
    return false;
  }

  const Index* digits() const { return digits_.data(); }

  // Where the first digits lead along these axes.
  Offsets along(const std::vector<AuxAxis>& axes) const {
    Offsets offsets;
    for (size_t i = 0; i < axes.size(); i++) offsets.move(axes[i], digits_[i]);
    return offsets;
  }

 private:
  const std::vector<Index>& sizes_;
  std::vector<Index> digits_;
};

inline std::vector<Index> sizes_of(const std::vector<AuxAxis>& axes) {
  std::vector<Index> sizes;
  for (const AuxAxis& axis : axes) sizes.push_back(axis.target_size);
  return sizes;
}

inline Index product(const std::vector<Index>& sizes) {
  Index count = 1;
  for (const Index size : sizes) count *= size;
  return count;
}

}  // namespace cupool
