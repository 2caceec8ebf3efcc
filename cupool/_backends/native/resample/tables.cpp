#include "resample/tables.h"

#include <cmath>

namespace cupool {

OwnedTaps::OwnedTaps(Index inputs, Index outputs, const double* shared, Index all_weights, Index weight_step)
    : first_(outputs), count_(outputs), offset_(outputs) {
  Taps::operator=({inputs, outputs, first_.data(), count_.data(), offset_.data(), shared, all_weights, weight_step});
}

OwnedTaps OwnedTaps::identity(Index size) {
  static constexpr double kOne = 1;
  OwnedTaps table(size, size, &kOne, 1, 0);
  for (Index i = 0; i < size; i++) table.first_[i] = i, table.count_[i] = 1;
  return table;
}

OwnedTaps OwnedTaps::repeated(const Taps& columns, Index count) {
  OwnedTaps table(count * columns.in_size, count * columns.out_size, columns.weights, columns.weight_count,
                  columns.step);
  for (Index y = 0, i = 0; y < count; y++) {
    for (Index x = 0; x < columns.out_size; x++, i++) {
      table.first_[i] = y * columns.in_size + columns.first[x];
      table.count_[i] = columns.count[x];
      table.offset_[i] = columns.offset[x];
    }
  }
  return table;
}

Summary::Summary(const Taps& table)
    : shortest(table.in_size), is_identity(table.in_size == table.out_size), is_halving(true) {
  Index reached = 0, latest_first = 0, pivot = 0, group = 0;
  for (Index i = 0; i < table.out_size; i++) {
    const Index first = table.first[i], count = table.count[i];
    longest = std::max(longest, count);
    shortest = std::min(shortest, count);
    taps += count;
    needed += std::clamp<Index>(first + count - reached, 0, count);
    if (count) {
      are_windows &= first >= latest_first && first + count >= reached && (!table.step || table.offset[i] == first);
      latest_first = first;
    } else {
      latest_first = reached;
    }
    if (!count || first >= pivot) pivot = count ? first + count : 0, group = 0;
    largest_group = std::max(largest_group, ++group);
    if (count) overlap = std::max(overlap, reached - first);
    if (count) reached = std::max(reached, first + count);
    is_identity = is_identity && first == i && count == 1 && table.weight(i, 0) == 1;
    is_halving = is_halving && first == 2 * i && count == 2 && table.weight(i, 0) == 0.5 && table.weight(i, 1) == 0.5;
  }
  // Running sums cannot leave out the input of a zero weight, which may be an inf.
  const double* const end = table.weights + std::min(table.weight_count, reached);
  are_windows = are_windows && (!table.step || std::find(table.weights, end, 0.0) == end);
}

ShiftedRuns::ShiftedRuns(const Taps& taps) : begin(taps.out_size / 2), end(begin + 1) {
  const auto follows = [&](Index i) {
    if (taps.first[i] != taps.first[i - 1] + 1 || taps.count[i] != taps.count[i - 1]) return false;
    // Transposed windows slide along one list of weights. Beside two that are alike, only the outer weight is new.
    const auto slides = [&](Index j) { return taps.step && taps.count[j] && taps.offset[j] == taps.offset[j - 1] + 1; };
    if (end - begin > 1 && slides(i) && slides(i == begin ? i + 1 : i - 1)) {
      const Index k = i == begin ? 0 : taps.count[i] - 1;
      return taps.weight(i, k) == taps.weight(i - 1, k);
    }
    for (Index k = 0; k < (taps.step ? taps.count[i] : std::min<Index>(taps.count[i], 1)); k++) {
      if (taps.weight(i, k) != taps.weight(i - 1, k)) return false;
    }
    return true;
  };
  while (begin > 0 && follows(begin)) begin--;
  while (end < taps.out_size && follows(end)) end++;
}

double integer_factor(const Taps& first, Index longest, const Taps& second) {
  // Of the 0.1 that an integer result may be off before it is rounded. The rest is for the sums in float.
  constexpr double kAllowedError = 0.09;
  double largest = 0, gain = 0;
  for (Index i = 0; i < first.weight_count; i++) largest = std::max(largest, std::abs(first.weights[i]));
  for (Index i = 0; i < second.out_size; i++) {
    const Index distinct = second.step ? second.count[i] : std::min<Index>(second.count[i], 1);
    double sum = 0;
    for (Index k = 0; k < distinct; k++) sum += std::abs(second.weight(i, k));
    gain = std::max(gain, second.step ? sum : sum * second.count[i]);
  }
  if (!(largest > 0x1p-32 && largest < INT16_MAX)) return 0;
  const double factor = std::ldexp(1, std::ilogb(INT16_MAX / largest));
  return longest * (0.5 / factor) * UINT8_MAX * gain <= kAllowedError ? factor : 0;
}

Table::Table(const Taps& taps, Type type, Weighting weighting) : runs(taps.out_size), step_(taps.step) {
  for (Index i = 0; i < taps.out_size; i++) {
    // An empty run's offset may be anything.
    runs[i] = {int32_t(taps.first[i]), int32_t(taps.count[i]), taps.count[i] ? taps.offset[i] : 0};
  }
  const auto convert = [&](auto& weights) {
    weights.resize(taps.weight_count);
    for (Index i = 0; i < taps.weight_count; i++) weights[i] = taps.weights[i] * weighting.factor;
  };
  if (!weighting.is_integer) {
    type == kFloat64 ? convert(doubles_) : convert(floats_);
    return;
  }
  Index size = 0;
  for (Run& run : runs) {
    run.offset = size;
    size += round_up(run.count, 2);
  }
  integers_.resize(size);
  for (Index i = 0; i < taps.out_size; i++) {
    for (Index k = 0; k < runs[i].count; k++) {
      integers_[runs[i].offset + k] = integer_weight(taps.weight(i, k) * weighting.factor);
    }
  }
}

const void* Table::weights() const {
  if (!floats_.empty()) return floats_.data();
  if (!doubles_.empty()) return doubles_.data();
  return integers_.data();
}

WindowTable::WindowTable(const Taps& taps, bool has_headroom) : runs(taps.out_size), weighs_inputs(taps.step != 0) {
  Index longest = 1;
  for (Index i = 0; i < taps.out_size; i++) {
    runs[i] = {int32_t(taps.count[i] ? taps.first[i] : i ? stop(i - 1) : 0), int32_t(taps.count[i]), 0};
    if (i == 0 || runs[i].first >= stop(groups.back())) groups.push_back(int32_t(i));
    longest = std::max<Index>(longest, taps.count[i]);
  }
  groups.push_back(int32_t(taps.out_size));
  if (weighs_inputs) {
    weights.assign(taps.weights, taps.weights + taps.weight_count);
    return;
  }
  weights.resize(taps.out_size);
  for (Index i = 0; i < taps.out_size; i++) weights[i] = taps.count[i] ? taps.weight(i, 0) : 1;
  if (has_headroom) headroom = std::ldexp(0.5, -std::ilogb(longest));
}

Index WindowTable::largest_group() const {
  Index largest = 0;
  for (size_t i = 1; i < groups.size(); i++) largest = std::max<Index>(largest, groups[i] - groups[i - 1]);
  return largest;
}

std::vector<Strip> cut_into_strips(const Taps& taps, StripLimits limits) {
  // Aim for strips of one size, so that the last is no sliver.
  const Index fewest_strips =
      std::max(divide_up(taps.out_size, limits.most_outputs), divide_up(taps.in_size, limits.most_inputs));
  const Index most_outputs = divide_up(taps.out_size, fewest_strips);

  std::vector<Strip> strips;
  for (Index next = 0; next < taps.out_size;) {
    const Index first_output = next;
    Index low = taps.in_size, high = 0;
    const auto can_end = [&] {
      return next - first_output >= limits.fewest_outputs && taps.out_size - next >= limits.fewest_outputs;
    };
    for (; next < taps.out_size && !(next - first_output >= most_outputs && can_end()); next++) {
      if (taps.count[next] == 0) continue;
      const Index new_low = std::min<Index>(low, taps.first[next]);
      const Index new_high = std::max<Index>(high, taps.first[next] + taps.count[next]);
      if (high > 0 && new_high - new_low > limits.most_inputs + limits.most_inputs / 4 && can_end()) break;
      low = new_low;
      high = new_high;
    }
    const Index inputs = std::min(std::max(high - low, limits.fewest_inputs), taps.in_size);
    strips.push_back({first_output, next - first_output, std::min(low, taps.in_size - inputs), inputs});
  }
  return strips;
}

}  // namespace cupool
