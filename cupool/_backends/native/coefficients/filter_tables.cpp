#include "coefficients/filter_tables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace cupool {
namespace {

// The most weights of one call.
constexpr double kMostWeights = 1 << 24;
// Below this, doubles hold a grid's integers, and their sums, exactly.
constexpr double kLargestCoordinate = 0x1p50;
constexpr double kCancelled = 1e-12;  // _CANCELLED in _tables/resampling.py

// The floor of the exact quotient, which may lie just under the integer that it rounds to.
int64_t floor_divide(double a, double b) {
  const double quotient = a / b;
  const int64_t whole = int64_t(quotient);
  return whole - (whole == quotient ? std::fma(quotient, b, -a) > 0 : whole > quotient);
}

// Moves the weights of taps beyond an edge onto the element at that edge, and returns the run's new first input.
int64_t clamp_run(int64_t first, Index count, Index in_size, double* weights) {
  if (first >= 0 && first + count <= in_size) return first;
  const int64_t clamped = std::clamp<int64_t>(first, 0, in_size - 1);
  for (Index k = 0; k < count; k++) {
    const double weight = weights[k];
    weights[k] = 0;
    weights[std::clamp<int64_t>(first + k, 0, in_size - 1) - clamped] += weight;
  }
  return clamped;
}

bool normalise(double* weights, Index count) {
  double sum = 0, largest = 0;
  for (Index k = 0; k < count; k++) sum += weights[k], largest = std::max(largest, std::abs(weights[k]));
  for (Index k = 0; k < count; k++) weights[k] /= sum;
  return std::abs(sum) > kCancelled * largest;
}

bool is_same(const Stretch& a, const Stretch& b) {
  return a.origin == b.origin && a.in_size == b.in_size && a.skipped == b.skipped && a.outputs == b.outputs &&
         a.start == b.start && a.step == b.step && a.is_copy == b.is_copy;
}

// Rows and columns take turns, so images of one size repeat every other stretch.
bool is_repeat(const std::vector<Stretch>& stretches, size_t n) {
  return n > 1 && is_same(stretches[n], stretches[n - 2]);
}

// At least the words of the tables.
double words_of(const Filter& filter, const std::vector<Stretch>& stretches, Index weight_words) {
  double words = 0;
  for (size_t n = 0; n < stretches.size(); n++) {
    const double reach = std::ceil(2 * filter.support * std::max(stretches[n].step, 1.0) + 1);
    const double longest = std::min<double>(reach, stretches[n].in_size);
    words += is_repeat(stretches, n) ? 0 : stretches[n].outputs * (2 + longest * weight_words);
  }
  return words;
}

// What adding `step` so many times gives. Between two powers of two, each addition but the first rounds alike.
double running_sum(double sum, double step, Index count) {
  while (count > 0) {
    const double limit = sum > 0 ? std::ldexp(2, std::ilogb(sum)) : 0, once = sum + step, twice = once + step;
    if (count < 3 || twice >= limit) {
      sum = once, count--;
      continue;
    }
    const double increment = twice - once;
    if (increment == 0) return twice;
    const Index skipped = Index(std::clamp((limit - twice) / increment - 2, 0.0, count - 2.0));
    sum = twice + skipped * increment, count -= 2 + skipped;
  }
  return sum;
}

// One stretch's table after another. The loops run along the outputs, which makes them vector loops.
class StretchTable {
 public:
  StretchTable(const Filter& filter, bool antialias, WeightType type)
      : filter_(filter), antialias_(antialias), type_(type) {}

  // Returns the length of the longest run.
  Index find_runs(const Stretch& stretch, int32_t* first, int32_t* count) {
    const double step = stretch.step, start = stretch.start, skipped = stretch.skipped, in_size = stretch.in_size;
    outputs_ = stretch.outputs;
    if (selects(stretch)) {
      find_nearest(filter_, stretch, first);
      for (int32_t i = 0, outputs = outputs_, size = stretch.in_size; i < outputs; i++) count[i] = first[i] < size;
      return 1;
    }
    centre_.resize(outputs_);
    const double reach = filter_.kind == Filter::Kind::kArea ? (step + 1) / 2 : filter_.support * width(stretch);
    double* centre = centre_.data();
    int32_t longest = 1;
    for (int32_t i = 0, outputs = outputs_; i < outputs; i++) {
      centre[i] = start + (skipped + (i + 0.5)) * step;
      first[i] = int32_t(std::min(std::max(centre[i] - reach + 0.5, 0.0), in_size));
      count[i] = int32_t(std::min(centre[i] + reach + 0.5, in_size)) - first[i];
      longest = std::max(longest, count[i]);
    }
    return longest;
  }

  // Of the runs that were found last. An estimate serves unless it leaves the rounding of a weight in doubt.
  void weigh(const Stretch& stretch, const int32_t* first, const int32_t* count, Index longest, int32_t* weights) {
    if (selects(stretch)) {
      const auto store = [&](auto one) {
        for (Index i = 0, outputs = outputs_; i < outputs; i++) {
          const auto weight = count[i] * one;
          std::memcpy(weights + i * (sizeof one / sizeof *weights), &weight, sizeof one);
        }
      };
      return type_ == WeightType::kInteger ? store(1 << kFractionBits)
             : type_ == WeightType::kFloat ? store(1.f)
                                           : store(1.);
    }
    raw_.resize(longest * outputs_);
    const auto weigh_taps = [&](auto function) {
      total_.assign(outputs_, 0);
      for (Index k = 0; k < longest; k++) weigh_tap(function, stretch, first, count, int32_t(k));
    };
    if (filter_.estimate && type_ == WeightType::kInteger) {
      weigh_taps(filter_.estimate);
      if (store_integers(longest, weights)) return;
    }
    weigh_taps(filter_.weigh);
    if (type_ == WeightType::kInteger) store_integers(longest, weights);
    if (type_ == WeightType::kFloat) store_floats(longest, weights);
    if (type_ == WeightType::kDouble) store_doubles(longest, weights);
  }

 private:
  double width(const Stretch& stretch) const { return antialias_ ? std::max(stretch.step, 1.0) : 1; }
  bool selects(const Stretch& stretch) const { return stretch.is_copy || filter_.support == 0; }

  void weigh_tap(void (*function)(double*, Index), const Stretch& stretch, const int32_t* first, const int32_t* count,
                 int32_t k) {
    const Index outputs = outputs_;
    const double *centre = centre_.data(), step = stretch.step;
    const double reciprocal = filter_.kind == Filter::Kind::kArea ? 1 : 1 / width(stretch);
    double *values = &raw_[k * outputs], *total = total_.data();
    for (Index i = 0; i < outputs; i++) values[i] = (first[i] + double(k) - centre[i] + 0.5) * reciprocal;
    if (filter_.kind == Filter::Kind::kArea) {
      for (Index i = 0; i < outputs; i++) {
        values[i] = std::clamp((step + 1) / 2 - std::abs(values[i]), 0.0, std::min(step, 1.0));
      }
    } else {
      function(values, outputs);
    }
    for (Index i = 0; i < outputs; i++) {
      values[i] *= int32_t(uint32_t(k - count[i]) >> 31);  // `k < count[i]`, which would not become a vector
      total[i] += values[i];
    }
  }

  void store_floats(Index longest, int32_t* weights) {
    for (double& total : total_) total = 1 / (total == 0 ? 1 : total);
    const double *values = raw_.data(), *scale = total_.data();
    for (Index k = 0, outputs = outputs_; k < longest; k++, values += outputs, weights += outputs) {
      for (Index i = 0; i < outputs; i++) {
        const float weight = float(values[i] * scale[i]);
        std::memcpy(weights + i, &weight, sizeof weight);
      }
    }
  }

  void store_doubles(Index longest, int32_t* weights) {
    for (double& total : total_) total = total == 0 ? 1 : total;
    for (Index k = 0; k < longest; k++) {
      for (Index i = 0; i < outputs_; i++) raw_[k * outputs_ + i] /= total_[i];
    }
    std::memcpy(weights, raw_.data(), longest * outputs_ * sizeof(double));
  }

  // Rounds half away from zero, and returns whether every weight is clear of a tie.
  bool store_integers(Index longest, int32_t* weights) {
    constexpr double kClearance = 1e-5;
    for (double& total : total_) total = (total == 0 ? 1 : total) / (1 << kFractionBits);
    const double *values = raw_.data(), *divisor = total_.data();
    int32_t doubts = 0;
    for (Index k = 0, outputs = outputs_; k < longest; k++, values += outputs, weights += outputs) {
      for (Index i = 0; i < outputs; i++) {
        const double weight = values[i] / divisor[i], shifted = weight + std::copysign(0.5, weight);
        weights[i] = int32_t(shifted);
        doubts |= int32_t(shifted - kClearance) ^ int32_t(shifted + kClearance);
      }
    }
    return doubts == 0;
  }

  const Filter& filter_;
  const bool antialias_;
  const WeightType type_;
  Index outputs_ = 0;
  std::vector<double> centre_, total_, raw_;
};

}  // namespace

std::optional<FilteredTaps> filtered_taps(const Filter& filter, const Sampling& sampling) {
  const auto [in_size, out_size, start, step, unit, width, clamps] = sampling;
  const double radius = filter.support * width;
  const double farthest = std::abs(start) + out_size * std::abs(step) + radius;
  const bool is_tame =
      unit > 0 && width > 0 && farthest + in_size * unit < kLargestCoordinate && farthest / unit < kLargestCoordinate;
  if (!is_tame || out_size * (2 * radius / unit + 1) > kMostWeights) return {};

  FilteredTaps taps = {
      std::vector<int64_t>(out_size), std::vector<int64_t>(out_size), std::vector<int64_t>(out_size), {}};
  int64_t longest = 1;
  for (Index i = 0; i < out_size; i++) {
    const double centre = start + i * step;
    int64_t first = floor_divide(centre - radius, unit) + 1, stop = -floor_divide(-(centre + radius), unit);
    if (!clamps) first = std::max<int64_t>(first, 0), stop = std::min<int64_t>(stop, in_size);
    taps.first[i] = first;
    taps.count[i] = stop - first;
    longest = std::max(longest, stop - first);
  }

  taps.weights.resize(out_size * longest);
  for (Index i = 0; i < out_size; i++) {
    const double centre = start + i * step;
    int64_t &first = taps.first[i], &count = taps.count[i];
    double* weights = &taps.weights[i * longest];
    const double input = first;
    for (int32_t k = 0, taps = count; k < taps; k++) weights[k] = ((input + k) * unit - centre) / width;
    filter.weigh(weights, count);
    if (clamps) first = clamp_run(first, count, in_size, weights);
    if (!normalise(weights, count)) return {};
    Index lead = 0;
    while (weights[lead] == 0) lead++;
    while (weights[count - 1] == 0) count--;
    first += lead;
    count -= lead;
    taps.offset[i] = i * longest + lead;
  }
  return taps;
}

void find_nearest(const Filter& filter, const Stretch& stretch, int32_t* inputs) {
  const double start = stretch.start, step = stretch.step, size = stretch.in_size, skipped = stretch.skipped;
  const int32_t outputs = int32_t(stretch.outputs);
  if (stretch.is_copy && step == 1 && start == std::floor(start) && start + skipped + outputs <= size) {
    for (int32_t i = 0, origin = int32_t(start + skipped); i < outputs; i++) inputs[i] = origin + i;
  } else if (stretch.is_copy) {
    for (int32_t i = 0; i < outputs; i++) inputs[i] = int32_t(std::min(start + (skipped + (i + 0.5)) * step, size));
  } else if (filter.kind == Filter::Kind::kPillows) {
    // Pillow finds the input under each centre by a running sum, with all of its rounding.
    double centre = running_sum(start + step / 2, step, stretch.skipped);
    for (int32_t i = 0; i < outputs; i++, centre += step) inputs[i] = int32_t(std::min(centre, size));
  } else {
    for (int32_t i = 0; i < outputs; i++)
      inputs[i] = int32_t((2 * (stretch.skipped + i) + 1) * stretch.in_size / (2 * stretch.out_size));
  }
}

bool are_small(const Filter& filter, const std::vector<Stretch>& stretches) {
  return words_of(filter, stretches, 1) <= kMostWeights;
}

RaggedTaps ragged_taps(const Filter& filter, const std::vector<Stretch>& stretches, bool antialias, WeightType type) {
  const Index weight_words = type == WeightType::kDouble ? 2 : 1;
  RaggedTaps taps;
  taps.words.reserve(size_t(words_of(filter, stretches, weight_words)));
  StretchTable table(filter, antialias, type);
  for (size_t n = 0; n < stretches.size(); n++) {
    if (is_repeat(stretches, n)) {
      taps.tables.push_back(taps.tables[n - 2]);
      continue;
    }
    const Stretch& stretch = stretches[n];
    const Index start = taps.words.size(), outputs = stretch.outputs;
    taps.words.resize(start + 2 * outputs);
    const Index longest = table.find_runs(stretch, &taps.words[start], &taps.words[start + outputs]);
    taps.words.resize(start + (2 + longest * weight_words) * outputs);
    int32_t* first = &taps.words[start];
    table.weigh(stretch, first, first + outputs, longest, first + 2 * outputs);
    for (Index i = 0; i < outputs; i++) first[i] += int32_t(stretch.origin);
    taps.tables.push_back({start, longest});
  }
  return taps;
}

}  // namespace cupool
