// A `Guard` of interface.py on vectors. The loop that maps a line only watches for results that may need a NaN, which
// takes a few operations. The exact rule runs in a second loop, over the rare line in which one was seen.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

template <class As>
CUPOOL_INLINE typename As::Vector magnitude(typename As::Vector values) {
  return typename As::Vector(typename As::Numbers(values) & ~typename As::Numbers(-typename As::Vector{}));
}

// Calls `visit` with the offset of each vector in a line that has at least one. The last may overlap its neighbour.
template <class As, class Visit>
CUPOOL_INLINE void for_each_vector(Index length, const Visit& visit) {
  const Index last = (length - As::kLanes) * As::kSize;
  for (Index at = 0;;) {
    visit(at);
    at += kVectorBytes;
    if (__builtin_expect(at <= last, true)) continue;
    if (at == last + kVectorBytes) return;
    at = last;
  }
}

template <class As>
class VectorGuard {
  using Value = typename As::Value;
  using Vector = typename As::Vector;
  using Numbers = typename As::Numbers;

 public:
  explicit CUPOOL_INLINE VectorGuard(const Guard& guard)
      : floor_(splat(Value(guard.floor))),
        least_source_(splat(Value(guard.least_source))),
        least_result_(splat(Value(guard.least_result))),
        greatest_result_(splat(Value(guard.greatest_result))) {}

  CUPOOL_INLINE Vector floored(Vector values, Vector results) const {
    return results + (values != 0 ? floor_ : Vector{});
  }

  // A source of 0 is not watched. The first two serve where only one bound is set.
  CUPOOL_INLINE void watch_large_results(Vector values, Vector results) {
    const Vector sizes = values != 0 ? magnitude<As>(results) : Vector{};
    greatest_seen_ = sizes > greatest_seen_ ? sizes : greatest_seen_;
  }
  CUPOOL_INLINE void watch_small_sources(Vector values) {
    seen_unsafe_ |= Numbers(magnitude<As>(values) < (values != 0 ? least_source_ : Vector{}));
  }
  CUPOOL_INLINE void watch(Vector values, Vector factor, Vector results) {
    seen_unsafe_ |= Numbers((values != 0) & (factor != 0) & is_unsafe(magnitude<As>(values), magnitude<As>(results)));
  }

  // Makes the NaNs, and returns whether there are any.
  CUPOOL_INLINE bool finish(const char* source, const char* factors, char* target, Index length) const {
    if (!any_nan(Vector(seen_unsafe_ | Numbers(greatest_seen_ > greatest_result_)))) return false;
    const Vector infinity = -As::lowest(), tiny = splat(Value(As::kSize == sizeof(float) ? 0x1p-126 : 0x1p-1022));
    Numbers made = {};
    for_each_vector<As>(length, [&](Index at) CUPOOL_INLINE_LAMBDA {
      const Vector results = read<Vector>(target + at), sizes = magnitude<As>(results);
      const Vector values = magnitude<As>(read<Vector>(source + at));
      const Vector factor = factors ? magnitude<As>(read<Vector>(factors + at)) : tiny;
      const auto applies = (values > 0) & (values < infinity) & (factor >= tiny) & (factor < infinity);
      const Numbers nans =
          Numbers(applies & is_unsafe(values, sizes));  // A true mask has all bits set, which is a NaN.
      write(target + at, Numbers(results) | nans);
      made |= nans;
    });
    return any_nan(Vector(made));
  }

 private:
  CUPOOL_INLINE auto is_unsafe(Vector source_sizes, Vector result_sizes) const {
    return (source_sizes < least_source_) | (result_sizes < least_result_) | (result_sizes > greatest_result_);
  }

  const Vector floor_, least_source_, least_result_, greatest_result_;
  Vector greatest_seen_ = {};
  Numbers seen_unsafe_ = {};
};

}  // namespace
}  // namespace cupool
