// Functions of single elements. An item of work is a tile of the two innermost axes, which each of the three arrays
// gives or takes in place if it is dense there and of the computed type, and else through the thread's buffer.
#include <atomic>

#include "runtime/overflow.h"
#include "runtime/staging.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Three such tiles and a spare one fit the first-level cache.
constexpr Index kTileElements = 2048;
constexpr double kCyclesForEachElement = 1;

// `Line` takes the dense source, factors and target of a tile, and their length. It returns whether it has made a NaN.
template <class Line>
class MapElements final : public Step {
 public:
  MapElements(std::vector<AuxAxis> axes, Staging source, Staging target, Staging factors, bool has_factors,
              Line map_line)
      : Step(has_factors ? Aux::kRead : Aux::kNone),
        map_line_(map_line),
        source_staging_(source),
        target_staging_(target),
        factor_staging_(factors),
        outer_(std::move(axes)),
        inner_(pop_or_unit(outer_)),
        lines_(pop_or_unit(outer_)),
        tile_length_(even_piece(inner_.target_size, kTileElements)),
        tile_lines_(even_piece(lines_.target_size, kTileElements / tile_length_)),
        sizes_(sizes_of(outer_)) {
    sizes_.push_back(divide_up(lines_.target_size, tile_lines_));
    sizes_.push_back(divide_up(inner_.target_size, tile_length_));
    for (Index* place : {&sources_, &targets_, &factors_, &spare_})
      *place = layout_.reserve(tile_lines_ * tile_length_ * sizeof(double));
  }

  const char* method() const override { return "tiles"; }

  void run(const char* source, char* target, char* factors, char*) const override {
    const Index items = product(sizes_);
    std::atomic<bool> has_made_nan{false};
    const auto map_tiles = [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance())
        if (map_tile(counter, source, target, factors, buffer)) has_made_nan = true;
    };
    parallel_for(items, double(items) * tile_lines_ * tile_length_ * kCyclesForEachElement, map_tiles);
    if (has_made_nan) has_left_range = true;
  }

 private:
  bool map_tile(const Counter& counter, const char* source, char* target, const char* factors, char* buffer) const {
    const Index line = counter.digits()[outer_.size()] * tile_lines_,
                start = counter.digits()[outer_.size() + 1] * tile_length_;
    const Index lines = std::min(tile_lines_, lines_.target_size - line),
                length = std::min(tile_length_, inner_.target_size - start);
    Offsets at = counter.along(outer_);
    at.move(lines_, line);
    at.move(inner_, start);

    const auto box_of = [&](Index AuxAxis::* stride) {
      return Box{1, lines, length, 0, {lines_.*stride, inner_.*stride}};
    };
    const auto is_in_place = [&](const Staging& staging, const Box& box) {
      return !staging.converts() && is_dense(box.spacing, lines, length, staging.buffer_bytes());
    };
    const auto load = [&](const Staging& staging, const char* array, const Box& box, Index place) -> const char* {
      if (is_in_place(staging, box)) return array;
      staging.load(array, box, buffer + place, buffer + spare_);
      return buffer + place;
    };
    source = load(source_staging_, source + at.source, box_of(&AuxAxis::source_stride), sources_);
    if (factors) factors = load(factor_staging_, factors + at.aux, box_of(&AuxAxis::aux_stride), factors_);
    const Box results = box_of(&AuxAxis::target_stride);
    const bool is_staged = !is_in_place(target_staging_, results);
    const bool has_made_nan =
        map_line_(source, factors, is_staged ? buffer + targets_ : target + at.target, lines * length);
    if (is_staged) target_staging_.store(buffer + targets_, target + at.target, results, buffer + spare_);
    return has_made_nan;
  }

  const Line map_line_;
  const Staging source_staging_, target_staging_, factor_staging_;
  std::vector<AuxAxis> outer_;
  const AuxAxis inner_, lines_;
  const Index tile_length_, tile_lines_;
  std::vector<Index> sizes_;
  BufferLayout layout_;
  Index sources_, targets_, factors_, spare_;
};

}  // namespace

std::unique_ptr<Step> prepare_map_elements(const IndexedKernels& kernels, const Elementwise& job) {
  const Mapping mapping = job.mapping;
  const MapLine map_line = compared_type(job.source_type) == kAsFloat ? kernels.map_floats : kernels.map_doubles;
  const auto line = [=](auto... arguments) { return map_line(mapping, arguments...); };
  return std::make_unique<MapElements<decltype(line)>>(job.axes, Staging(kernels, job.source_type),
                                                       Staging(kernels, job.target_type),
                                                       Staging(kernels, job.factor_type), job.has_factors, line);
}

std::unique_ptr<Step> prepare_convert_elements(const IndexedKernels& kernels, std::vector<AuxAxis> axes,
                                               const Converting& job) {
  const auto line = [job, convert_line = kernels.convert_line](auto... arguments) {
    convert_line(job, arguments...);
    return false;
  };
  return std::make_unique<MapElements<decltype(line)>>(std::move(axes), Staging(kernels, job.source_bytes),
                                                       Staging(kernels, job.target_bytes),
                                                       Staging(kernels, job.aux_bytes), job.aux_bytes > 0, line);
}

}  // namespace cupool
