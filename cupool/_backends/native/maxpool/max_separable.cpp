// Maxima one axis at a time. An item of work is a block of outputs, on which max_passes.cpp runs a schedule.
//
// Without indices, elements are compared in their own width and the axes go in the cheapest order. That would change
// which NaN or which zero wins, so a block of floats that has a NaN or a -0 takes a second schedule, which is ordered
// like that for indices: from the last logical axis to the first.
#include <cmath>
#include <optional>

#include "maxpool/max_passes.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A block's arrays repay its start, and leave most of the second-level cache free. Beyond the second size, blocks
// shrink even though they then read much of their inputs twice.
constexpr Index kBlockBytes = 1 << 16, kLargestBlockBytes = 1 << 23;
// Beyond this even short pieces are cut, since a very long window would take memory for each of its channels. A block's
// arrays are some three times its size in all, or nine with indices, which therefore have the limit above.
constexpr Index kLargestBlockOfPieces = 4 * kLargestBlockBytes;
// Inputs that are read in place need only fit the second-level cache, which is at least this many times as large.
constexpr Index kInputsInPlace = 4;
// Shorter pieces of a line are slow to fetch from memory. The second is for a block that crowds the second-level cache.
constexpr Index kShortestPiece = 4096, kShortestPieceOfLarge = 1024;
constexpr Index kMostUnusedBytes = 64;
constexpr double kCyclesForEachBlock = 400;
// Floats are read once to screen them, and again from beyond the second-level cache if their block outgrows that.
constexpr double kCyclesForEachRereadByte = 0.1;

// Only windows that overlap are worth a buffer that grows with them.
bool is_worth_large_block(double read, double written) { return written >= read / kLargestBlockBytes * kBlockBytes; }

class MaxSeparable final : public Step {
 public:
  explicit MaxSeparable(const MaxProblem& problem)
      : Step(indices_written(problem.geometry)),
        batch_(problem.geometry.batch),
        usual_(problem, problem.geometry.index_bytes ? Ties::kNumbered : Ties::kIgnored) {
    // An axis of the batch may lie among the pooled ones, if it could not be joined with the channels.
    std::vector<PooledAxis> inner = problem.axes;
    const auto is_outside_batch = [&](const AuxAxis& axis) {
      return axis.source_size > 1 && std::abs(axis.source_stride) > std::abs(batch_.back().source_stride);
    };
    if (!batch_.empty() && inner.size() + 3 <= kMostBlockAxes &&
        std::any_of(inner.begin(), inner.end(), is_outside_batch))
      inner.push_back(unpooled(pop_or_unit(batch_)));
    const std::vector<size_t> order =
        memory_order({inner.begin(), inner.end()}, &AuxAxis::source_size, &AuxAxis::source_stride);
    tables_.push_back(unpooled(pop_or_unit(batch_)));
    for (const size_t i : order) tables_.push_back(inner[i]);
    tables_.push_back(unpooled(problem.geometry.channels));
    for (const PooledAxis& table : tables_) axes_.emplace_back(table);

    std::vector<size_t> passes;
    for (size_t i = problem.axes.size(); i-- > 0;) {
      const size_t at = 1 + std::find(order.begin(), order.end(), i) - order.begin();
      const Sliding& sliding = axes_[at].sliding;
      const bool is_copy = sliding.taps == 1 && sliding.stride == 1 && axes_[at].size == tables_[at].target_size;
      if (!is_copy) passes.push_back(at);
    }
    cut_blocks(passes);
    PerAxis inputs = {}, outputs = {};
    for (size_t i = 0; i < axes_.size(); i++) {
      inputs[i] = largest(slabs_[i], &Slab::inputs);
      outputs[i] = largest(slabs_[i], &Slab::outputs);
    }
    usual_.follow({axes_, passes, usual_.comparison, inputs, outputs});
    if (usual_.comparison.screen) {
      careful_.emplace(problem, Ties::kOrdered);
      careful_->follow({axes_, passes, careful_->comparison, inputs, outputs});
    }
    estimate(problem, inputs, outputs);
  }

  double cycles() const { return cycles_; }

  const char* method() const override {
    const std::vector<Pass>& passes = usual_.schedule.passes;
    const auto has = [&](auto test) { return std::any_of(passes.begin(), passes.end(), test); };
    return has([](Pass pass) { return pass.scans; })                       ? "separable, scans"
           : has([](Pass pass) { return pass.method == Method::kFolds; })  ? "separable, folds"
           : has([](Pass pass) { return pass.method == Method::kShifts; }) ? "separable, shifts"
                                                                           : "separable";
  }

  Index table_size() const override {
    Index bytes = 0;
    for (size_t i = 0; i < tables_.size(); i++) bytes += tables_[i].list.bytes() + bytes_of(slabs_[i]);
    return bytes;
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    parallel_for(product(sizes_), cycles_, [&](Index begin, Index end) {
      Block block = {};
      for (size_t i = 0; i < tables_.size(); i++) {
        block.source.strides[i] = tables_[i].source_stride;
        block.target.strides[i] = tables_[i].target_stride;
        block.indices.strides[i] = tables_[i].aux_stride;
      }
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance()) {
        Offsets corner = counter.along(batch_);
        for (size_t i = 0; i < tables_.size(); i++) {
          block.slabs[i] = &slabs_[i][counter.digits()[batch_.size() + i]];
          corner.move(tables_[i], block.slabs[i]->first_input, block.slabs[i]->first_output);
        }
        block.source.data = const_cast<char*>(source) + corner.source;
        block.target.data = target + corner.target;
        block.indices.data = indices ? indices + corner.aux : nullptr;
        if (!usual_.run(tables_, axes_, block)) careful_->run(tables_, axes_, block);
      }
    });
  }

 private:
  void cut_blocks(const std::vector<size_t>& passes) {
    const Comparison& comparison = usual_.comparison;
    std::vector<Extent> extents(tables_.begin(), tables_.end());
    PerAxis inputs = {}, outputs = {};
    for (size_t i = 0; i < extents.size(); i++) inputs[i] = extents[i].in_size, outputs[i] = extents[i].outputs;
    const Schedule whole(axes_, passes, comparison, inputs, outputs);
    const bool reads_in_place = !passes.empty() && whole.passes[0].method != Method::kShifts &&
                                comparison.ties == Ties::kIgnored && !comparison.has_keys();
    const size_t in_place = reads_in_place ? whole.passes[0].axis : extents.size();

    const auto bytes_from = [&](size_t first, size_t read_in_place) {
      double total = comparison.bytes * (comparison.ties == Ties::kNumbered ? 2 : 1);
      for (size_t i = first; i < extents.size(); i++)
        total *= std::max<double>(extents[i].inputs() / (i == read_in_place ? kInputsInPlace : 1), extents[i].outputs);
      return total;
    };
    const auto shortest_piece = [&] {
      return bytes_from(0, extents.size()) > kLargestCachedBlock / 2 ? kShortestPieceOfLarge : kShortestPiece;
    };
    const auto shrink = [&](size_t i, Index fewest, Index budget, size_t read_in_place, bool keeps_pieces) {
      while (bytes_from(0, read_in_place) > budget && extents[i].outputs >= 2 * std::max<Index>(fewest, 1) &&
             (!keeps_pieces || bytes_from(i, extents.size()) >= 2 * shortest_piece())) {
        extents[i].outputs = divide_up(extents[i].outputs, 2);
      }
    };
    for (size_t i = 0; i < extents.size(); i++) {
      // Taps in place cost the same however the blocks overlap.
      shrink(i,
             i == in_place && !(comparison.screen && whole.screens_source()) ? 1 : extents[i].fewest_worthwhile() / 2,
             kBlockBytes, in_place, true);
    }
    const auto shrink_all = [&](bool keeps_pieces) {
      for (size_t i = 0; i < extents.size(); i++) {
        const Index fewest = extents[i].fewest_worthwhile() / kReachForEachOverlap;
        shrink(i, fewest, kLargestBlockBytes, extents.size(), keeps_pieces);
      }
    };
    shrink_all(true);
    const Index most = comparison.ties == Ties::kNumbered ? kLargestBlockBytes : kLargestBlockOfPieces;
    double read = 1, written = 1;
    for (const Extent& extent : extents) read *= extent.inputs(), written *= extent.outputs;
    if (bytes_from(0, extents.size()) > most && is_worth_large_block(read, written)) shrink_all(false);

    sizes_ = sizes_of(batch_);
    for (size_t i = 0; i < extents.size(); i++) {
      slabs_.push_back(cut_into_slabs(tables_[i], even_piece(tables_[i].target_size, extents[i].outputs), 1));
      sizes_.push_back(slabs_[i].size());
      // A few inputs that no window has cost less to read than to skip, since whole lines join into longer ones.
      Slab& slab = slabs_[i][0];
      const Index unused = tables_[i].source_size - slab.inputs;
      if (sizes_.back() == 1 && slab.first_input == 0 && unused <= slab.inputs &&
          unused * std::abs(tables_[i].source_stride) <= kMostUnusedBytes)
        slab.inputs += unused;
    }
  }

  void estimate(const MaxProblem& problem, const PerAxis& inputs, const PerAxis& outputs) {
    const Comparison& comparison = usual_.comparison;
    double read = 1, written = 1, blocks = product(batch_, &AuxAxis::target_size);
    for (size_t i = 0; i < axes_.size(); i++) {
      read *= inputs[i], written *= outputs[i];
      blocks *= double(tables_[i].target_size) / outputs[i];
    }
    const double lanes = comparison.vector_bytes / comparison.bytes;
    const AuxAxis &columns = tables_.end()[-2], &channels = tables_.back();
    const auto moving = [&](Index AuxAxis::* stride) {
      const Spacing spacing = {columns.*stride, channels.*stride};
      const bool is_line = is_dense(spacing, columns.source_size, channels.source_size, problem.geometry.bytes);
      return is_line || spacing.channel == problem.geometry.bytes
                 ? 0
                 : kCyclesForEachScatteredByte * problem.geometry.bytes;
    };
    const double each_vector = comparison.ties == Ties::kNumbered ? 4 : 0;
    double each_block =
        usual_.schedule.cycles + read * (each_vector / lanes + moving(&AuxAxis::source_stride)) +
        written * (moving(&AuxAxis::target_stride) + (comparison.ties == Ties::kNumbered ? 5 / lanes : 0));
    if (usual_.schedule.largest_array > kLargestCachedBlock) {
      each_block *= kUncachedSlowdown;
      if (comparison.screen && usual_.schedule.screens_source())
        each_block += read * comparison.bytes * kCyclesForEachRereadByte;
    }
    cycles_ = blocks * (kCyclesForEachBlock + each_block);
    if (usual_.schedule.largest_array > 2 * kLargestBlockBytes && !is_worth_large_block(read, written))
      cycles_ = INFINITY;
  }

  std::vector<AuxAxis> batch_;  // without the planes of a block
  std::vector<PooledAxis> tables_;
  std::vector<BlockAxis> axes_;
  std::vector<std::vector<Slab>> slabs_;
  std::vector<Index> sizes_;  // of the batch and the slabs
  MaxPasses usual_;
  std::optional<MaxPasses> careful_;
  double cycles_;
};

}  // namespace

void try_separable(const MaxProblem& problem, Candidate& best) {
  if (problem.axes.size() + 2 > kMostBlockAxes) return;
  auto step = std::make_unique<MaxSeparable>(problem);
  if (step->cycles() < best.cycles) best = {step->cycles(), std::move(step)};
}

}  // namespace cupool
