// Chooses how to find maxima, and fills the outputs of empty windows.
#include <cstring>

#include "maxpool/max_methods.h"

namespace cupool {
namespace {

constexpr Index kCacheLineBytes = 64;

// The bits of -inf or of the lowest integer.
uint64_t lowest_bits(Stored type) {
  constexpr uint64_t kBits[kStoredCount] = {0xFC00, 0xFF80,          0xFF800000, 0,          0x80, 0,
                                            0x8000, 0xFFF0ull << 48, 0,          0x80000000, 0,    1ull << 63};
  return kBits[int(type)];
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

// Where a stride and a dilation share a factor, only every so many inputs have a tap. This leaves out the others,
// unless they share their cache lines.
void skip_unused_inputs(AuxAxis& axis, Windows& table, Index& first_unit) {
  Index step = std::abs(axis.source_stride) < kCacheLineBytes ? 1 : table.dilation;
  for (size_t i = 0; i < table.list.size() && step > 1; i++) step = std::gcd(step, table.list[i].first);
  if (step == 1) return;
  for (Window& window : table.list) window.first /= step;
  table.dilation /= step, first_unit *= step;
  axis.source_size = divide_up(axis.source_size, step), axis.source_stride *= step;
}

}  // namespace

std::unique_ptr<Step> prepare_window_max(const Kernels& kernels, const IndexedGeometry& geometry,
                                         std::vector<Windows> tables, const char* forced) {
  // Reversed channels are read in memory order where there is less to write than to read.
  const AuxAxis& channels = geometry.channels;
  if (channels.source_stride < 0 &&
      product(geometry.spatial, &AuxAxis::target_size) * (geometry.bytes + geometry.index_bytes) <=
          product(geometry.spatial, &AuxAxis::source_size) * geometry.bytes) {
    IndexedGeometry flipped = geometry;
    for (const auto stride : {&AuxAxis::source_stride, &AuxAxis::target_stride, &AuxAxis::aux_stride})
      flipped.channels.*stride *= -1;
    Offsets last;
    last.move(channels, channels.source_size - 1);
    return from_corner(prepare_window_max(kernels, flipped, std::move(tables), forced),
                       {last.source, last.target, last.aux});
  }

  MaxProblem problem = {*kernels.indexed, *narrower_of(kernels).indexed, geometry,
                        std::vector<PooledAxis>(tables.size())};
  std::vector<WithEmptyWindows::Slice> empty;
  Index unit = geometry.index_bytes ? 1 : 0;
  for (size_t i = tables.size(); i-- > 0;) {
    AuxAxis axis = geometry.spatial[i];
    for (Index output = 0; output < axis.target_size; output++) {
      Window& window = tables[i].list[output];
      if (window.count > 0) continue;
      window = {output > 0 ? tables[i].list[output - 1].first : 0, 1};
      empty.push_back({i, output});
    }
    const Index tap_unit = geometry.is_flat ? unit * tables[i].dilation : unit;
    Index first_unit = geometry.is_flat ? unit : 0;
    unit *= geometry.is_flat ? axis.source_size : tables[i].radix;
    skip_unused_inputs(axis, tables[i], first_unit);
    problem.axes[i] = {axis,    WindowList(std::move(tables[i].list)), tables[i].dilation, tables[i].radix, first_unit,
                       tap_unit};
  }

  const auto may_try = [&](const char* method) { return !forced || !std::strcmp(forced, method); };
  Candidate best;
  if (unit <= UINT32_MAX && may_try("separable")) try_separable(problem, best);
  if (unit <= UINT32_MAX && may_try("blocks")) try_blocks(problem, best);
  if (may_try("runs")) try_runs(problem, best);
  if (!best.step || !forced) try_reductions(problem, best);
  if (empty.empty()) return std::move(best.step);
  return std::make_unique<WithEmptyWindows>(std::move(best.step), geometry, std::move(empty));
}

}  // namespace cupool
