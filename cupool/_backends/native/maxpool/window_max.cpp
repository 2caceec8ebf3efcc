// Chooses how to find maxima, and fills the outputs of empty windows.
#include <cstring>

#include "maxpool/max_methods.h"

namespace cupool {
namespace {

// From this many taps in a row, a window repays what a scan spends on each line.
constexpr Index kFewestReducedTaps = 96;
// Blocks share the work of windows that overlap, which pays once each input lies in this many.
constexpr Index kMostReducedOverlap = 4;

bool suits_reductions(const PooledAxis& columns) {
  return columns.radix >= kFewestReducedTaps && columns.dilation == 1 &&
         columns.target_size <= kMostReducedOverlap * columns.source_size / columns.radix;
}

// Only a dilation that steps over a whole axis leaves a window empty. So the methods give such a window one tap, and
// this overwrites what they find.
class WithEmptyWindows final : public Step {
 public:
  struct Slice {
    size_t axis;
    Index output;
  };

  WithEmptyWindows(std::unique_ptr<Step> maxima, const IndexedGeometry& geometry, std::vector<Slice> slices)
      : Step(maxima->aux()), maxima_(std::move(maxima)), geometry_(geometry), slices_(std::move(slices)) {}

  const char* method() const override { return maxima_->method(); }
  Index table_size() const override { return maxima_->table_size() + bytes_of(slices_); }

  void run(const char* source, char* target, char* indices, char*) const override {
    maxima_->run(source, target, indices, nullptr);
    std::vector<AuxAxis> axes = geometry_.spatial;
    axes.insert(axes.end(), geometry_.batch.begin(), geometry_.batch.end());
    axes.push_back(geometry_.channels);
    for (const Slice slice : slices_) {
      std::vector<Index> sizes = sizes_of(axes);
      sizes[slice.axis] = 1;
      Counter counter(sizes, 0);
      do {
        Offsets at = counter.along(axes);
        at.move(axes[slice.axis], slice.output);
        write_index(target + at.target, lowest_bits(geometry_.type), geometry_.bytes);
        if (indices) write_index(indices + at.aux, geometry_.is_flat ? -1 : 0, geometry_.index_bytes);
      } while (counter.advance());
    }
  }

 private:
  const std::unique_ptr<Step> maxima_;
  const IndexedGeometry geometry_;
  const std::vector<Slice> slices_;
};

}  // namespace

std::unique_ptr<Step> prepare_window_max(const IndexedKernels& kernels, const IndexedGeometry& geometry,
                                         std::vector<Windows> tables) {
  MaxProblem problem = {kernels, geometry, std::vector<PooledAxis>(tables.size())};
  std::vector<WithEmptyWindows::Slice> empty;
  Index unit = geometry.index_bytes ? 1 : 0;
  for (size_t i = tables.size(); i-- > 0;) {
    const AuxAxis& axis = geometry.spatial[i];
    for (Index output = 0; output < axis.target_size; output++) {
      Window& window = tables[i].list[output];
      if (window.count > 0) continue;
      window = {output > 0 ? tables[i].list[output - 1].first : 0, 1};
      empty.push_back({i, output});
    }
    const Index first_unit = geometry.is_flat ? unit : 0,
                tap_unit = geometry.is_flat ? unit * tables[i].dilation : unit;
    unit *= geometry.is_flat ? axis.source_size : tables[i].radix;
    problem.axes[i] = {axis, std::move(tables[i]), first_unit, tap_unit};
  }

  std::unique_ptr<Step> step;
  if (unit <= UINT32_MAX && !suits_reductions(problem.axes.back())) {
    step = suits_separable(problem) ? prepare_max_separable(problem) : prepare_max_blocks(problem);
  } else if (unit <= UINT32_MAX && has_long_overlap(problem)) {
    step = prepare_max_separable(problem);
  }
  if (!step) step = prepare_max_reductions(problem);
  if (empty.empty()) return step;
  return std::make_unique<WithEmptyWindows>(std::move(step), geometry, std::move(empty));
}

}  // namespace cupool
