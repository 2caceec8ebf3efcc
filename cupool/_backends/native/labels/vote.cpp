// The vote: each output is the label whose taps weigh most.
//
// The target is made line by line, and a line in segments. The taps along the other axes name the source's *rows* that
// a line reads. Most windows of a label map hold a single label, so a segment's rows are first compared as a whole,
// and only the windows that turn out to be mixed are counted: small ones by a kernel, and others in a hash table.
#include "labels/labels.h"
#include "labels/tally.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// The most columns of the source, and the most outputs, of a segment. Its buffers then stay in the first cache.
constexpr Index kSegment = 1024;
// A segment ends where the next window skips more columns than this, since they would be compared for nothing.
constexpr Index kLongestGap = 64;
// The lines run along the innermost axis that has this many elements, over which their setup is spread.
constexpr Index kShortestLine = 16;
// The most rows that are listed for a line. More are found again for each window.
constexpr Index kMostRows = 4096;
// A winner from the kernel's float weights stands if it is the same with this much more or less tolerance for a tie.
constexpr double kFloatError = 4e-7;
// About what a tap costs, which decides how many threads are worth waking.
constexpr double kCyclesForEachTap = 2;

struct VotingAxis : Axis {
  std::vector<Run> runs;  // none where each output reads its own input
  std::vector<double> weights = {1};
  Index step = 0, longest = 1;

  VotingAxis(const Axis& axis, const Taps* taps) : Axis(axis) {
    if (!taps) return;
    weights.assign(taps->weights, taps->weights + taps->weight_count);
    step = taps->step;
    runs.resize(target_size);
    for (Index i = 0; i < target_size; i++) {
      runs[i] = {int32_t(taps->first[i]), int32_t(taps->count[i]), taps->offset[i]};
      longest = std::max<Index>(longest, runs[i].count);
    }
  }

  Index first(Index output) const { return runs.empty() ? output : runs[output].first; }
  Index count(Index output) const { return runs.empty() ? 1 : runs[output].count; }
  const double* weights_of(Index output) const { return weights.data() + (runs.empty() ? 0 : runs[output].offset); }
};

struct Row {
  const char* labels;
  double weight;
};

// The outputs from `begin` to `end` read only the `span` columns from `first` on.
struct Segment {
  Index begin, end, first, span;
};

// Labels are read as unsigned. Flipping the sign bit of signed ones keeps their order.
template <class Label>
class Vote final : public Step {
 public:
  Vote(const LabelKernels& kernels, std::vector<VotingAxis> outer, VotingAxis line, bool is_signed, double tie)
      : kernels_(kernels),
        outer_(std::move(outer)),
        line_(std::move(line)),
        sign_(Label(is_signed) << (8 * sizeof(Label) - 1)),
        tie_(tie) {
    for (Index i = 0; i < line_.target_size && !line_.runs.empty(); i++) extend_segments(i);
    for (const VotingAxis& axis : outer_) {
      sizes_.push_back(axis.target_size);
      most_rows_ *= axis.longest;
    }
    sizes_.push_back(line_.runs.empty() ? divide_up(line_.target_size, kSegment) : segments_.size());
  }

  const char* method() const override { return "vote"; }

  Index table_size() const override {
    Index size = bytes_of(segments_) + bytes_of(line_.runs) + bytes_of(line_.weights);
    for (const VotingAxis& axis : outer_) size += bytes_of(axis.runs) + bytes_of(axis.weights);
    return size;
  }

  void run(const char* source, char* target, char*, char*) const override {
    const Index items = product(sizes_);
    const double taps = double(items / sizes_.back()) * line_.target_size * line_.longest * most_rows_;
    parallel_for(items, taps * kCyclesForEachTap, [&](Index begin, Index end) {
      Tally tally(tie_);
      Votes votes = {};
      std::vector<Row> rows;
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance()) {
        const Index* at = counter.digits();
        char* line = target;
        for (size_t axis = 0; axis < outer_.size(); axis++) line += at[axis] * outer_[axis].target_stride;
        const Segment segment = segment_at(at[outer_.size()]);
        if (most_rows_ > kMostRows || segment.span > kSegment) {
          vote_in_turns(source, at, segment, line, tally);
        } else {
          rows.clear();
          each_row(at, 0, {source + segment.first * line_.source_stride, kWholeWeight},
                   [&](Row row) { rows.push_back(row); });
          Index mixed[kSegment];
          const Index count = copy_pure_windows(rows, segment, line, mixed);
          for (Index done = 0; done < count; done += kVotesAtOnce) {
            vote_in_mixed_windows(rows, segment, mixed + done, std::min(count - done, kVotesAtOnce), line, votes,
                                  tally);
          }
        }
      }
    });
  }

 private:
  void extend_segments(Index output) {
    const Index first = line_.first(output), stop = first + line_.count(output);
    if (Segment* last = segments_.empty() ? nullptr : &segments_.back()) {
      const Index span = std::max(last->span, stop - last->first);
      if (first >= last->first && first <= last->first + last->span + kLongestGap &&
          std::max(span, output + 1 - last->begin) <= kSegment) {
        *last = {last->begin, output + 1, last->first, span};
        return;
      }
    }
    segments_.push_back({output, output + 1, first, stop - first});
  }

  Segment segment_at(Index number) const {
    if (!line_.runs.empty()) return segments_[number];
    const Index begin = number * kSegment, end = std::min(begin + kSegment, line_.target_size);
    return {begin, end, begin, end - begin};
  }

  // Visits the rows of the line whose place along the outer axes is `at`.
  template <class Visit>
  void each_row(const Index* at, size_t depth, Row row, const Visit& visit) const {
    if (depth == outer_.size()) return visit(row);
    const VotingAxis& axis = outer_[depth];
    const Index first = axis.first(at[depth]), count = axis.count(at[depth]);
    const double* weights = axis.weights_of(at[depth]);
    for (Index k = 0; k < count; k++) {
      each_row(at, depth + 1, {row.labels + (first + k) * axis.source_stride, row.weight * weights[k * axis.step]},
               visit);
    }
  }

  // Writes the outputs whose windows hold one label, and lists the others. The rows start at the segment's first
  // column.
  Index copy_pure_windows(const std::vector<Row>& rows, const Segment segment, char* line, Index* mixed) const {
    // For each column, the first row's label, and the bits in which any other row's differs from it.
    Label labels[kSegment], differences[kSegment];
    const auto compare_rows = [&](auto stride) {
      for (Index x = 0; x < segment.span; x++)
        labels[x] = read_as<Label>(rows[0].labels + x * stride), differences[x] = 0;
      for (size_t i = 1; i < rows.size(); i++) {
        const char* row = rows[i].labels;
        for (Index x = 0; x < segment.span; x++) differences[x] |= labels[x] ^ read_as<Label>(row + x * stride);
      }
    };
    // With a constant stride the compiler vectorises those loops.
    if (line_.source_stride == sizeof(Label)) {
      compare_rows(std::integral_constant<Index, sizeof(Label)>());
    } else {
      compare_rows(line_.source_stride);
    }

    // How many columns from each one on hold a single label.
    int32_t pure[kSegment], length = 0;
    Label next = 0;
    for (Index x = segment.span; x-- > 0; next = labels[x]) {
      pure[x] = length = ((length & -int32_t(labels[x] == next)) + 1) & -int32_t(differences[x] == 0);
    }
    const Run* runs = line_.runs.empty() ? nullptr : line_.runs.data();
    const Index target_stride = line_.target_stride;
    Index count = 0;
    for (Index i = segment.begin; i < segment.end; i++) {
      const Index first = (runs ? runs[i].first : i) - segment.first;
      write_as<Label>(line + i * target_stride, labels[first]);
      mixed[count] = i;
      count += pure[first] < (runs ? runs[i].count : 1);
    }
    return count;
  }

  void vote_in_mixed_windows(const std::vector<Row>& rows, const Segment segment, const Index* outputs, Index count,
                             char* line, Votes& votes, Tally& tally) const {
    // The kernel takes 32 bits, so wider labels are counted from a base below one of them.
    const Label some = read_as<Label>(rows[0].labels) ^ sign_;
    const Label base = sizeof(Label) > sizeof(uint32_t) ? some - std::min<uint64_t>(some, INT32_MAX) : 0;
    const bool is_paired = collect(rows, segment, outputs, count, base, votes);
    if (is_paired) kernels_.vote_by_pairs(votes);
    for (Index at = 0; at < count; at++) {
      const Index i = outputs[at];
      Label winner;
      if (is_paired && votes.winners[0][at] == votes.winners[1][at]) {
        winner = base + votes.winners[0][at];
      } else {
        count_taps(rows.data(), rows.size(), line_.first(i) - segment.first, line_.weights_of(i), line_.count(i),
                   tally);
        winner = tally.take_winner();
      }
      write_as<Label>(line + i * line_.target_stride, winner ^ sign_);
    }
  }

  // Fills in the kernel's arguments, unless the windows are too large or their labels too far apart.
  bool collect(const std::vector<Row>& rows, const Segment segment, const Index* outputs, Index count, Label base,
               Votes& votes) const {
    const Index row_count = rows.size();
    Index columns = 1;
    for (Index at = 0; at < count; at++) columns = std::max(columns, line_.count(outputs[at]));
    if (row_count * columns > kMostPairedTaps) return false;
    votes.count = count, votes.rows = row_count, votes.columns = columns;
    votes.ties[0] = tie_ - kFloatError, votes.ties[1] = tie_ + kFloatError;
    for (Index row = 0; row < row_count; row++) votes.row_weights[row] = rows[row].weight / kWholeWeight;
    const Label sign = sign_;
    uint64_t all_bits = 0;
    for (Index k = 0; k < columns; k++) {
      Index offsets[kVotesAtOnce];
      std::fill_n(votes.column_weights[k], kVotesAtOnce, 0);
      for (Index at = 0; at < count; at++) {
        // A window with fewer columns repeats its last one, with no weight.
        const Index i = outputs[at], column = std::min(k, line_.count(i) - 1);
        offsets[at] = (line_.first(i) - segment.first + column) * line_.source_stride;
        votes.column_weights[k][at] = float(line_.weights_of(i)[column * line_.step]) * (column == k);
      }
      for (Index row = 0; row < row_count; row++) {
        const char* labels = rows[row].labels;
        uint32_t* lanes = votes.labels[k * row_count + row];
        for (Index at = 0; at < count; at++) {
          const Label label = Label(read_as<Label>(labels + offsets[at]) ^ sign) - base;
          lanes[at] = uint32_t(label);
          if constexpr (sizeof(Label) > sizeof(uint32_t)) all_bits |= label | -uint64_t(label > ~base);
        }
      }
    }
    return all_bits <= UINT32_MAX;
  }

  // For windows that are too large for a segment's buffers.
  void vote_in_turns(const char* source, const Index* at, const Segment segment, char* line, Tally& tally) const {
    for (Index i = segment.begin; i < segment.end; i++) {
      const Index first = line_.first(i), count = line_.count(i);
      each_row(at, 0, {source, kWholeWeight}, [&](Row row) {
        for (Index k = 0; k < count; k += kSegment) {
          count_taps(&row, 1, first + k, line_.weights_of(i) + k * line_.step, std::min(count - k, kSegment), tally);
        }
      });
      write_as<Label>(line + i * line_.target_stride, Label(tally.take_winner()) ^ sign_);
    }
  }

  void count_taps(const Row* rows, Index row_count, Index first, const double* weights, Index count,
                  Tally& tally) const {
    const Index stride = line_.source_stride, step = line_.step;
    const Label sign = sign_;
    for (Index row = 0; row < row_count; row++) {
      const char* labels = rows[row].labels + first * stride;
      const double weight = rows[row].weight;
      tally.count(count, [&](const auto& add) {
        for (Index k = 0; k < count; k++)
          add(Label(read_as<Label>(labels + k * stride) ^ sign), weight * weights[k * step]);
      });
    }
  }

  const LabelKernels& kernels_;
  const std::vector<VotingAxis> outer_;
  const VotingAxis line_;
  const Label sign_;
  const double tie_;
  std::vector<Segment> segments_;
  std::vector<Index> sizes_;  // of the outer axes, and then the number of segments
  Index most_rows_ = 1;
};

}  // namespace

std::unique_ptr<Step> prepare_vote(const LabelKernels& kernels, const std::vector<Axis>& axes,
                                   const std::vector<const Taps*>& tables, Index label_bytes, bool is_signed,
                                   double tie) {
  std::vector<VotingAxis> outer;
  size_t along = 0;
  const auto length = [&](size_t i) {
    return std::min(std::max(axes[i].source_size, axes[i].target_size), kShortestLine);
  };
  for (size_t i = 0; i < axes.size(); i++) {
    outer.emplace_back(axes[i], tables[i]);
    if (length(i) >= length(along)) along = i;
  }
  VotingAxis line = std::move(outer[along]);
  outer.erase(outer.begin() + along);
  const auto make = [&](auto label) -> std::unique_ptr<Step> {
    return std::make_unique<Vote<decltype(label)>>(kernels, std::move(outer), std::move(line), is_signed, tie);
  };
  return label_bytes == 1   ? make(uint8_t())
         : label_bytes == 2 ? make(uint16_t())
         : label_bytes == 4 ? make(uint32_t())
                            : make(uint64_t());
}

}  // namespace cupool
