// Maxima one axis at a time. An item of work is a block of outputs, whose inputs are copied to the thread's buffer in
// the source's memory order. Each axis then has a pass from one dense array there to another.
//
// This serves long windows, since a pass can use prefixes and suffixes; narrow pixels and narrow integers, since lanes
// run along whole lines in the elements' own width; and any memory order, since ties along one axis are simple.
#include <numeric>

#include "maxpool/slabs.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A block's inputs should fit the second-level cache, with the other arrays. Beyond the second size, blocks shrink
// even though they then read much of their inputs twice.
constexpr Index kBlockBytes = 1 << 16, kLargestBlockBytes = 1 << 23;
// Shifted lines take a round for each factor of kTapsInRound in a window's length, which beats a scalar scan up to
// here.
constexpr Index kTapsInRound = 4, kLongestShiftedWindow = 256;
// A scan costs about as much as this many taps for each input and each output.
constexpr Index kTapsOfScan = 4;
// The same for the whole method with its copies, against max_blocks.cpp: in vectors, and where a pass is scalar.
constexpr Index kTapsOfVectorBlock = 8, kTapsOfScalarBlock = 16;
// With fewer taps than this in a row, starting its copies costs more than the wider lanes gain.
constexpr Index kShortestRow = 192;
constexpr double kCyclesForEachByte = 0.3;

// Windows of one length at one stride, which the ends of the axis may cut.
struct Sliding {
  explicit Sliding(const PooledAxis& axis) {
    const auto is_whole = [&](Window window) { return window.count == axis.radix; };
    const Index whole = std::find_if(axis.list.begin(), axis.list.end(), is_whole) - axis.list.begin();
    if (whole + 1 >= axis.target_size) return;
    const Index step = axis.list[whole + 1].first - axis.list[whole].first;
    start = axis.list[whole].first - whole * step;
    for (Index i = 0; i < axis.target_size; i++) {
      const Index before = axis.list[i].first - (start + i * step);
      const Index after = start + i * step + axis.span() - axis.end_of(axis.list[i]);
      if (before && (before < 0 || before % axis.dilation || axis.list[i].first >= axis.dilation)) return;
      if (after && (after < 0 || axis.end_of(axis.list[i]) - 1 + axis.dilation < axis.source_size)) return;
    }
    stride = std::max<Index>(step, 0);
  }

  Index start = 0, stride = 0;  // The stride is 0 if the windows are not like that.
};

// Whether each window is a suffix of a block of `radix` taps and a prefix of the next, wherever blocks start.
bool can_scan(const PooledAxis& axis) {
  return std::all_of(axis.list.begin(), axis.list.end(), [&](Window window) {
    return window.count >= axis.radix - 1 || window.first < axis.dilation ||
           axis.end_of(window) - 1 + axis.dilation >= axis.source_size;
  });
}

bool is_worth_scanning(const PooledAxis& axis, Index taps_of_scan) {
  return axis.radix * axis.target_size > taps_of_scan * (axis.source_size + axis.target_size) && can_scan(axis);
}

// The spatial axes, from the outermost in the source's memory to the innermost.
std::vector<size_t> memory_order(const std::vector<PooledAxis>& axes) {
  std::vector<size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto stride = [&](size_t i) { return axes[i].source_size > 1 ? std::abs(axes[i].source_stride) : PTRDIFF_MAX; };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return stride(a) > stride(b); });
  return order;
}

class MaxSeparable final : public Step {
 public:
  explicit MaxSeparable(MaxProblem& problem)
      : Step(indices_written(problem.geometry)),
        geometry_(problem.geometry),
        is_narrow_(is_narrow_integer(geometry_)),
        compared_(problem.kernels.compared[compared_type(geometry_.type)]),
        kernels_(is_narrow_ ? narrow_kernels(problem.kernels, geometry_.type) : compared_.separable),
        bytes_(is_narrow_ ? geometry_.bytes : compared_.bytes),
        vector_bytes_(compared_.lanes * compared_.bytes),
        values_staging_(is_narrow_ ? Staging(problem.kernels, bytes_) : Staging(problem.kernels, geometry_.type)),
        numbers_staging_(problem.kernels, compared_.bytes, geometry_.index_bytes) {
    const std::vector<size_t> order = memory_order(problem.axes);
    passes_.resize(order.size());
    for (size_t at = 0; at < order.size(); at++) {
      axes_.push_back(std::move(problem.axes[order[at]]));
      // Going from the last logical axis to the first settles ties in row-major order. Integers without indices have
      // no ties to settle, and leave the least to the innermost axis.
      passes_[is_narrow_ ? at : order.size() - 1 - order[at]] = at;
    }
    cut_blocks();
    choose_methods();
    lay_out_buffer();
    cycles_ = kCyclesForEachByte * bytes_ * axes_.size() * product(geometry_.batch, &AuxAxis::source_size) *
              product(geometry_.spatial, &AuxAxis::source_size) * geometry_.channels.source_size;
  }

  const char* method() const override {
    const bool scans = std::count(methods_.begin(), methods_.end(), Method::kScan) > 0;
    return scans ? "separable, scans" : methods_.back() == Method::kShifts ? "separable, shifts" : "separable";
  }

  Index table_size() const override {
    Index bytes = 0;
    for (size_t i = 0; i < axes_.size(); i++) bytes += bytes_of(axes_[i].list) + bytes_of(slabs_[i]);
    return bytes;
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    parallel_for(product(sizes_), cycles_, [&](Index begin, Index end) {
      Block block = {layout_.thread_buffer(), std::vector<Slab>(axes_.size()), std::vector<Index>(axes_.size())};
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance())
        run_block(counter, block, source, target, indices);
    });
  }

 private:
  enum class Method { kTaps, kShifts, kScan };

  struct Block {
    char* buffer;
    std::vector<Slab> slabs;
    std::vector<Index> shape;  // of the array in the buffer, which is some inputs and some outputs
    Index channels = 0;
  };

  void cut_blocks() {
    std::vector<Extent> extents(axes_.begin(), axes_.end());
    Extent channels(unpooled(geometry_.channels));
    const auto shrink = [&](Extent& extent, Index fewest, Index budget) {
      const auto bytes = [&] {
        double total = channels.outputs * bytes_;
        for (const Extent& each : extents) total *= std::max<double>(each.inputs(), each.outputs);
        return total;
      };
      while (bytes() > budget && extent.outputs >= 2 * std::max<Index>(fewest, 1))
        extent.outputs = divide_up(extent.outputs, 2);
    };
    for (Extent& extent : extents) shrink(extent, extent.fewest_worthwhile() / 2, kBlockBytes);
    shrink(channels, 4 * vector_bytes_ / bytes_, kBlockBytes);
    shrink(channels, 1, kLargestBlockBytes);
    for (Extent& extent : extents)
      shrink(extent, extent.fewest_worthwhile() / kReachForEachOverlap, kLargestBlockBytes);

    chunk_ = channels.outputs;
    sizes_ = sizes_of(geometry_.batch);
    for (size_t i = 0; i < axes_.size(); i++) {
      slabs_.push_back(cut_into_slabs(axes_[i], extents[i].outputs, 1));
      sizes_.push_back(slabs_[i].size());
    }
    sizes_.push_back(divide_up(geometry_.channels.target_size, chunk_));
  }

  void choose_methods() {
    for (const PooledAxis& axis : axes_) {
      const bool is_scalar = &axis == &axes_.back() && chunk_ * bytes_ < vector_bytes_;
      // Taps along a line of narrow pixels are scalar too.
      const bool scans = is_worth_scanning(axis, is_scalar ? kTapsOfScan / 2 : kTapsOfScan);
      methods_.push_back(scans ? Method::kScan : Method::kTaps);
    }
    const PooledAxis& axis = axes_.back();
    const Sliding sliding(axis);
    const bool are_pixels_wide = chunk_ * bytes_ >= 2 * vector_bytes_;
    if (geometry_.index_bytes || !sliding.stride || axis.radix > kLongestShiftedWindow || are_pixels_wide) return;
    // The padding of a dilated window can be far longer than the axis.
    if (axis.span() > 2 * axis.source_size) return;
    methods_.back() = Method::kShifts;
    stride_ = sliding.stride;
    for (Slab& slab : slabs_.back()) {
      slab.touched_begin = sliding.start + slab.first_output * stride_;
      slab.touched_end = slab.touched_begin + (slab.outputs - 1) * stride_ + axis.span();
    }
  }

  void lay_out_buffer() {
    Index elements = chunk_, line = 0;
    for (const std::vector<Slab>& slabs : slabs_) {
      line = 0;
      for (const Slab& slab : slabs) line = std::max({line, slab.touched_end - slab.touched_begin, slab.outputs});
      elements *= line;
    }
    // Three arrays of values, and after them three of numbers.
    const Index size = BufferLayout::padded(elements * bytes_);
    for (Index& at : arrays_at_) at = layout_.reserve(size);
    numbers_apart_ = geometry_.index_bytes ? layout_.reserve(3 * BufferLayout::padded(size)) : 0;
    spare_at_ = layout_.reserve(line * chunk_ * sizeof(int64_t));
    padding_.resize(methods_.back() == Method::kShifts ? axes_.back().span() * chunk_ * bytes_ : 0);
    const Stored compared[] = {Stored::kFloat32, Stored::kFloat64, Stored::kInt64};
    const uint64_t lowest = lowest_bits(geometry_.type);
    for (size_t at = 0; at < padding_.size(); at += bytes_) {
      write_index(&padding_[at], is_narrow_ ? lowest : lowest_bits(compared[compared_type(geometry_.type)]), bytes_);
    }
  }

  // Calls `visit(offsets, number)` for each line of the block's array along its innermost axis.
  template <class Visit>
  void for_each_line(const Block& block, size_t axis, Offsets at, Index number, const Visit& visit) const {
    if (axis + 1 == axes_.size()) return visit(at, number);
    for (Index i = 0; i < block.shape[axis]; i++, at.move(axes_[axis], 1)) {
      for_each_line(block, axis + 1, at, number * block.shape[axis] + i, visit);
    }
  }

  void run_block(const Counter& counter, Block& block, const char* source, char* target, char* indices) const {
    const Index* digits = counter.digits() + geometry_.batch.size();
    const AuxAxis &columns = axes_.back(), &channels = geometry_.channels;
    Offsets corner = counter.along(geometry_.batch);
    corner.move(channels, digits[axes_.size()] * chunk_);
    block.channels = std::min(chunk_, channels.target_size - digits[axes_.size()] * chunk_);
    for (size_t i = 0; i < axes_.size(); i++) {
      const Slab& slab = block.slabs[i] = slabs_[i][digits[i]];
      block.shape[i] = slab.touched_end - slab.touched_begin;
      corner.move(axes_[i], slab.first_input, slab.first_output);
    }

    char *values = block.buffer + arrays_at_[0], *results = block.buffer + arrays_at_[1];
    char* spare = block.buffer + spare_at_;
    const Slab& slab = block.slabs.back();
    const Index pixel = block.channels * bytes_, before = (slab.first_input - slab.touched_begin) * pixel;
    const Index line = block.shape.back() * pixel, after = line - before - slab.inputs * pixel;
    const auto box = [&](Index length, Index AuxAxis::* stride) {
      return Box{1, length, block.channels, 0, {columns.*stride, channels.*stride}};
    };
    const auto is_line_dense = [&](const Box& box) {
      return is_dense(box.spacing, box.columns, box.channels, bytes_) && box.columns * pixel >= vector_bytes_;
    };
    const Box inputs = box(slab.inputs, &AuxAxis::source_stride), outputs = box(slab.outputs, &AuxAxis::target_stride);
    // Where they can, the first pass reads the source itself, and the last one writes the target.
    const bool reads_in_place = is_narrow_ && axes_.size() > 1 && methods_[0] == Method::kTaps && is_line_dense(inputs);
    const bool writes_in_place =
        is_narrow_ && methods_.back() == Method::kShifts && (stride_ > 1 || is_line_dense(outputs));
    const auto stage = [&](Index number, const auto& load) {
      char* staged = values + number * line;
      std::copy_n(padding_.data(), before, staged);
      load(staged + before);
      std::copy_n(padding_.data(), after, staged + line - after);
    };
    if (reads_in_place) {
      const PooledAxis& axis = axes_[0];
      const Index spacing = axis.dilation * axis.source_stride;
      for (Index i = 0; i < block.slabs[0].outputs; i++) {
        const Window window = axis.list[block.slabs[0].first_output + i];
        const char* top = source + (window.first - block.slabs[0].first_input) * axis.source_stride;
        for_each_line(block, 1, corner, i, [&](Offsets at, Index number) {
          stage(number, [&](char* staged) {
            kernels_.max_of_taps(top + at.source, spacing, window.count, (window.count - 1) * spacing, staged,
                                 slab.inputs * pixel);
          });
        });
      }
      block.shape[0] = block.slabs[0].outputs;
    } else {
      for_each_line(block, 0, corner, 0, [&](Offsets at, Index number) {
        stage(number, [&](char* staged) { values_staging_.load(source + at.source, inputs, staged, spare); });
      });
    }
    for (size_t i = reads_in_place; i + writes_in_place < passes_.size(); i++) {
      run_pass(block, passes_[i], values, results);
      block.shape[passes_[i]] = block.slabs[passes_[i]].outputs;
      std::swap(values, results);
    }
    if (writes_in_place) {
      return for_each_line(block, 0, corner, 0, [&](Offsets at, Index number) {
        char *found = values + number * line, *row = target + at.target;
        // A round in place runs over the end of its line, so the first one moves the line to the other array.
        max_by_shifts(found, results, stride_ > 1 ? results : row, line, pixel);
        if (stride_ > 1)
          copy_piece(results, {stride_ * pixel, bytes_}, row, outputs.spacing, slab.outputs, block.channels, bytes_);
      });
    }
    for_each_line(block, 0, corner, 0, [&](Offsets at, Index number) {
      const char* found = values + number * slab.outputs * pixel;
      values_staging_.store(found, target + at.target, outputs, spare);
      if (indices)
        numbers_staging_.store(found + numbers_apart_, indices + at.aux, box(slab.outputs, &AuxAxis::aux_stride),
                               spare);
    });
  }

  // Gives each element the maximum of the innermost axis's window that starts there. In each round, it becomes the
  // maximum of a few that are each that of `covered` taps.
  void max_by_shifts(const char* source, char* between, char* target, Index bytes, Index pixel) const {
    const Index radix = axes_.back().radix, spacing = axes_.back().dilation * pixel;
    for (Index covered = 1, next = 0; next < radix; covered = next, source = between) {
      next = std::min(covered * kTapsInRound, radix);
      kernels_.max_of_taps(source, covered * spacing, divide_up(next, covered), (next - covered) * spacing,
                           next == radix ? target : between, bytes - (next - 1) * spacing);
    }
  }

  // The array is seen as (lines, inputs, inner). A pass may overwrite its source.
  void run_pass(const Block& block, size_t number, char* source, char* target) const {
    Index lines = 1, inner = block.channels;
    for (size_t i = 0; i < axes_.size(); i++) (i < number ? lines : inner) *= i == number ? 1 : block.shape[i];
    const Index inputs = block.shape[number], pixel = inner * bytes_, radix = axes_[number].radix;
    MaxAxis axis = max_axis(axes_[number], block.slabs[number]);
    axis.stride = axis.value_stride = axis.number_stride = pixel;
    const Index spacing = axis.dilation * pixel;
    const bool has_carried_numbers = numbers_apart_ && number != passes_[0];

    if (methods_[number] == Method::kScan) {
      kernels_.running_max({source, block.buffer + arrays_at_[2], target, numbers_apart_, has_carried_numbers, lines,
                            inputs, inner, radix, axis});
    } else if (methods_[number] == Method::kShifts) {
      max_by_shifts(source, source, source, lines * inputs * pixel, pixel);
      for (Index i = 0; i < lines; i++) {
        copy_piece(source + i * inputs * pixel, {stride_ * pixel, bytes_}, target + i * axis.outputs * pixel,
                   dense_spacing(inner, bytes_), axis.outputs, inner, bytes_);
      }
    } else if (is_narrow_) {
      for (Index i = 0; i < lines; i++, source += inputs * pixel) {
        for (const Window* window = axis.windows; window < axis.windows + axis.outputs; window++, target += pixel) {
          kernels_.max_of_taps(source + (window->first - axis.origin) * pixel, spacing, window->count,
                               (window->count - 1) * spacing, target, pixel);
        }
      }
    } else {
      const Layer only = {};
      Maxima job = {source, &only, 1, {}, axis, inner, target, numbers_apart_ ? target + numbers_apart_ : nullptr,
                    bytes_};
      job.rows.outputs = lines;
      job.rows.stride = inputs * pixel;
      job.rows.value_stride = job.rows.number_stride = axis.outputs * pixel;
      job.carried = has_carried_numbers ? numbers_apart_ : 0;
      compared_.max_along_channels(job);
    }
  }

  const IndexedGeometry geometry_;
  const bool is_narrow_;  // The elements are compared in their own type.
  const ComparedKernels& compared_;
  const SeparableKernels& kernels_;
  const Index bytes_, vector_bytes_;
  const Staging values_staging_, numbers_staging_;
  std::vector<PooledAxis> axes_;  // in memory order, like the next two
  std::vector<std::vector<Slab>> slabs_;
  std::vector<Method> methods_;
  std::vector<size_t> passes_;  // the axes in the order of their passes
  std::vector<Index> sizes_;    // of the batch, the slabs and the chunks of channels
  Index chunk_, stride_ = 0;
  std::vector<char> padding_;  // the lowest value, for as long as a window
  double cycles_;
  BufferLayout layout_;
  Index arrays_at_[3], numbers_apart_, spare_at_;
};

}  // namespace

bool has_long_overlap(const MaxProblem& problem) {
  const IndexedGeometry& geometry = problem.geometry;
  const Index lanes = problem.kernels.compared[compared_type(geometry.type)].lanes;
  const bool is_scalar = geometry.channels.target_size < lanes && geometry.index_bytes;
  // max_blocks.cpp shares no work between windows along the axes outside its rows.
  double outer_overlap = 1;
  for (size_t i = 0; i + 2 < problem.axes.size(); i++) {
    const PooledAxis& axis = problem.axes[i];
    outer_overlap *= double(axis.radix) * axis.target_size / axis.source_size;
  }
  if (!is_scalar && outer_overlap > kTapsOfScan) return true;
  return std::any_of(problem.axes.begin(), problem.axes.end(), [&](const PooledAxis& axis) {
    return is_worth_scanning(axis, is_scalar ? kTapsOfScalarBlock : kTapsOfVectorBlock);
  });
}

bool suits_separable(const MaxProblem& problem) {
  if (has_long_overlap(problem)) return true;
  const IndexedGeometry& geometry = problem.geometry;
  const std::vector<size_t> order = memory_order(problem.axes);
  const PooledAxis& innermost = problem.axes[order.back()];
  const Index lanes = problem.kernels.compared[compared_type(geometry.type)].lanes;
  const Index channels = geometry.channels.target_size;
  double window_bytes = geometry.bytes;
  for (const PooledAxis& axis : problem.axes) window_bytes *= std::min(axis.span(), axis.source_size);
  if (window_bytes > kBlockBytes || innermost.source_size * channels < lanes) return false;
  if (order.back() + 1 != order.size()) return channels < lanes;
  const Index overlap = divide_up(innermost.radix * innermost.target_size, innermost.source_size);
  if (geometry.index_bytes || innermost.source_size * channels * overlap < kShortestRow) return false;
  const bool has_few_channels = channels > 1 && 2 * channels <= lanes;
  const bool is_sliding = Sliding(innermost).stride > 0 && innermost.radix <= kLongestShiftedWindow;
  return is_narrow_integer(geometry) ? is_sliding || channels > lanes : is_sliding && has_few_channels && overlap > 2;
}

std::unique_ptr<Step> prepare_max_separable(MaxProblem& problem) { return std::make_unique<MaxSeparable>(problem); }

}  // namespace cupool
