// Maxima of long windows that hardly overlap, such as a global max. An item of work is some channels of one window,
// which it reads line by line in pieces that stay in the first-level cache. Where there are few windows, each is cut
// into parts for the threads, and their maxima are joined at the end.
#include <cmath>
#include <cstring>

#include "maxpool/max_methods.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Fits the first-level cache, for a second look or after a conversion.
constexpr Index kPieceElements = 4096;
// With channels in lanes, each piece's maxima update the running maxima one by one. A piece has at least this many
// taps, so that the updates cost little beside it.
constexpr Index kFewestTapsInPiece = 32;
// Bounds a thread's buffer.
constexpr Index kMostChannels = 512;
// Enough items for the threads of a large machine, each of them still worth the start.
constexpr Index kEnoughItems = 64, kFewestElementsInPart = 32768;
// Integers without indices are first folded in their own width into about this many bytes, so that few of them are
// converted.
constexpr Index kFoldedBytes = 128;
// A piece that is read only once, and in place, is this many times as long, or longer still for narrow types.
constexpr Index kPiecesInPlace = 16;
// Windows that lie side by side each fetch a part of every row, and prefetch some of their neighbours'.
constexpr double kPartialRowSlowdown = 1.6;
// Neighbouring pixels of few channels are taken as one, of as many vectors as max_along_channels holds at once.
constexpr Index kVectorsInGroup = 4, kWideVectorsInGroup = 2;  // for elements of 4 and of 8 bytes
constexpr double kCyclesForEachItem = 100, kCyclesForEachPiece = 80, kCyclesForEachUpdate = 8;

class MaxReductions final : public Step {
 public:
  explicit MaxReductions(const MaxProblem& problem)
      : Step(indices_written(problem.geometry)),
        geometry_(problem.geometry),
        kernels_(problem.kernels.compared[compared_type(geometry_.type)]),
        staging_(problem.kernels, geometry_.type),
        axes_(problem.axes),
        fold_(geometry_.index_bytes || problem.kernels.screens[int(geometry_.type)]
                  ? nullptr
                  : problem.narrower.max_of_taps[int(geometry_.type)]),
        reduce_run_(kernel_of_runs(problem)),
        screen_(
            problem.kernels.screens[int(geometry_.type)]
                ? problem.kernels.screens[int(kernels_.bytes == sizeof(float) ? Stored::kFloat32 : Stored::kFloat64)]
                : nullptr),
        chunk_(even_piece(geometry_.channels.target_size, kMostChannels)),
        folds_(can_fold()),
        group_(chunk_ == 1 ? 1 : std::max<Index>(elements_in_group() / chunk_, 1)),
        piece_(std::min(round_up(std::max(kPieceElements / chunk_, kFewestTapsInPiece), group_) *
                            (is_read_once() ? kPiecesInPlace * std::max<Index>(sizeof(float) / geometry_.bytes, 1) : 1),
                        axes_.back().radix)),
        sizes_(sizes_of(geometry_.batch)) {
    Index elements = chunk_;
    for (const PooledAxis& axis : axes_) {
      sizes_.push_back(axis.target_size);
      elements *= axis.radix;
    }
    sizes_.push_back(divide_up(geometry_.channels.target_size, chunk_));
    items_ = product(sizes_);
    parts_ = std::max<Index>(
        std::min(kEnoughItems / items_, elements / std::max(kFewestElementsInPart, piece_ * chunk_)), 1);
    const double each_piece = reduce_run_ ? kCyclesForEachPiece + cycles_of_run(problem, piece_) : cycles_of_piece();
    cycles_ = items_ * (kCyclesForEachItem + double(elements) / chunk_ / piece_ * each_piece);
    if (axes_.size() > 1 && axes_.back().target_size > 1) cycles_ *= kPartialRowSlowdown;

    const Index staged = (is_read_once() ? 2 * kFoldedBytes : piece_) * chunk_ * kernels_.bytes;
    staged_ = layout_.reserve(staged);
    spare_ = layout_.reserve(staged);
    folded_ = layout_.reserve((kFoldedBytes + chunk_) * geometry_.bytes);
    values_ = layout_.reserve(group_ * chunk_ * kernels_.bytes);
    numbers_ = layout_.reserve(group_ * chunk_ * kernels_.bytes);
    maxima_ = layout_.reserve(chunk_ * sizeof(Maximum));

    const float lowest_float = -INFINITY;
    const double lowest_double = -INFINITY;
    const int32_t lowest_int32 = INT32_MIN;
    const int64_t lowest_int64 = INT64_MIN;
    const void* lowest[kComparedCount] = {&lowest_float, &lowest_double, &lowest_int32, &lowest_int64};
    std::memcpy(lowest_.value, lowest[compared_type(geometry_.type)], kernels_.bytes);
  }

  double cycles() const { return cycles_; }
  const char* method() const override { return parts_ > 1 ? "reductions in parts" : "reductions"; }

  Index table_size() const override {
    Index bytes = 0;
    for (const PooledAxis& axis : axes_) bytes += axis.list.bytes();
    return bytes;
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    std::vector<Maximum> of_parts(parts_ > 1 ? items_ * parts_ * chunk_ : 0);
    parallel_for(items_ * parts_, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Counter counter(sizes_, begin / parts_);
      for (Index at = begin, part = begin % parts_; at < end; at++) {
        const Item item = item_at(counter);
        Maximum* maxima = parts_ > 1 ? &of_parts[at * chunk_] : reinterpret_cast<Maximum*>(buffer + maxima_);
        reduce(source, item, part, maxima, buffer);
        if (parts_ == 1) store(maxima, item, target, indices, buffer);
        if (++part < parts_) continue;
        part = 0;
        counter.advance();
      }
    });
    if (parts_ == 1) return;

    Counter counter(sizes_, 0);
    for (Index at = 0; at < items_; at++, counter.advance()) {
      const Item item = item_at(counter);
      Maximum* maxima = &of_parts[at * parts_ * chunk_];
      for (Index part = 1; part < parts_; part++) {
        for (Index i = 0; i < item.channels; i++) {
          const Maximum& candidate = maxima[part * chunk_ + i];
          kernels_.update_each(candidate.value, nullptr, 1, 1, candidate.number, 0, maxima + i);
        }
      }
      store(maxima, item, target, indices, layout_.thread_buffer());
    }
  }

 private:
  struct Item {
    Offsets offsets;  // the source's is the window's first tap
    const Index* outputs;
    Index channels, first_number, lines;
  };

  Spacing spacing() const {
    return {axes_.back().dilation * axes_.back().source_stride, geometry_.channels.source_stride};
  }
  bool has_dense_pieces() const {
    return chunk_ == geometry_.channels.source_size && is_dense(spacing(), 2, chunk_, geometry_.bytes);
  }
  bool can_fold() const {
    const Index last_chunk = (geometry_.channels.source_size - 1) % chunk_ + 1;
    return fold_ && (has_dense_pieces() ||
                     (spacing().channel == geometry_.bytes && last_chunk * geometry_.bytes >= kShortestExactLine));
  }

  Index elements_in_group() const {
    return (kernels_.bytes == sizeof(float) ? kVectorsInGroup : kWideVectorsInGroup) * kernels_.lanes;
  }
  bool is_read_once() const {
    return folds_ || reduce_run_ ||
           (chunk_ > 1 && chunk_ <= elements_in_group() && !staging_.converts() && has_dense_pieces());
  }

  double cycles_of_piece() const {
    const double elements = piece_ * chunk_, lanes = kernels_.lanes;
    const double compared =
        folds_ ? std::min<double>(elements, std::max(kFoldedBytes / geometry_.bytes, chunk_)) : elements;
    const bool is_scattered = !has_dense_pieces() && (spacing().channel != geometry_.bytes || chunk_ < lanes);
    const double each = (geometry_.index_bytes ? 1.5 : 1) / lanes + (staging_.converts() ? 2.5 / lanes : 0) +
                        (is_scattered ? kCyclesForEachScatteredByte * geometry_.bytes : 0);
    const double updates = piece_ < 2 * group_ ? chunk_ + piece_ : chunk_ > 1 ? group_ * chunk_ : lanes;
    return kCyclesForEachPiece * (1 + folds_ + staging_.converts()) + compared * each + updates * kCyclesForEachUpdate +
           (folds_ ? elements * geometry_.bytes / (lanes * kernels_.bytes) : 0);
  }

  Item item_at(const Counter& counter) const {
    Item item = {counter.along(geometry_.batch), counter.digits() + geometry_.batch.size(), 0, 0, 1};
    for (size_t i = 0; i < axes_.size(); i++) {
      const PooledAxis& axis = axes_[i];
      const Window window = axis.list[item.outputs[i]];
      item.offsets.source += window.first * axis.source_stride;
      item.offsets.target += item.outputs[i] * axis.target_stride;
      item.offsets.aux += item.outputs[i] * axis.aux_stride;
      item.first_number += window.first * axis.first_unit;
      if (i + 1 < axes_.size()) item.lines *= window.count;
    }
    const Index channel = item.outputs[axes_.size()] * chunk_;
    item.offsets.move(geometry_.channels, channel);
    item.channels = std::min(chunk_, geometry_.channels.target_size - channel);
    return item;
  }

  Layer line_of(const Item& item, Index line) const {
    Layer layer = {item.offsets.source, item.first_number};
    for (size_t i = axes_.size() - 1; i-- > 0;) {
      const Index count = axes_[i].list[item.outputs[i]].count, tap = i > 0 ? line % count : line;
      layer.offset += tap * axes_[i].dilation * axes_[i].source_stride;
      layer.number += tap * axes_[i].tap_unit;
      if (i > 0) line /= count;
    }
    return layer;
  }

  void reduce(const char* source, const Item& item, Index part, Maximum* maxima, char* buffer) const {
    const PooledAxis& columns = axes_.back();
    const Index count = columns.list[item.outputs[axes_.size() - 1]].count;
    const Index pieces_in_line = count > piece_ ? divide_up(count, piece_) : 1;
    Index left = item.lines * pieces_in_line, line = 0, tap = 0;
    if (parts_ > 1) {
      const Index first = left * part / parts_;
      left = left * (part + 1) / parts_ - first;
      line = first / pieces_in_line;
      tap = first % pieces_in_line * piece_;
    }
    // A window of nothing but the lowest value keeps this number.
    Maximum start = lowest_;
    start.number = item.first_number;
    std::fill_n(maxima, item.channels, start);

    const Spacing spacing = this->spacing();
    for (; left > 0; line++, tap = 0) {
      const Layer layer = line_of(item, line);
      for (; left > 0 && tap < count; left--, tap += piece_) {
        reduce_piece(source + layer.offset + tap * spacing.column,
                     {1, std::min(piece_, count - tap), item.channels, 0, spacing},
                     layer.number + tap * columns.tap_unit, maxima, buffer);
      }
    }
  }

  void reduce_piece(const char* source, Box box, Index number, Maximum* maxima, char* buffer) const {
    const Index bytes = kernels_.bytes, tap_unit = axes_.back().tap_unit;
    const Index pixel = box.channels * geometry_.bytes, kept = has_dense_pieces() ? divide_up(kFoldedBytes, pixel) : 1;
    if (reduce_run_ && box.columns * pixel >= kShortestExactLine) {
      const Window whole = {0, box.columns};
      reduce_run_({source, buffer + folded_, box.channels, geometry_.bytes, &whole, {}, {}, box.columns});
      staging_.load(buffer + folded_, {1, 1, box.channels, 0, box.spacing}, buffer + staged_, buffer + spare_);
      return kernels_.update_each(buffer + staged_, nullptr, box.channels, 1, 0, 0, maxima);
    }
    if (folds_ && box.columns >= 2 * kept) {
      TapMaxima job = {};
      job.source = source, job.target = buffer + folded_, job.bytes = kept * pixel;
      job.taps = box.columns, job.covered = kept, job.spacing = box.spacing.column;
      fold_(job);
      source = buffer + folded_;
      box.columns = kept;
      box.spacing = dense_spacing(box.channels, geometry_.bytes);
    }
    // The pixels that fill no group are a piece of their own, which may need staging where the groups do not.
    const bool has_groups = box.channels > 1 && box.columns >= 2 * group_;
    const bool has_dense_groups = has_groups && is_dense(box.spacing, box.columns, box.channels, bytes);
    if (const Index rest = box.columns % group_; has_dense_groups && rest && !staging_.converts()) {
      box.columns -= rest;
      reduce_piece(source, box, number, maxima, buffer);
      return reduce_piece(source + box.columns * box.spacing.column, {1, rest, box.channels, 0, box.spacing},
                          number + box.columns * tap_unit, maxima, buffer);
    }
    const bool has_dense_lanes =
        box.channels == 1 ? box.spacing.column == bytes
                          : has_dense_groups || (box.spacing.channel == bytes && box.channels >= kernels_.lanes);
    const bool is_staged = staging_.converts() || !has_dense_lanes;
    if (is_staged) {
      staging_.load(source, box, buffer + staged_, buffer + spare_);
      source = buffer + staged_;
      box.spacing = dense_spacing(box.channels, bytes);
    }
    if (box.channels == 1)
      return kernels_.reduce_line(source, box.columns, number, tap_unit, geometry_.index_bytes, maxima);

    const bool is_one_run = is_dense(box.spacing, box.columns, box.channels, bytes);
    const auto reduce_groups = [&](Index first, Index count, Index group) {
      const Layer only = {};
      const Window whole = {0, count};
      Maxima job = {source + first * box.spacing.column, &only, 1, {}, {}, group * box.channels, buffer + values_};
      job.columns.windows = &whole;
      job.columns.stride = group * box.spacing.column;
      job.columns.tap_unit = 1;
      job.numbers = geometry_.index_bytes ? buffer + numbers_ : nullptr;
      job.number_bytes = bytes;
      job.ahead = is_staged ? 0 : box.columns * box.spacing.column;
      job.is_one_run = is_one_run;
      kernels_.max_along_channels(job);
      // Without indices, the pixels of a group need numbers only to settle which zero or which NaN wins.
      if (!job.numbers && group > 1 && screen_ && !screen_(job.values, nullptr, job.channels * bytes)) {
        job.numbers = buffer + numbers_;
        kernels_.max_along_channels(job);
      }
      kernels_.update_each(job.values, job.numbers, box.channels, group, number + first * tap_unit, tap_unit, maxima);
    };
    const Index groups = is_one_run && has_groups ? box.columns / group_ : 0, rest = box.columns - groups * group_;
    if (groups) reduce_groups(0, groups, group_);
    if (rest) reduce_groups(box.columns - rest, rest, 1);
  }

  void store(const Maximum* maxima, const Item& item, char* target, char* indices, char* buffer) const {
    const AuxAxis& channels = geometry_.channels;
    for (Index i = 0; i < item.channels; i++) {
      std::memcpy(buffer + values_ + i * kernels_.bytes, maxima[i].value, sizeof(Maximum::value));
      if (indices)
        write_index(indices + item.offsets.aux + i * channels.aux_stride, maxima[i].number, geometry_.index_bytes);
    }
    staging_.store(buffer + values_, target + item.offsets.target,
                   {1, 1, item.channels, 0, {0, channels.target_stride}}, buffer + spare_);
  }

  const IndexedGeometry geometry_;
  const ComparedKernels& kernels_;
  const Staging staging_;
  const std::vector<PooledAxis> axes_;
  const MaxOfTaps fold_;        // or null. Its few vectors wait for each other less if they are narrower
  const MaxOfRuns reduce_run_;  // or null
  const Screen screen_;         // of the compared type, or null for integers
  const Index chunk_;           // channels of an item
  const bool folds_;
  const Index group_, piece_;  // taps
  std::vector<Index> sizes_;   // of the batch, the outputs and the chunks
  Index items_, parts_;
  double cycles_;
  Maximum lowest_ = {};
  BufferLayout layout_;
  Index staged_, spare_, folded_, values_, numbers_, maxima_;
};

}  // namespace

void try_reductions(const MaxProblem& problem, Candidate& best) {
  auto step = std::make_unique<MaxReductions>(problem);
  if (step->cycles() < best.cycles) best = {step->cycles(), std::move(step)};
}

}  // namespace cupool
