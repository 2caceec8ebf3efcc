// Maxima of small windows, in blocks. An item of work is a range of rows, of columns and of channels, at one output of
// any further axes.
//
// Lanes hold channels or, where there is only one channel, neighbouring columns. Small planes and irregular windows are
// transposed, so that lanes hold planes. A block is read and written in place where a kernel can do that, and otherwise
// passes through the thread's buffer. Larger windows take two passes. The horizontal one is first, which keeps the row-
// major order of ties.
#include "maxpool/max_lanes.h"
#include "maxpool/slabs.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A block's inputs. The first fits the second-level cache, and the other bounds the buffer that very large windows
// need.
constexpr Index kBlockElements = 16384, kLargestBlock = 1 << 19;
// Transposed planes are read again at once, so they should fit the first-level cache.
constexpr Index kTransposedElements = 4096;
// Up to here, starting a block for each plane costs more than transposing it.
constexpr Index kLargestSmallPlane = 400;
// What a pass spends on a vector of outputs beside its taps, counted in taps.
constexpr double kTapsForEachOutput = 4;
// What each tap of a vector at a row's end spends on hiding the padding.
constexpr double kCyclesForEachMask = 1.5;
// The costs are those of 32-byte vectors. Fewer ports take 64 bytes, and more of their loads cross cache lines.
constexpr double kWideSlowdown = 1.5;
// Planes are converted one by one before they are transposed.
constexpr double kCyclesForEachConvertedRun = 12;
// Bytes. The processor fetches the neighbours of a shorter piece of a pixel too, which another block then reads again.
constexpr Index kShortestFetchedPiece = 256;
// A source in place is prefetched this far ahead, to cover memory's latency. In wider pixels than that, each tap
// is a stream of its own, and together they must fit the first-level cache.
constexpr Index kAhead = 2048, kAheadInWidePixels = 256;

Index largest_step(Stored type) { return kLargestLaneStep / (compared_type(type) == kAsFloat ? 1 : 2); }

// What the lanes hold, and the size of a block.
struct BlockShape {
  explicit BlockShape(const MaxProblem& problem)
      : batch(problem.geometry.batch),
        channels(problem.geometry.channels),
        regularity(problem.axes.back(), channels.target_size == 1 ? largest_step(problem.geometry.type) : 0) {
    const Index lanes = problem.kernels.compared[compared_type(problem.geometry.type)].lanes;
    const size_t rank = problem.axes.size();
    if (channels.target_size == 1 && !batch.empty() && batch.back().target_size >= lanes) {
      const Index outputs = problem.axes.back().target_size;
      const bool is_small = rank > 1 && product(problem.geometry.spatial, &AuxAxis::source_size) <= kLargestSmallPlane;
      // Elements of 8 bytes are transposed one by one, which only windows that overlap much repay.
      const bool repays = lanes == problem.kernels.compared[kAsFloat].lanes ||
                          outputs * problem.axes.back().radix > 2 * problem.axes.back().source_size;
      has_planes_in_lanes = (regularity.step == 0 && repays) || outputs < lanes ||
                            (is_small && (outputs < 2 * lanes || regularity.taps > 3));
    }
    if (has_planes_in_lanes) channels = pop_or_unit(batch);
    // Reversed channels are read and written in memory order, and turned round in registers.
    is_mirrored = !has_planes_in_lanes && channels.target_size >= lanes &&
                  (channels.source_stride < 0) != (channels.target_stride < 0);
    forwards = channels;
    if (is_mirrored && channels.source_stride < 0) forwards.source_stride *= -1;
    if (is_mirrored && channels.target_stride < 0) forwards.target_stride *= -1, forwards.aux_stride *= -1;
    if (rank == 1) batch_rows = pop_or_unit(batch);
    for (size_t i = 0; i + 2 < rank; i++) layers *= problem.axes[i].radix;

    Extent along_rows = rank > 1 ? Extent(problem.axes[rank - 2]) : Extent(unpooled(batch_rows));
    Extent along_columns(problem.axes.back()), along_channels(unpooled(channels));
    const auto elements = [&] {
      return layers * along_rows.inputs() * along_columns.inputs() * along_channels.outputs;
    };
    const auto shrink = [&](Extent& extent, Index fewest, Index unit, Index budget) {
      while (elements() > budget && extent.outputs >= 2 * std::max(fewest, unit)) {
        extent.outputs = round_up(divide_up(extent.outputs, 2), unit);
      }
    };
    const Index column_unit = channels.target_size == 1 ? lanes : 1;
    if (has_planes_in_lanes) shrink(along_channels, 1, lanes, kTransposedElements);
    shrink(along_rows, along_rows.fewest_worthwhile() / 2, 1, kBlockElements);
    shrink(along_columns, along_columns.fewest_worthwhile() / 2, column_unit, 4 * kBlockElements);
    shrink(along_channels, 4 * lanes, lanes, 4 * kBlockElements);
    shrink(along_channels, 1, lanes, kLargestBlock);
    shrink(along_columns, 1, column_unit, kLargestBlock);
    shrink(along_rows, 1, 1, kLargestBlock);
    fits = elements() <= kLargestBlock;
    rows = along_rows.outputs;
    columns = along_columns.outputs;
    chunk = along_channels.outputs;

    const double row_taps = rank > 1 ? problem.axes[rank - 2].radix : 1, column_taps = problem.axes.back().radix;
    const double at_once = layers * row_taps * column_taps;
    const double in_turn = layers * (along_rows.inputs() / rows * (column_taps + kTapsForEachOutput) + row_taps);
    has_two_passes = in_turn < at_once;
    input_rows = along_rows.inputs();
    input_columns = along_columns.inputs();
  }

  // Lanes that stay empty, or are filled one by one, gain nothing from being many.
  bool gains_by_width(const MaxProblem& problem) const {
    const ComparedKernels& kernels = problem.kernels.compared[compared_type(problem.geometry.type)];
    if (has_planes_in_lanes ? kernels.bytes > Index(sizeof(float)) : channels.target_size == 1 && !regularity.step)
      return false;
    const Index count = channels.target_size > 1 ? channels.target_size : problem.axes.back().target_size;
    return count >= kernels.lanes &&
           kWideSlowdown * divide_up(count, kernels.lanes) < divide_up(count, kernels.lanes / 2);
  }

  double cycles(const MaxProblem& problem) const {
    const IndexedGeometry& geometry = problem.geometry;
    const ComparedKernels& kernels = problem.kernels.compared[compared_type(geometry.type)];
    const size_t rank = problem.axes.size();
    const PooledAxis& along_columns = problem.axes.back();
    const bool has_columns_in_lanes = channels.target_size == 1;
    const double comparing = geometry.index_bytes ? 1.3 : compared_type(geometry.type) == kAsInt64 ? 1.8 : 0.7;
    const double loading = !has_columns_in_lanes  ? (chunk > kernels.lanes ? 0 : 0.5)
                           : regularity.step == 0 ? 0.7 * kernels.lanes
                                                  : 0.5 * regularity.step;
    const double vectors =
        has_columns_in_lanes ? divide_up(columns, kernels.lanes) : columns * divide_up(chunk, kernels.lanes);
    const double row_taps = layers * (rank > 1 ? problem.axes[rank - 2].radix : 1);
    const auto is_cut = [&](Index output) { return along_columns.list[output].count < regularity.taps; };
    const double masked =
        has_columns_in_lanes && regularity.step ? is_cut(0) + is_cut(along_columns.target_size - 1) : 0;
    const double masking = std::min(masked * kernels.lanes / along_columns.target_size, 1.0) * kCyclesForEachMask;
    const double line =
        (has_columns_in_lanes ? regularity.taps : along_columns.radix) * (comparing + loading + masking);
    const bool is_narrow = !has_columns_in_lanes && chunk < kernels.lanes;
    const double storing = (geometry.index_bytes ? 5 : 3) + (has_columns_in_lanes ? 0 : chunk > kernels.lanes ? 1 : 4);
    double each_block = !has_two_passes ? rows * vectors * (row_taps * (line + 0.5) + storing)
                                        : layers * input_rows * vectors * (line + 2 * storing) +
                                              rows * divide_up(columns * chunk, kernels.lanes) *
                                                  (row_taps * comparing * (geometry.index_bytes ? 2.2 : 1.3) + storing);

    const bool converts = Staging(problem.kernels, geometry.type).converts();
    // Vectors transpose only runs that fill them. Whole rows make one run.
    const bool has_whole_rows =
        along_columns.end_of(along_columns.list[std::min(columns, along_columns.target_size) - 1]) -
            along_columns.list[0].first ==
        along_columns.source_size;
    const auto staging = [&](Index AuxAxis::* stride, double run) {
      // Without indices, mirrored pixels of a few vectors are slower than a separable pass after a copy.
      const AuxAxis& seen = geometry.index_bytes ? forwards : channels;
      const bool is_dense = (has_columns_in_lanes ? along_columns.*stride : seen.*stride) == geometry.bytes;
      const double moving = is_dense ? 0
                            : has_planes_in_lanes && kernels.bytes == sizeof(float) && run >= kernels.lanes
                                ? 4.0 / kernels.lanes
                            : has_planes_in_lanes ? 1
                                                  : kCyclesForEachScatteredByte * geometry.bytes;
      return moving +
             (converts ? 1.5 / kernels.lanes + (has_planes_in_lanes ? kCyclesForEachConvertedRun / run : 0) : 0);
    };
    each_block +=
        chunk *
        (layers * input_rows * input_columns *
             staging(&AuxAxis::source_stride, input_columns * (has_whole_rows ? input_rows : 1)) +
         rows * columns *
             (staging(&AuxAxis::target_stride, rows * columns) + (is_narrow && geometry.index_bytes ? 0.5 : 0)));
    // Columns that lie outside the rows in memory waste most of each cache line, and so do a few of many channels.
    const bool is_transposed =
        rank > 1 && std::abs(along_columns.source_stride) > std::abs(problem.axes[rank - 2].source_stride);
    const bool is_split = !has_planes_in_lanes && chunk < channels.target_size;
    if (chunk * geometry.bytes < (is_split ? kShortestFetchedPiece : is_transposed ? 64 : 0))
      each_block += layers * input_rows * input_columns * 8;
    if (layers * input_rows * input_columns * chunk * kernels.bytes > kLargestCachedBlock)
      each_block *= kUncachedSlowdown;
    if (&problem.narrower != &problem.kernels) each_block *= kWideSlowdown;
    const double outputs = product(geometry.batch, &AuxAxis::target_size) * geometry.channels.target_size *
                           product(geometry.spatial, &AuxAxis::target_size);
    return outputs / (rows * columns * chunk) * (each_block + 100 + layers * (converts || has_two_passes ? 60 : 5));
  }

  std::vector<AuxAxis> batch;
  AuxAxis channels;
  AuxAxis forwards;    // the channels as a block sees them, which differ where they are mirrored
  AuxAxis batch_rows;  // stands in for the rows where only one axis is pooled
  Regularity regularity;
  bool has_planes_in_lanes = false, is_mirrored, has_two_passes, fits;
  Index layers = 1, rows, columns, chunk;
  double input_rows, input_columns;
};

// The bytes of a source that has no gaps and no negative strides, or else 0.
Index dense_source_bytes(const IndexedGeometry& geometry) {
  std::vector<AuxAxis> axes = geometry.batch;
  axes.insert(axes.end(), geometry.spatial.begin(), geometry.spatial.end());
  axes.push_back(geometry.channels);
  Index bytes = geometry.bytes;
  for (auto axis = axes.rbegin(); axis != axes.rend(); bytes *= axis++->source_size) {
    if (axis->source_size > 1 && axis->source_stride != bytes) return 0;
  }
  return bytes;
}

class MaxBlocks final : public Step {
 public:
  MaxBlocks(const MaxProblem& problem, const BlockShape& shape, double cycles)
      : Step(indices_written(problem.geometry)),
        shape_(shape),
        kernels_(problem.kernels.compared[compared_type(problem.geometry.type)]),
        values_staging_(problem.kernels, problem.geometry.type),
        numbers_staging_(problem.kernels, kernels_.bytes, problem.geometry.index_bytes),
        index_bytes_(problem.geometry.index_bytes),
        source_bytes_(dense_source_bytes(problem.geometry)),
        has_columns_in_lanes_(shape.channels.target_size == 1),
        cycles_(cycles),
        outer_(problem.axes) {
    columns_ = std::move(outer_.back());
    outer_.pop_back();
    rows_ = outer_.empty() ? unpooled(shape.batch_rows) : std::move(outer_.back());
    if (!outer_.empty()) outer_.pop_back();
    const Index lanes = kernels_.lanes;
    row_slabs_ = cut_into_slabs(rows_, shape.rows, 1);
    column_slabs_ = cut_into_slabs(columns_, shape.columns, has_columns_in_lanes_ ? lanes : 1);
    chunks_ = cut_into_slabs(unpooled(shape.channels), shape.chunk, lanes);
    if (has_columns_in_lanes_) prepare_lanes();

    sizes_ = sizes_of(shape.batch);
    for (const PooledAxis& axis : outer_) sizes_.push_back(axis.target_size);
    // Neighbouring items are neighbours in memory.
    sizes_.push_back(shape.has_planes_in_lanes ? chunks_.size() : 1);
    sizes_.insert(sizes_.end(), {Index(row_slabs_.size()), Index(column_slabs_.size())});
    sizes_.push_back(shape.has_planes_in_lanes ? 1 : chunks_.size());
    lay_out_buffer();
  }

  const char* method() const override {
    static const char* const kNames[][2] = {{"channels", "channels, rows"},
                                            {"planes", "planes, rows"},
                                            {"any columns", "any columns, rows"},
                                            {"every column", "every column, rows"},
                                            {"every other column", "every other column, rows"},
                                            {"every third column", "every third column, rows"},
                                            {"every fourth column", "every fourth column, rows"}};
    return kNames[has_columns_in_lanes_ ? 2 + shape_.regularity.step : shape_.has_planes_in_lanes]
                 [shape_.has_two_passes];
  }

  Index table_size() const override {
    Index bytes = rows_.list.bytes() + columns_.list.bytes() + lanes_.size();
    for (const PooledAxis& axis : outer_) bytes += axis.list.bytes();
    return bytes + bytes_of(row_slabs_) + bytes_of(column_slabs_) + bytes_of(chunks_);
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    parallel_for(product(sizes_), cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance())
        run_block(block_at(counter, buffer), source, target, indices, buffer);
    });
  }

 private:
  struct Block {
    Offsets offsets;  // of the first input and the first output
    const Slab &rows, &columns;
    Index channels;
    Layer* layers;
    Index layer_count;
  };

  void prepare_lanes() {
    const Regularity& regularity = shape_.regularity;
    lanes_ = ColumnLanes(columns_, regularity, kernels_.lanes);
    const Index reach = (regularity.taps - 1) * columns_.dilation;
    for (Slab& slab : column_slabs_) {
      if (regularity.step == 0) {
        for (Index i = 0; i < slab.outputs; i++) {
          slab.touched_end = std::max(slab.touched_end, columns_.list[slab.first_output + i].first + reach + 1);
        }
      } else {
        slab.touched_begin = regularity.start + slab.first_output * regularity.step;
        slab.touched_end = slab.touched_begin + std::max(slab.outputs, kernels_.lanes) * regularity.step + reach;
      }
    }
  }

  void lay_out_buffer() {
    const Index bytes = kernels_.bytes, channels = largest(chunks_, &Slab::outputs);
    const Index in_rows = largest(row_slabs_, &Slab::inputs), line = largest(column_slabs_, &Slab::outputs) * channels;
    const Index layer = in_rows * largest(column_slabs_, &Slab::inputs) * channels;
    const Index outputs = largest(row_slabs_, &Slab::outputs) * line;
    Index margin = 0;
    for (const Slab& slab : column_slabs_) {
      margin =
          std::max({margin, slab.first_input - slab.touched_begin, slab.touched_end - slab.first_input - slab.inputs});
    }
    margin = round_up(margin * bytes, 64);
    const Index between = shape_.has_two_passes ? shape_.layers * in_rows * line * bytes : 0;
    layers_ = layout_.reserve(shape_.layers * sizeof(Layer));
    staged_ = layout_.reserve(shape_.layers * layer * bytes + 2 * margin) + margin;
    spare_ =
        layout_.reserve(std::max(values_staging_.converts() ? layer * bytes : 0, outputs * Index(sizeof(int64_t))));
    values_ = layout_.reserve(outputs * bytes);
    numbers_ = layout_.reserve(index_bytes_ ? outputs * bytes : 0);
    values_between_ = layout_.reserve(between);
    numbers_between_ = layout_.reserve(index_bytes_ ? between : 0);
  }

  Block block_at(const Counter& counter, char* buffer) const {
    const Index *outputs = counter.digits() + shape_.batch.size(), *slabs = outputs + outer_.size();
    const Slab& chunk = chunks_[slabs[0] + slabs[3]];
    Block block = {counter.along(shape_.batch),
                   row_slabs_[slabs[1]],
                   column_slabs_[slabs[2]],
                   chunk.outputs,
                   reinterpret_cast<Layer*>(buffer + layers_),
                   1};
    block.offsets.move(shape_.channels, chunk.first_input, chunk.first_output);
    if (shape_.is_mirrored) {
      const Index last = chunk.outputs - 1;
      const bool is_source_reversed = shape_.channels.source_stride < 0;
      block.offsets.move(shape_.channels, is_source_reversed ? last : 0, is_source_reversed ? 0 : last);
    }
    block.offsets.move(rows_, block.rows.first_input, block.rows.first_output);
    block.offsets.move(columns_, block.columns.first_input, block.columns.first_output);

    block.layers[0] = {};
    for (size_t i = 0; i < outer_.size(); i++) {
      const PooledAxis& axis = outer_[i];
      const Window window = axis.list[outputs[i]];
      block.offsets.move(axis, window.first, outputs[i]);
      for (Index old = block.layer_count; old-- > 0;) {
        const Layer layer = block.layers[old];
        for (Index k = 0; k < window.count; k++) {
          block.layers[old * window.count + k] = {layer.offset + k * axis.dilation * axis.source_stride,
                                                  layer.number + window.first * axis.first_unit + k * axis.tap_unit};
        }
      }
      block.layer_count *= window.count;
    }
    return block;
  }

  // A kernel may touch more than the block's inputs, if that is still within their rows or a dense source.
  bool can_read_in_place(const Block& block) const {
    const Index bytes = kernels_.bytes;
    if (values_staging_.converts() ||
        (has_columns_in_lanes_ ? columns_.source_stride : shape_.forwards.source_stride) != bytes)
      return false;
    const Slab& columns = block.columns;
    const Index last_pixel = has_columns_in_lanes_ ? 1 : std::max(block.channels, kernels_.lanes);
    if (last_pixel == block.channels && columns.touched_begin >= 0 && columns.touched_end <= columns_.source_size)
      return true;
    const Index row_start = block.offsets.source - columns.first_input * columns_.source_stride;
    const Index last_row = block.layers[block.layer_count - 1].offset + (block.rows.inputs - 1) * rows_.source_stride;
    return source_bytes_ > 0 && row_start + columns.touched_begin * columns_.source_stride >= 0 &&
           row_start + last_row + (columns.touched_end - 1) * columns_.source_stride + last_pixel * bytes <=
               source_bytes_;
  }

  // Whether the last pass can write its vectors straight to a box whose elements have this size.
  bool can_write_in_place(const Box& box, Index bytes) const {
    if (!has_columns_in_lanes_ && !shape_.has_two_passes)
      return box.channels >= kernels_.lanes && box.spacing.channel == bytes;
    return box.columns * box.channels >= kernels_.lanes && is_dense(box.spacing, box.columns, box.channels, bytes);
  }

  Box box_of(const Block& block, Index Slab::* size, Index AuxAxis::* stride) const {
    return {block.rows.*size,
            block.columns.*size,
            block.channels,
            rows_.*stride,
            {columns_.*stride, shape_.forwards.*stride}};
  }

  void run_block(const Block& block, const char* source, char* target, char* indices, char* buffer) const {
    const Index bytes = kernels_.bytes, pixel = block.channels * bytes, line = block.columns.outputs * pixel;
    Maxima job = {source + block.offsets.source,     block.layers,   block.layer_count, max_axis(rows_, block.rows),
                  max_axis(columns_, block.columns), block.channels, buffer + values_};
    if (can_read_in_place(block)) {
      job.ahead = pixel > kAhead ? kAheadInWidePixels : kAhead;
    } else {
      stage(block, job, buffer);
    }
    job.rows.value_stride = job.rows.number_stride = line;
    job.columns.value_stride = job.columns.number_stride = pixel;
    job.numbers = indices ? buffer + numbers_ : nullptr;
    job.number_bytes = bytes;
    job.is_mirrored = shape_.is_mirrored;
    if (shape_.has_two_passes) pool_columns(block, job, buffer);

    const Box values = box_of(block, &Slab::outputs, &AuxAxis::target_stride);
    const Box numbers = box_of(block, &Slab::outputs, &AuxAxis::aux_stride);
    const bool are_values_in_place = !values_staging_.converts() && can_write_in_place(values, bytes);
    const bool are_numbers_in_place =
        (index_bytes_ == 1 || index_bytes_ >= bytes) && can_write_in_place(numbers, index_bytes_);
    if (are_values_in_place) {
      job.values = target + block.offsets.target;
      job.rows.value_stride = values.row_stride;
      job.columns.value_stride = values.spacing.column;
    }
    if (are_numbers_in_place) {
      job.numbers = indices + block.offsets.aux;
      job.number_bytes = index_bytes_;
      job.rows.number_stride = numbers.row_stride;
      job.columns.number_stride = numbers.spacing.column;
    }
    shape_.has_two_passes ? kernels_.max_along_channels(job) : run_kernel(block, job);
    if (!are_values_in_place) values_staging_.store(job.values, target + block.offsets.target, values, buffer + spare_);
    if (indices && !are_numbers_in_place)
      numbers_staging_.store(job.numbers, indices + block.offsets.aux, numbers, buffer + spare_);
  }

  void run_kernel(const Block& block, const Maxima& job) const {
    has_columns_in_lanes_ ? kernels_.max_along_columns(job, lanes_.from(block.columns.first_output))
                          : kernels_.max_along_channels(job);
  }

  // Copies the block's inputs to the buffer, and points the job at them.
  void stage(const Block& block, Maxima& job, char* buffer) const {
    const Box box = box_of(block, &Slab::inputs, &AuxAxis::source_stride);
    job.columns.stride = box.channels * kernels_.bytes;
    job.rows.stride = box.columns * job.columns.stride;
    for (Index i = 0; i < block.layer_count; i++) {
      const Index offset = i * box.rows * job.rows.stride;
      values_staging_.load(job.source + block.layers[i].offset, box, buffer + staged_ + offset, buffer + spare_);
      block.layers[i].offset = offset;
    }
    job.source = buffer + staged_;
  }

  // Does the job along the columns of each input row, and leaves it what remains: whole lines, as if of channels.
  void pool_columns(const Block& block, Maxima& job, char* buffer) const {
    const Index line = job.rows.value_stride;
    for (Index i = 0; i < block.layer_count; i++) {
      const Layer only = {block.layers[i].offset, 0};
      block.layers[i].offset = i * block.rows.inputs * line;
      Maxima first = job;
      first.layers = &only;
      first.layer_count = 1;
      first.rows.windows = nullptr;
      first.rows.outputs = block.rows.inputs;
      first.values = buffer + values_between_ + block.layers[i].offset;
      if (job.numbers) first.numbers = buffer + numbers_between_ + block.layers[i].offset;
      run_kernel(block, first);
    }
    job.source = buffer + values_between_;
    job.carried = job.numbers ? numbers_between_ - values_between_ : 0;
    job.rows.stride = line;
    job.columns = {};
    job.channels *= block.columns.outputs;
    job.ahead = 0;
    job.is_mirrored = false;
  }

  const BlockShape shape_;
  const ComparedKernels& kernels_;
  const Staging values_staging_, numbers_staging_;
  const Index index_bytes_, source_bytes_;
  const bool has_columns_in_lanes_;
  const double cycles_;
  std::vector<PooledAxis> outer_;
  PooledAxis rows_, columns_;
  ColumnLanes lanes_;
  std::vector<Slab> row_slabs_, column_slabs_, chunks_;
  std::vector<Index> sizes_;  // of the batch, the outer outputs, and the slabs
  BufferLayout layout_;
  Index layers_, staged_, spare_, values_, numbers_, values_between_, numbers_between_;
};

}  // namespace

void try_blocks(const MaxProblem& problem, Candidate& best) {
  const BlockShape shape(problem);
  if (&problem.narrower != &problem.kernels && !shape.gains_by_width(problem))
    return try_blocks({problem.narrower, problem.narrower, problem.geometry, problem.axes}, best);
  const double cycles = shape.fits ? shape.cycles(problem) : INFINITY;
  if (cycles < best.cycles) best = {cycles, std::make_unique<MaxBlocks>(problem, shape, cycles)};
}

}  // namespace cupool
