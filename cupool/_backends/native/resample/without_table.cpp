// Resamples a few very long lines, whose table would be larger than they are. An item of work is a strip of outputs.
// It computes their weights in loops along the outputs, which become vector loops, and uses them on every line.
#include <cfloat>
#include <cstring>
#include <stdexcept>

#include "coefficients/filter_tables.h"
#include "resample/methods.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A strip's weights stay in the first-level cache.
constexpr Index kStripWeights = 2048, kFewestOutputs = 8;
constexpr double kCyclesForEachWeight = 8, kCyclesForEachTap = 2;

// The taps of a strip. Tap k of output i is input `first[i] + k`, and has weight `weights[k * outputs + i]`.
struct StripTaps {
  Index outputs, taps;
  int32_t* first;
  double *weights, *divisors, *spare;
};

// The inputs are scaled by `headroom`, a power of two, so that sums of float64 cannot overflow on the way.
template <class Value>
void sum_strip(const StripTaps& strip, const char* line, Index stride, Index in_size, double headroom, double* sums) {
  const Index outputs = strip.outputs;
  const bool is_inside = strip.first[0] >= 0 && strip.first[outputs - 1] + strip.taps <= in_size;
  std::fill_n(sums, outputs, 0);
  for (Index k = 0; k < strip.taps; k++) {
    const double* weights = strip.weights + k * outputs;
    double* __restrict values = strip.spare;
    const auto load = [&](Index i, Index input) {
      Value value;
      std::memcpy(&value, line + input * stride, sizeof value);
      values[i] = value;
    };
    for (Index i = 0; i < outputs && is_inside; i++) load(i, strip.first[i] + k);
    for (Index i = 0; i < outputs && !is_inside; i++) load(i, std::clamp<Index>(strip.first[i] + k, 0, in_size - 1));
    for (Index i = 0; i < outputs; i++) {
      const double value = values[i];
      sums[i] += weights[i] * headroom * (weights[i] != 0 ? value : 0.0);  // A zero weight must not meet an inf.
    }
  }
  for (Index i = 0; i < outputs; i++) sums[i] /= strip.divisors[i];
  const double limit = DBL_MAX * headroom, undo = 1 / headroom;
  for (Index i = 0; i < outputs && sizeof(Value) == sizeof(double); i++) {
    if (std::abs(sums[i]) > limit && std::abs(sums[i]) <= limit * (1 + 1e-10)) sums[i] = std::copysign(limit, sums[i]);
  }
  for (Index i = 0; i < outputs; i++) sums[i] *= undo;
}

using SumStrip = decltype(&sum_strip<float>);
constexpr SumStrip kSumStrip[kTypeCount] = {
    nullptr, nullptr, sum_strip<float>, sum_strip<double>, sum_strip<uint8_t>, sum_strip<uint16_t>, sum_strip<int16_t>};

class WithoutTable final : public Step {
 public:
  WithoutTable(const Kernels& kernels, const Geometry& geometry, const Filter* filter, const Sampling& sampling)
      : kernels_(kernels),
        geometry_(geometry),
        lines_(geometry.batch),
        filter_(filter),
        sampling_(sampling),
        taps_(filter ? Index(std::ceil(2 * filter->support * sampling.width / sampling.unit))
                     : divide_up(sampling.in_size, sampling.out_size) + 1),
        strip_(std::max(kStripWeights / taps_, kFewestOutputs)),
        weights_at_(layout_.reserve(strip_ * taps_ * sizeof(double))) {
    lines_.push_back(geometry.channels);
    for (Index& at : arrays_at_) at = layout_.reserve(strip_ * sizeof(double));
  }

  const char* method() const override { return "without table"; }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis& columns = geometry_.columns;
    const Index lines = plane_count(lines_);
    const double headroom = std::ldexp(1, -2 - std::ilogb(taps_));
    const double cycles = double(columns.target_size) * taps_ * (kCyclesForEachWeight + lines * kCyclesForEachTap);
    parallel_for(divide_up(columns.target_size, strip_), cycles, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      const auto array = [&](Index number) { return reinterpret_cast<double*>(buffer + arrays_at_[number]); };
      for (Index start = begin * strip_; start < std::min(end * strip_, columns.target_size); start += strip_) {
        const StripTaps strip = {
            std::min(strip_, columns.target_size - start),   taps_,    reinterpret_cast<int32_t*>(array(0)),
            reinterpret_cast<double*>(buffer + weights_at_), array(1), array(2)};
        filter_ ? weigh_by_filter(start, strip) : weigh_adaptive_windows(start, strip);
        Planes line(lines_, 0);
        for (Index number = 0; number < lines; number++, line.advance()) {
          kSumStrip[geometry_.source_type](strip, source + line.source, columns.source_stride, columns.source_size,
                                           headroom, array(3));
          store_totals(
              kernels_, geometry_, peak(geometry_.target_type) != 0, array(3),
              {target + line.target + start * columns.target_stride, {columns.target_stride, 0}, strip.outputs, 1},
              buffer + arrays_at_[2], buffer + arrays_at_[4]);
        }
      }
    });
  }

 private:
  // As `filtered_taps` in _tables/resampling.py.
  void weigh_by_filter(Index start, const StripTaps& strip) const {
    const double unit = sampling_.unit, step = sampling_.step, width = sampling_.width, origin = sampling_.start;
    const double radius = filter_->support * width, skipped = start, per_unit = 1 / unit;
    const int32_t outputs = int32_t(strip.outputs);
    double* __restrict offsets = strip.spare;  // of each first tap from its centre, in the grid's units
    for (int32_t i = 0; i < outputs; i++) {
      const double centre = origin + (skipped + i) * step;
      const double nearest = ((centre - radius) * per_unit + 0x1.8p52) - 0x1.8p52;
      const double first = nearest + 0.5 + std::copysign(0.5, (centre - radius) - nearest * unit);
      strip.first[i] = int32_t(first);
      offsets[i] = first * unit - centre;
      strip.divisors[i] = 0;
    }
    const bool drops_taps =
        !sampling_.clamps && (strip.first[0] < 0 || strip.first[outputs - 1] + taps_ > sampling_.in_size);
    for (Index k = 0; k < taps_; k++) {
      double* __restrict weights = strip.weights + k * outputs;
      // Every filter is exactly 0 at the end of its support.
      for (int32_t i = 0; i < outputs; i++) weights[i] = std::min(offsets[i] + k * unit, radius) / width;
      filter_->weigh(weights, outputs);
      for (int32_t i = 0; i < outputs && drops_taps; i++) {
        if (strip.first[i] + k < 0 || strip.first[i] + k >= sampling_.in_size) weights[i] = 0;
      }
      for (int32_t i = 0; i < outputs; i++) strip.divisors[i] += weights[i];
    }
  }

  // As `adaptive_taps` in _tables/pooling.py, with each window's start as a quotient and a remainder.
  void weigh_adaptive_windows(Index start, const StripTaps& strip) const {
    const Index in_size = sampling_.in_size, out_size = sampling_.out_size;
    const Index whole = in_size / out_size, fraction = in_size % out_size;
    for (Index i = 0, first = start * in_size / out_size, rest = start * in_size % out_size; i < strip.outputs; i++) {
      const bool carries = (rest += fraction) >= out_size;
      rest -= carries ? out_size : 0;
      strip.first[i] = int32_t(first);
      strip.divisors[i] = whole + carries + (rest > 0);
      first += whole + carries;
    }
    for (Index k = 0; k < taps_; k++) {
      double* __restrict weights = strip.weights + k * strip.outputs;
      for (Index i = 0; i < strip.outputs; i++) weights[i] = 0.5 + std::copysign(0.5, strip.divisors[i] - (k + 0.5));
    }
  }

  const Kernels& kernels_;
  const Geometry geometry_;
  std::vector<Axis> lines_;
  const Filter* const filter_;
  const Sampling sampling_;
  const Index taps_, strip_;
  BufferLayout layout_;
  const Index weights_at_;
  Index arrays_at_[5];  // of one number for each output of a strip
};

}  // namespace

std::unique_ptr<Step> prepare_without_table(const Kernels& kernels, const Geometry& geometry, const Filter* filter,
                                            const Sampling& sampling) {
  if (!kSumStrip[geometry.source_type]) throw std::invalid_argument("no kernel resamples this type without a table");
  return std::make_unique<WithoutTable>(kernels, geometry, filter, sampling);
}

}  // namespace cupool
