// Recomputes the outputs whose sums overflowed on the way, although their exact values may be in range.
//
// It runs only after the FPU has reported an overflow, so it is plain scalar code in double.
#include <cfloat>
#include <cmath>
#include <cstring>

#include "resample/methods.h"
#include "runtime/overflow.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// Terms are scaled by this, so that sums of float64 cannot overflow either. Only negligible terms underflow.
constexpr double kHeadroom = 0x1p-80;
// Neighbouring outputs share their vertical sums through a direct-mapped cache of this many entries.
constexpr Index kCachedSums = 4096;
constexpr double kCyclesForEachOutput = 20;

bool can_overflow(Type type) { return type == kFloat32 || type == kBfloat16 || type == kFloat64; }

// For the types that can overflow.
double load(const char* element, Type type) {
  double wide;
  float narrow;
  if (type == kFloat64) return std::memcpy(&wide, element, sizeof wide), wide;
  if (type == kFloat32) return std::memcpy(&narrow, element, sizeof narrow), narrow;
  uint16_t half;
  std::memcpy(&half, element, sizeof half);
  const uint32_t bits = uint32_t(half) << 16;
  return std::memcpy(&narrow, &bits, sizeof narrow), narrow;
}

// A copy of a table with its weights in double. Unlike a Run, a span can cover 2**31 inputs or more.
struct ExactTable {
  struct Span {
    Index first, count, offset;
  };

  explicit ExactTable(const Taps& taps)
      : spans(taps.out_size), weights(taps.weights, taps.weights + taps.weight_count), step(taps.step) {
    for (Index i = 0; i < taps.out_size; i++) spans[i] = {taps.first[i], taps.count[i], taps.offset[i]};
  }

  // Calls `add(input, weight)` for each tap whose weight is not zero.
  template <class Add>
  void for_each_tap(Index output, const Add& add) const {
    const Span span = spans[output];
    for (Index k = 0; k < span.count; k++) {
      if (const double weight = weights[span.offset + k * step]; weight != 0) add(span.first + k, weight);
    }
  }

  Index size() const { return bytes_of(spans) + bytes_of(weights); }

  std::vector<Span> spans;
  std::vector<double> weights;
  Index step;
};

class WithRescue final : public Step {
 public:
  WithRescue(std::unique_ptr<Step> sums, const Kernels& kernels, const Geometry& geometry, const Taps& rows,
             const Taps& columns)
      : sums_(std::move(sums)),
        geometry_(geometry),
        store_(kernels.typed[geometry.target_type].sum_lines_to),
        rows_(rows),
        columns_(columns),
        largest_(geometry.source_type == kFloat64 ? DBL_MAX : FLT_MAX),
        tolerance_(geometry.source_type == kFloat64 ? 1e-10 : 2e-6) {}

  const char* method() const override { return sums_->method(); }
  Index table_size() const override { return sums_->table_size() + rows_.size() + columns_.size(); }
  Index scratch_size() const override { return sums_->scratch_size(); }

  void run(const char* source, char* target, char*, char* scratch) const override {
    if (!overflows([&] { sums_->run(source, target, nullptr, scratch); })) return;
    const Index rows = geometry_.rows.target_size, all_rows = plane_count(geometry_.batch) * rows;
    const double outputs = double(all_rows) * geometry_.columns.target_size * geometry_.channels.target_size;
    parallel_for(all_rows, outputs * kCyclesForEachOutput, [&](Index begin, Index end) {
      std::vector<CachedSum> cache(kCachedSums);
      for (Index number = begin; number < end; number++) {
        const Planes plane(geometry_.batch, number / rows);
        rescue_row(source + plane.source, target + plane.target, number, cache.data());
      }
    });
  }

 private:
  struct Sum {
    double value = 0, magnitude = 0;  // of the terms, and of their absolute values
  };
  struct CachedSum {
    Index row_number = -1, element = 0;
    Sum sum;
  };

  // `row_number` counts through all planes.
  void rescue_row(const char* source, char* target, Index row_number, CachedSum* cache) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns, &channels = geometry_.channels;
    const Index row = row_number % rows.target_size;
    const auto vertical_sum = [&](Index column, Index channel) {
      const Index element = column * channels.source_size + channel;
      CachedSum& cached = cache[element & (kCachedSums - 1)];
      if (cached.row_number == row_number && cached.element == element) return cached.sum;
      const char* top = source + column * columns.source_stride + channel * channels.source_stride;
      Sum sum;
      rows_.for_each_tap(row, [&](Index input, double weight) {
        const double term = weight * kHeadroom * load(top + input * rows.source_stride, geometry_.source_type);
        sum = {sum.value + term, sum.magnitude + std::abs(term)};
      });
      cached = {row_number, element, sum};
      return sum;
    };

    // A narrower target has clipped the inf away. There the terms' magnitudes tell which outputs may have overflowed.
    const bool shows_overflow = can_overflow(geometry_.target_type);
    for (Index column = 0; column < columns.target_size; column++) {
      for (Index channel = 0; channel < channels.target_size; channel++) {
        char* output =
            target + row * rows.target_stride + column * columns.target_stride + channel * channels.target_stride;
        if (shows_overflow && std::isfinite(load(output, geometry_.target_type))) continue;
        Sum sum;
        columns_.for_each_tap(column, [&](Index input, double weight) {
          const Sum part = vertical_sum(input, channel);
          sum = {sum.value + weight * part.value, sum.magnitude + std::abs(weight) * part.magnitude};
        });
        const bool is_large = sum.magnitude > std::sqrt(largest_) * kHeadroom;
        if (!std::isnan(sum.value) && (shows_overflow || is_large)) store(sum.value, output);
      }
    }
  }

  // A value that exceeds the largest float by no more than the tolerance becomes that float.
  void store(double scaled, char* output) const {
    const double limit = largest_ * kHeadroom;
    if (std::abs(scaled) <= limit * (1 + tolerance_)) scaled = std::clamp(scaled, -limit, limit);
    const double wide = scaled / kHeadroom;
    const float narrow = float(wide);
    if (geometry_.target_type == kFloat64) {
      std::memcpy(output, &wide, sizeof wide);
    } else {
      scale_line(store_, geometry_.target_type, reinterpret_cast<const char*>(&narrow), output, 1, 1);
    }
  }

  const std::unique_ptr<Step> sums_;
  const Geometry geometry_;
  void (*const store_)(const LineSums&);
  const ExactTable rows_, columns_;
  const double largest_, tolerance_;
};

}  // namespace

std::unique_ptr<Step> with_rescue(std::unique_ptr<Step> sums, const Kernels& kernels, const Geometry& geometry,
                                  const Taps& rows, const Taps& columns) {
  if (!can_overflow(geometry.source_type)) return sums;
  return std::make_unique<WithRescue>(std::move(sums), kernels, geometry, rows, columns);
}

}  // namespace cupool
