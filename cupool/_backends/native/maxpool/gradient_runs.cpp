#include "maxpool/gradient_runs.h"

#include <cmath>
#include <numeric>

namespace cupool {
namespace {

// A run has a table with an entry for each gradient. Rows are joined while that fits the first-level cache.
constexpr Index kLongestRow = 1 << 20, kLongestJoinedRows = 4096;

}  // namespace

GradientRuns::GradientRuns(const IndexedKernels& kernels, const IndexedGeometry& geometry,
                           const std::vector<Windows>& tables, const Digits& digits, const std::vector<Index>& units,
                           size_t band_axis, bool has_bands, bool are_windows_apart, Index value_bytes, Index sum_bytes)
    : scatter_listed_(sum_bytes == sizeof(float)
                          ? nullptr
                          : scatter_for(value_bytes, sum_bytes, sizeof(uint32_t), are_windows_apart)),
      widen_(value_bytes == geometry.bytes ? nullptr : kernels.conversions[int(geometry.type)].widen),
      is_flat_(geometry.is_flat),
      bytes_(geometry.bytes),
      value_bytes_(value_bytes),
      sum_bytes_(sum_bytes),
      index_bytes_(geometry.index_bytes),
      channels_(geometry.channels.target_size) {
  if (!is_flat_ && (index_bytes_ > 1 || tables.size() > kMostDigits)) return;

  // No index may reach so far that its place comes round again, in another channel.
  const Index places = units[0] * geometry.spatial[0].target_size, flat_limit = Index(2) << std::ilogb(places);
  double reach = is_flat_ ? flat_limit : 0;
  for (size_t i = 0; i < tables.size() && !is_flat_; i++) reach += double(UINT8_MAX) * tables[i].dilation * units[i];
  if ((reach + places) * channels_ > UINT32_MAX || !choose_axis(geometry, band_axis)) return;

  scatter_run_ = kernels.scatter_run[is_flat_ ? 0 : tables.size()];
  list_run_ = kernels.list_run[is_flat_ ? 0 : tables.size()];
  common_.are_windows_apart = are_windows_apart;
  common_.reaches_out = has_bands && !are_windows_apart;
  common_.beyond = uint32_t(-flat_limit);
  list_bases(tables, units);
  find_units(tables, digits, units);
}

bool GradientRuns::choose_axis(const IndexedGeometry& geometry, size_t band_axis) {
  Index length = 1;
  const auto joins = [&](const AuxAxis& axis, Index longest) {
    const bool is_dense = axis.source_stride == length * bytes_ && axis.aux_stride == length * index_bytes_;
    if ((axis.source_size > 1 && !is_dense) || length * axis.source_size > longest) return false;
    slice_ = length;
    length *= axis.source_size;
    return true;
  };
  if (!joins(geometry.channels, kLongestRow) || !joins(geometry.spatial.back(), kLongestRow)) return false;
  axis_ = geometry.spatial.size() - 1;
  while (axis_ > band_axis && joins(geometry.spatial[axis_ - 1], kLongestJoinedRows)) axis_--;
  return true;
}

void GradientRuns::list_bases(const std::vector<Windows>& tables, const std::vector<Index>& units) {
  bases_.resize(slice_ * tables[axis_].list.size());
  std::iota(bases_.begin(), bases_.begin() + channels_, 0);
  Index inner = channels_;
  for (size_t i = tables.size(); i-- > axis_; inner *= tables[i].list.size()) {
    for (Index output = tables[i].list.size(); output-- > 0;) {
      const Index corner = is_flat_ ? 0 : tables[i].list[output].first * units[i] * channels_;
      for (Index k = 0; k < inner; k++) bases_[output * inner + k] = uint32_t(bases_[k] + corner);
    }
  }
}

void GradientRuns::find_units(const std::vector<Windows>& tables, const Digits& digits,
                              const std::vector<Index>& units) {
  common_.units[0] = uint32_t(channels_);
  Index divisor = 1, counted = 0;  // what the later digits' quotients add for each step of this one
  for (size_t digit = 0; !is_flat_ && digit < digits.size(); digit++) {
    const size_t i = digits[digit];
    const Index unit = tables[i].dilation * units[i] * channels_;
    common_.units[digit] = uint32_t(unit - counted);
    common_.reciprocals[digit] = uint32_t(divide_up(1 << 16, divisor));
    divisor *= tables[i].radix;
    counted = unit * tables[i].radix;
  }
}

void GradientRuns::join_planes(const AuxAxis& planes, Index most, Index places) {
  const Index length = bases_.size();
  if (empty() || axis_ > 0 || planes.source_stride != length * bytes_ || planes.aux_stride != length * index_bytes_)
    return;
  bases_.resize(most * length);
  plane_starts_.resize(most * length);
  for (Index plane = 1; plane < most; plane++) {
    std::copy_n(bases_.begin(), length, bases_.begin() + plane * length);
    std::fill_n(plane_starts_.begin() + plane * length, length, uint32_t(plane * places * channels_));
  }
}

GradientRun GradientRuns::run(Range range, const char* gradients, const char* indices, Index corner, char* sums,
                              Index first_place, Index places) const {
  const Index first = range.begin * slice_;
  GradientRun run = common_;
  run.gradients = gradients + first * bytes_;
  run.indices = indices + first * index_bytes_;
  run.bases = bases_.data() + first;
  run.plane_starts = has_joined_planes() ? plane_starts_.data() + first : nullptr;
  run.length = length(range);
  run.sums = sums;
  run.origin = uint32_t((first_place - (is_flat_ ? 0 : corner)) * channels_);
  run.last = uint32_t(places * channels_ - 1);
  return run;
}

void GradientRuns::add(GradientRun run, char* values, char* places, char* stray, Collisions* collisions) const {
  if (!widen_ && !scatter_listed_) return scatter_run_(run);
  const char* stored = run.gradients;
  for (Index left = run.length; left > 0; left -= run.length) {
    run.length = left > kConvertedGradients ? kConvertedGradients / 2 : left;  // which leaves no sliver
    run.gradients = widen_ ? values : stored;
    if (widen_) widen_(stored, values, run.length);
    if (scatter_listed_) {
      list_run_(run, reinterpret_cast<uint32_t*>(places));
      GradientRow row = {run.gradients, places, {value_bytes_, 0}, {sizeof(uint32_t), 0}, run.length, 1};
      row.places = UINT32_MAX, row.sums = run.sums, row.stray = stray, row.collisions = collisions;
      scatter_listed_(row);
    } else {
      scatter_run_(run);
    }
    stored += run.length * bytes_;
    run.indices += run.length * index_bytes_;
    run.bases += run.length;
    if (run.plane_starts) run.plane_starts += run.length;
  }
}

}  // namespace cupool
