// The backward of a max on whole runs: the outputs along one axis and all those inside it, where they and their indices
// are dense. It is the vectorised form of scatter.h, for sums of all channels.
#pragma once

#include "maxpool/flat_indices.h"
#include "maxpool/scatter.h"

namespace cupool {

struct Range {
  Index begin, end;
};

class GradientRuns {
 public:
  GradientRuns() = default;
  // `units` are those of flat_indices.h, and no window is empty. The runs' axis is not outside `band_axis`, along which
  // a plane `has_bands` if it is cut at all. Stays empty where there is no such run.
  GradientRuns(const IndexedKernels&, const IndexedGeometry&, const std::vector<Windows>&, const Digits&,
               const std::vector<Index>& units, size_t band_axis, bool has_bands, bool are_windows_apart,
               Index value_bytes, Index sum_bytes);

  // Lets a run go on through as many as `most` planes, whose sums follow each other, if it has a whole one and they are
  // dense. Each plane has `places`.
  void join_planes(const AuxAxis& planes, Index most, Index places);

  bool has_joined_planes() const { return !plane_starts_.empty(); }
  bool empty() const { return bases_.empty(); }
  size_t axis() const { return axis_; }
  Index length(Range range) const { return (range.end - range.begin) * slice_; }
  Index table_size() const { return bytes_of(bases_) + bytes_of(plane_starts_); }

  // The gradients and indices are those of the first output along the axis. `corner` is the place of its windows' first
  // tap along the axes outside. Each plane has sums for `places` from `first_place` on. The run and all the sums each
  // fill a vector.
  GradientRun run(Range, const char* gradients, const char* indices, Index corner, char* sums, Index first_place,
                  Index places) const;
  // `values` and `places` each have room for kConvertedGradients of 4 bytes. The rest is as in a GradientRow.
  void add(GradientRun, char* values, char* places, char* stray, Collisions*) const;

  static constexpr Index kConvertedGradients = 2048;

 private:
  bool choose_axis(const IndexedGeometry&, size_t band_axis);
  void list_bases(const std::vector<Windows>&, const std::vector<Index>& units);
  void find_units(const std::vector<Windows>&, const Digits&, const std::vector<Index>& units);

  void (*scatter_run_)(const GradientRun&) = nullptr;
  void (*list_run_)(const GradientRun&, uint32_t*) = nullptr;
  Scatter scatter_listed_ = nullptr;  // null for sums in float, which `scatter_run_` makes
  Convert widen_ = nullptr;
  bool is_flat_ = false;
  Index bytes_ = 0, value_bytes_ = 0, sum_bytes_ = 0, index_bytes_ = 0, channels_ = 0;
  size_t axis_ = 0;
  Index slice_ = 0;  // the gradients of one output along the axis
  GradientRun common_ = {};
  std::vector<uint32_t> bases_, plane_starts_;
};

}  // namespace cupool
