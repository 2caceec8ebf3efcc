// Sums along the columns, and their transpose, which repeats along them.
//
// Both work on a *group* of neighbouring sums: of channels or, where there are none, of the innermost batch axis. An
// item of work is one group and one part of the columns. Columns are cut into parts only where groups are too few to
// occupy many threads, and by the geometry alone, so that the order of additions never depends on the thread count.
#include <cstring>
#include <utility>

#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// The sums of a group stay in the first-level cache.
constexpr Index kLargestGroup = 2048;
// Enough for an item to outweigh its bookkeeping.
constexpr Index kItemElements = 1 << 17;
// The same for a part, whose sums take a second pass to join.
constexpr Index kPartBytes = 1 << 19;
// Enough items for the threads of a large machine.
constexpr Index kEnoughItems = 128;
// Few channels are summed as lines of several columns with about this many elements.
constexpr Index kFoldedLine = 128;
// Longer lines make longer streams, and repay their unfolding where there are this many of them.
constexpr Index kLongestFoldedLine = 512, kFewestLongLines = 512;
// Strided elements are copied together about this many at a time.
constexpr Index kPackedElements = 8192;
// A pattern of this many bytes is repeated at the full speed of memcpy, and from the first-level cache.
constexpr Index kPatternBytes = 8192;
// Both primitives run at about the speed of memory.
constexpr double kCyclesForEachByte = 0.15;

class GroupedStep : public Step {
 protected:
  struct Item {
    const char* source;  // the group's first element in column 0
    char* target;
    Index size;  // of the group
    Index first_column, columns;
    Index number;
  };

  GroupedStep(const Kernels& kernels, const Geometry& geometry, double scale)
      : geometry_(geometry),
        accumulator_(accumulator_kernels(kernels, geometry.source_type)),
        from_(kernels.typed[geometry.source_type]),
        to_(kernels.typed[geometry.target_type]),
        scale_(scale),
        length_(std::max(geometry.columns.source_size, geometry.columns.target_size)),
        has_channels_(geometry.channels.source_size > 1),
        outer_(geometry.batch),
        across_(geometry.channels) {
    if (geometry.rows.source_size > 1) outer_.push_back(geometry.rows);
    if (!has_channels_ && !outer_.empty()) {
      across_ = outer_.back();
      outer_.pop_back();
    }
    const Index at_once = kLinesAtOnce * accumulator_.lanes, lines = kItemElements / length_ / at_once * at_once;
    const Index fewest_lines = length_ * geometry.source_bytes < kShortestCutLine ? 4 * kLinesAtOnce : 1;
    group_ = has_channels_ ? even_piece(across_.source_size, kLargestGroup)
                           : std::min(std::clamp<Index>(lines, fewest_lines, kLargestGroup), across_.source_size);
    groups_ = divide_up(across_.source_size, group_);
    all_groups_ = plane_count(outer_) * groups_;
    const Index parts = std::clamp<Index>(length_ * (has_channels_ ? group_ : 1) * geometry.source_bytes / kPartBytes,
                                          1, divide_up(kEnoughItems, all_groups_));
    part_ = divide_up(length_, parts);
    parts_ = divide_up(length_, part_);
  }

  // Calls `body(item, buffer)` for the first `parts` parts of every group.
  template <class Body>
  void for_each_item(const char* source, char* target, Index parts, double cycles, const Body& body) const {
    parallel_for(all_groups_ * parts, cycles, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(outer_, begin / parts / groups_);
      Index first = begin / parts % groups_ * group_, part = begin % parts;
      for (Index number = begin; number < end; number++) {
        body(Item{source + planes.source + first * across_.source_stride,
                  target + planes.target + first * across_.target_stride, std::min(group_, across_.source_size - first),
                  part * part_, std::min(part_, length_ - part * part_), number},
             buffer);
        if (++part < parts) continue;
        part = 0;
        if ((first += group_) < across_.source_size) continue;
        first = 0;
        planes.advance();
      }
      finish_streaming();
    });
  }

  double cycles() const {
    return double(plane_count(outer_)) * across_.source_size * length_ * geometry_.source_bytes * kCyclesForEachByte;
  }

  const Geometry geometry_;
  const AccumulatorKernels& accumulator_;
  const TypedKernels &from_, &to_;
  const double scale_;
  const Index length_;
  const bool has_channels_;
  std::vector<Axis> outer_;
  Axis across_;
  Index group_, groups_, all_groups_, part_, parts_;
  BufferLayout layout_;
};

class Reduce final : public GroupedStep {
 public:
  Reduce(const Kernels& kernels, const Geometry& geometry, double scale)
      : GroupedStep(kernels, geometry, scale),
        bytes_(geometry.source_bytes),
        column_stride_(geometry.columns.source_stride),
        is_strided_((has_channels_ ? across_.source_stride : column_stride_) != bytes_),
        can_fold_(is_strided_ || (groups_ == 1 && column_stride_ == group_ * bytes_)),
        is_exact_(
            peak(geometry.source_type) &&
            (is_wide_mean(geometry) ||
             std::max<double>(length_, std::abs(divisor_of(scale))) * peak(geometry.source_type) > kLargestExactFloat)),
        sum_each_line_(is_exact_ ? from_.sum_each_line_exactly : from_.sum_each_line),
        results_(is_exact_ ? kernels.doubles : accumulator_),
        kernels_(kernels) {
    const Index longest = std::max(group_, 2 * kLongestFoldedLine) * sizeof(double);
    sums_at_ = layout_.reserve(longest);
    totals_at_ = layout_.reserve(longest);
    if (is_strided_) packed_at_ = layout_.reserve(kPackedElements * bytes_);
  }

  const char* method() const override { return has_channels_ ? "sum channels" : "sum lines"; }

  void run(const char* source, char* target, char*, char*) const override {
    // A workspace would take longer to get than a call of a few parts can spare.
    const Index bytes = parts_ == 1 ? 0 : all_groups_ * parts_ * part_bytes();
    std::vector<double> of_parts(divide_up(bytes, sizeof(double)));
    char* const scratch = reinterpret_cast<char*>(of_parts.data());
    for_each_item(source, target, parts_, cycles(), [&](const Item& item, char* buffer) {
      has_channels_ ? sum_channels(item, buffer) : sum_lines(item, buffer);
      if (parts_ == 1) return store(item, buffer);
      std::memcpy(scratch + item.number * part_bytes(), buffer + sums_at_, part_bytes());
    });
    if (parts_ == 1) return;
    for_each_item(source, target, 1, bytes * kCyclesForEachByte, [&](const Item& item, char* buffer) {
      double* totals = cleared_totals(buffer, item.size);
      for (Index part = 0; part < parts_; part++) {
        results_.add_to_totals(scratch + (item.number * parts_ + part) * part_bytes(), item.size, totals);
      }
      results_.round_totals(totals, item.size, buffer + sums_at_);
      store(item, buffer);
    });
  }

 private:
  Index part_bytes() const { return group_ * (is_exact_ ? sizeof(double) : accumulator_bytes(geometry_.source_type)); }

  double* cleared_totals(char* buffer, Index count) const {
    double* totals = reinterpret_cast<double*>(buffer + totals_at_);
    std::fill_n(totals, count, 0);
    return totals;
  }

  void sum_lines(const Item& item, char* buffer) const {
    const char* source = item.source + item.first_column * column_stride_;
    char *sums = buffer + sums_at_, *packed = buffer + packed_at_;
    if (!is_strided_) return sum_each_line_(source, across_.source_stride, item.size, item.columns, sums);

    double* totals = cleared_totals(buffer, item.size);
    for (Index done = 0, at_once = kPackedElements / item.size; done < item.columns; done += at_once) {
      const Index columns = std::min(at_once, item.columns - done);
      copy_piece(source + done * column_stride_, {across_.source_stride, column_stride_}, packed,
                 dense_spacing(columns, bytes_), item.size, columns, bytes_);
      sum_each_line_(packed, columns * bytes_, item.size, columns, sums);
      results_.add_to_totals(sums, item.size, totals);
    }
    results_.round_totals(totals, item.size, sums);
  }

  void sum_channels(const Item& item, char* buffer) const {
    constexpr Index kMostLines = kLongestRun * kLinesAtOnce;
    const char* source = item.source + item.first_column * column_stride_;
    char* sums = buffer + sums_at_;
    const Index channels = item.size, fold = can_fold_ ? folded_columns(item) : 1;
    if (!is_strided_ && !is_exact_ && fold == 1 && item.columns <= kMostLines) {
      return from_.sum_channels(source, column_stride_, item.columns, channels, sums);
    }

    double* totals = cleared_totals(buffer, fold * channels);
    const Index most_lines = is_strided_ ? std::min(kMostLines, kPackedElements / (fold * channels)) : kMostLines;
    for (Index done = 0; done < item.columns;) {
      const Index width = std::min(fold, item.columns - done);
      const Index lines = std::min(most_lines, (item.columns - done) / width);
      const char* block = source + done * column_stride_;
      Index stride = width * column_stride_;
      if (is_strided_) {
        copy_piece(block, source_spacing(geometry_), buffer + packed_at_, dense_spacing(channels, bytes_),
                   lines * width, channels, bytes_);
        block = buffer + packed_at_;
        stride = width * channels * bytes_;
      }
      from_.sum_channels(block, stride, lines, width * channels, sums);
      accumulator_.add_to_totals(sums, width * channels, totals);
      done += lines * width;
    }
    for (Index i = channels; i < fold * channels; i += channels) {
      for (Index channel = 0; channel < channels; channel++) totals[channel] += totals[i + channel];
    }
    results_.round_totals(totals, channels, sums);
  }

  // Enough to fill a vector, and more only while there are many lines left to spread the cost of unfolding.
  Index folded_columns(const Item& item) const {
    const Index line = std::clamp(item.columns * item.size / kFewestLongLines, kFoldedLine, kLongestFoldedLine);
    const Index fold =
        std::clamp(item.columns / kLongestRun, divide_up(accumulator_.lanes, item.size), divide_up(line, item.size));
    return fold > accumulator_.lanes ? fold / accumulator_.lanes * accumulator_.lanes : fold;
  }

  void store_from_doubles(const Item& item, char* buffer) const {
    double* sums = reinterpret_cast<double*>(buffer + sums_at_);
    const bool divides = peak(geometry_.target_type) != 0;
    const double divisor = divisor_of(scale_);
    for (Index i = 0; i < item.size; i++) sums[i] = divides ? sums[i] / divisor : sums[i] * scale_;
    char* spare = buffer + totals_at_;
    store_totals(kernels_, geometry_, divides, sums, {item.target, {across_.target_stride, 0}, item.size, 1}, spare,
                 spare + item.size * sizeof(float));
  }

  void store(const Item& item, char* buffer) const {
    if (is_exact_ || is_wide_mean(geometry_)) return store_from_doubles(item, buffer);
    const Index bytes = geometry_.target_bytes;
    const bool is_dense = item.size == 1 || across_.target_stride == bytes;
    char* line = is_dense ? item.target : buffer + totals_at_;
    if (peak(geometry_.target_type)) {
      const Run one = {0, 1, 0};
      const float weight = 1;
      LineSums job = {buffer + sums_at_, 0, line, 0, {&one, &weight, 0}, 1, item.size};
      job.divisors = &weight;
      job.divisor = float(divisor_of(scale_));
      to_.sum_lines_to(job);
    } else {
      scale_line(to_.sum_lines_to, geometry_.target_type, buffer + sums_at_, line, item.size, scale_);
    }
    if (!is_dense) copy_piece(line, {bytes, 0}, item.target, {across_.target_stride, 0}, item.size, 1, bytes);
  }

  const Index bytes_, column_stride_;
  const bool is_strided_, can_fold_;
  const bool is_exact_;  // Sums of integers are kept in double, since float would round them or their mean.
  const decltype(TypedKernels::sum_each_line) sum_each_line_;
  const AccumulatorKernels& results_;  // for the type of a group's finished sums
  const Kernels& kernels_;
  Index sums_at_, totals_at_, packed_at_ = 0;
};

// Fills each of `lines` dense lines with its value.
template <class Element>
void fill_lines(const char* values, char* target, Index stride, Index lines, Index length) {
  typedef Element Vector __attribute__((vector_size(16)));
  const Index bytes = length * sizeof(Element), last = bytes - sizeof(Vector);
  for (Index i = 0; i < lines; i++) {
    Element value;
    std::memcpy(&value, values + i * sizeof value, sizeof value);
    const Vector repeated = value + Vector{};
    char* line = target + i * stride;
#pragma GCC unroll 4
    for (Index done = 0; done < last; done += sizeof repeated) std::memcpy(line + done, &repeated, sizeof repeated);
    std::memcpy(line + last, &repeated, sizeof repeated);
  }
}

void repeat_pattern(const char* pattern, Index bytes, char* target, Index total, bool is_streamed) {
  for (Index done = 0; done < total; done += bytes) {
    if (is_streamed) {
      stream_bytes(target + done, pattern, std::min(bytes, total - done));
    } else {
      std::memcpy(target + done, pattern, std::min(bytes, total - done));
    }
  }
}

class Broadcast final : public GroupedStep {
 public:
  Broadcast(const Kernels& kernels, const Geometry& geometry, double scale)
      : GroupedStep(kernels, geometry, scale),
        scaled_at_(layout_.reserve(group_ * sizeof(double))),
        values_at_(layout_.reserve(group_ * sizeof(double) + kPatternBytes)),
        storing_(geometry, true) {}

  const char* method() const override { return has_channels_ ? "repeat channels" : "fill lines"; }

  void run(const char* source, char* target, char*, char*) const override {
    for_each_item(source, target, parts_, cycles(), [&](const Item& item, char* buffer) {
      char *scaled = buffer + scaled_at_, *values = buffer + values_at_;
      const Index bytes = geometry_.source_bytes;
      copy_piece(item.source, {across_.source_stride, 0}, values, {bytes, 0}, item.size, 1, bytes);
      scale_line(from_.sum_lines_from, geometry_.source_type, values, scaled, item.size, scale_);
      scale_line(to_.sum_lines_to, geometry_.target_type, scaled, values, item.size, 1);
      repeat(values, item);
    });
  }

 private:
  void repeat(char* values, const Item& item) const {
    const Index bytes = geometry_.target_bytes;
    const Spacing spacing = {geometry_.columns.target_stride, across_.target_stride};
    char* target = item.target + item.first_column * spacing.column;
    const bool is_streamed = storing_.at(item.target) == Storing::kStreamed;
    if (spacing.column == bytes && item.columns * bytes >= 16) {
      const auto fill = bytes == 2 ? fill_lines<uint16_t> : bytes == 4 ? fill_lines<uint32_t> : fill_lines<uint64_t>;
      if (is_streamed && item.columns * bytes >= kShortestStreamed) {
        char pattern[kShortestStreamed];
        for (Index i = 0; i < item.size; i++) {
          fill(values + i * bytes, pattern, 0, 1, kShortestStreamed / bytes);
          repeat_pattern(pattern, kShortestStreamed, target + i * spacing.channel, item.columns * bytes, true);
        }
        return;
      }
      return fill(values, target, spacing.channel, item.size, item.columns);
    }
    if (!is_dense(spacing, item.columns, item.size, bytes)) {
      return copy_piece(values, {0, bytes}, target, spacing, item.columns, item.size, bytes);
    }
    const Index total = item.columns * item.size * bytes;
    Index pattern = item.size * bytes;
    for (; 2 * pattern <= std::min(kPatternBytes, total); pattern *= 2) std::memcpy(values + pattern, values, pattern);
    repeat_pattern(values, pattern, target, total, is_streamed);
  }

  const Index scaled_at_, values_at_;
  const TargetStoring storing_;
};

}  // namespace

std::unique_ptr<Step> prepare_reduce(const Kernels& kernels, const Geometry& geometry, double scale) {
  if (Geometry unflipped = geometry; geometry.columns.source_stride < 0 || geometry.channels.source_stride < 0) {
    const Corner corner = unflip(unflipped);
    return from_corner(prepare_reduce(kernels, unflipped, scale), corner);
  }
  // For the rescue, each row is a plane of its own, and the columns have one run.
  Geometry planes = geometry;
  planes.batch.push_back(std::exchange(planes.rows, {}));
  const int64_t zero = 0, one = 1, length = geometry.columns.source_size;
  const double unit = 1;
  return with_rescue(std::make_unique<Reduce>(narrower_of(kernels), geometry, scale), kernels, planes,
                     {1, 1, &zero, &one, &zero, &unit, 1, 0}, {length, 1, &zero, &length, &zero, &scale, 1, 0});
}

std::unique_ptr<Step> prepare_broadcast(const Kernels& kernels, const Geometry& geometry, double scale) {
  return std::make_unique<Broadcast>(kernels, geometry, scale);
}

}  // namespace cupool
