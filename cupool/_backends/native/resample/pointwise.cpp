// Floats of at most 2 x 2 taps, one element at a time. That is fastest where the vector methods would mostly pass over
// doubles that have no tap or, in the backward of a large reduction, make zeros and repeats.
//
// An item of work is one strip of one output row. Only its *distinct* pixels are summed: those that have a tap, and
// other taps than the pixel before them. The rest are cleared or copied.
#include "resample/methods.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A strip, or a few short rows, stay in the first-level cache between their clearing and their sums.
constexpr Index kClearedBytes = 16384;
// Fewer repeats of a pixel than fill so many bytes are summed again in less time than a copy takes to start.
constexpr Index kShortestRepeat = 256;

// Cycles of this method: for a tap, for copying a pixel's repeats, for a row that has taps, and for any row.
constexpr double kTap = 1.8, kCopyStart = 90, kSummedRowStart = 30, kRowStart = 3;
// About those of the vector methods: for a row, for an output element of a narrow pixel, and for a wide pixel.
constexpr double kVectorRowStart = 10, kFloatOutput = 0.1, kDoubleOutput = 0.4, kWidePixel = 4;
// For each element of a source row of doubles, whose columns they cannot skip, and of a row's table once in a call.
constexpr double kDoubleInput = 0.55, kFloatEntry = 0.75, kDoubleEntry = 3;
// Both estimates are rough, and the vector methods have less to lose.
constexpr double kLeastGain = 1.25;
constexpr double kCyclesForEachByte = 0.1;  // of the target, in any method
constexpr Index kFewestInWidePixel = 8;

// A single tap is taken twice, with half its weight, since another input might be an inf or a NaN.
template <class Sum>
struct Pair {
  int32_t offsets[2], place;  // in bytes, from the start of a source row and of the strip's sums
  Sum weights[2];
};

template <class Sum, int kRows, int kColumns>
void sum_pairs(const char* const* rows, const Sum* row_weights, const Pair<Sum>* pairs, Index count, char* sums) {
  const char *upper = rows[0], *lower = rows[kRows - 1];
  const Sum upper_weight = row_weights[0], lower_weight = row_weights[kRows - 1];
  for (Index i = 0; i < count; i++) {
    const auto term = [&](int k) {
      const Sum first = upper_weight * read_as<Sum>(upper + pairs[i].offsets[k]);
      return pairs[i].weights[k] *
             (kRows == 1 ? first : first + lower_weight * read_as<Sum>(lower + pairs[i].offsets[k]));
    };
    write_as<Sum>(sums + pairs[i].place, kColumns == 1 ? term(0) : term(0) + term(1));
  }
}

class Repeats {
 public:
  Repeats(const Taps& taps, Index pixel_bytes) : taps_(taps), fewest_(divide_up(kShortestRepeat, pixel_bytes) + 1) {}

  // The end of the outputs from `first` on that have its tap, if they are worth copying, and else `first + 1`.
  Index end_of(Index first, Index stop) const {
    const auto is_alike = [&](Index i) {
      return taps_.first[i] == taps_.first[first] && taps_.count[i] == 1 &&
             taps_.weight(i, 0) == taps_.weight(first, 0);
    };
    if (taps_.count[first] != 1 || first + fewest_ > stop || !is_alike(first + fewest_ - 1)) return first + 1;
    Index end = first + 1;
    while (end < stop && is_alike(end)) end++;
    return end;
  }

 private:
  const Taps& taps_;
  const Index fewest_;
};

bool is_half(Type type) { return type == kFloat16 || type == kBfloat16; }

// Halves have no scalar load, so their rows are widened first.
template <class Sum>
class Pointwise final : public Step {
 public:
  Pointwise(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        widen_(is_half(geometry_.source_type) ? problem.kernels.typed[geometry_.source_type].sum_lines_from : nullptr),
        narrow_(geometry_.target_bytes < Index(sizeof(Sum)) ? problem.kernels.typed[geometry_.target_type].sum_lines_to
                                                            : nullptr),
        rows_(problem.rows, geometry_.source_type),
        has_two_columns_(problem.column_summary.longest == 2),
        pixel_bytes_(geometry_.channels.target_size * geometry_.target_bytes) {
    const Taps& columns = problem.columns;
    const Index width = even_piece(columns.out_size, divide_up(kClearedBytes, pixel_bytes_));
    for (Index first = 0; first < columns.out_size; first += width)
      add_strip(columns, first, std::min(first + width, columns.out_size));
    const bool are_rows_joined = strips_.size() == 1 && geometry_.rows.target_stride == width * pixel_bytes_;
    rows_cleared_at_once_ = are_rows_joined ? divide_up(kClearedBytes, width * pixel_bytes_) : 1;
    for (Index* line : {&sums_at_, &narrowed_at_})
      *line = layout_.reserve(width * geometry_.channels.target_size * sizeof(Sum));
    for (Index& line : widened_at_) line = layout_.reserve(widen_ ? source_length() * sizeof(Sum) : 0);
  }

  const char* method() const override { return "pointwise"; }
  Index table_size() const override {
    return rows_.size() + bytes_of(strips_) + bytes_of(pairs_) + bytes_of(places_) + bytes_of(copies_);
  }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis axis = geometry_.rows;
    const Index all_rows = plane_count(geometry_.batch) * axis.target_size, strips = strips_.size();
    parallel_for(all_rows * strips, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(geometry_.batch, begin / strips / axis.target_size);
      Index row = begin / strips % axis.target_size, cleared = 0;
      for (Index number = begin % strips; begin < end; begin++) {
        const Strip& strip = strips_[number];
        char* line = target + planes.target + row * axis.target_stride + strip.start;
        const bool has_taps = rows_.runs[row].count > 0;
        if (row >= cleared && (strip.has_gaps || !has_taps)) {
          const Index rows = std::min({rows_cleared_at_once_, axis.target_size - row, end - begin});
          std::memset(line, 0, rows * strip.bytes);
          if (strips == 1) cleared = row + rows;
        }
        if (has_taps) sum_strip(source + planes.source, row, strip, line, buffer);
        if (++number < strips) continue;
        number = 0;
        if (++row < axis.target_size) continue;
        row = cleared = 0;
        planes.advance();
      }
    });
  }

 private:
  // Both count bytes within a strip. The pixel at `start` is repeated up to `stop`.
  struct Copies {
    int32_t start, stop;
  };

  struct Strip {
    Index start, bytes;  // in a target row
    Index first_pair, pairs, first_copy, copies;
    bool has_gaps;
  };

  Index source_length() const { return geometry_.columns.source_size * geometry_.channels.source_size; }

  void add_strip(const Taps& columns, Index first, Index stop) {
    const Index channels = geometry_.channels.source_size;
    const Spacing spacing = widen_ ? dense_spacing(channels, sizeof(Sum)) : source_spacing(geometry_);
    const Repeats repeats(columns, pixel_bytes_);
    Strip strip = {first * pixel_bytes_, (stop - first) * pixel_bytes_, Index(pairs_.size()), 0, Index(copies_.size())};
    for (Index x = first, end; x < stop; x = end) {
      end = repeats.end_of(x, stop);
      strip.has_gaps |= columns.count[x] == 0;
      if (columns.count[x] == 0) continue;
      const Index last = columns.count[x] - 1, start = (x - first) * pixel_bytes_;
      const double share = has_two_columns_ && last == 0 ? 0.5 : 1;
      for (Index channel = 0; channel < channels; channel++) {
        const Index offset = columns.first[x] * spacing.column + channel * spacing.channel;
        const Index place = start + channel * geometry_.target_bytes, packed = pairs_.size() - strip.first_pair;
        pairs_.push_back({{int32_t(offset), int32_t(offset + last * spacing.column)},
                          int32_t(narrow_ ? packed * sizeof(Sum) : place),
                          {Sum(share * columns.weight(x, 0)), Sum(share * columns.weight(x, last))}});
        if (narrow_) places_.push_back(int32_t(place));
      }
      if (end > x + 1) copies_.push_back({int32_t(start), int32_t((end - first) * pixel_bytes_)});
    }
    strip.pairs = pairs_.size() - strip.first_pair, strip.copies = copies_.size() - strip.first_copy;
    strips_.push_back(strip);
  }

  void sum_strip(const char* plane, Index row, const Strip& strip, char* target, char* buffer) const {
    const Runs taps = rows_.from(row);
    const char* rows[2];
    Sum weights[2];
    for (Index k = 0; k < taps.runs->count; k++) {
      rows[k] = plane + (taps.runs->first + k) * geometry_.rows.source_stride;
      weights[k] = static_cast<const Sum*>(taps.weights)[taps.runs->offset + k * taps.step];
      if (!widen_) continue;
      scale_line(widen_, geometry_.source_type, rows[k], buffer + widened_at_[k], source_length(), 1);
      rows[k] = buffer + widened_at_[k];
    }
    static constexpr decltype(&sum_pairs<Sum, 1, 1>) kSums[2][2] = {{sum_pairs<Sum, 1, 1>, sum_pairs<Sum, 1, 2>},
                                                                    {sum_pairs<Sum, 2, 1>, sum_pairs<Sum, 2, 2>}};
    kSums[taps.runs->count - 1][has_two_columns_](rows, weights, pairs_.data() + strip.first_pair, strip.pairs,
                                                  narrow_ ? buffer + sums_at_ : target);
    if (narrow_ && strip.pairs) {
      const bool is_dense = !strip.has_gaps && !strip.copies;
      char* narrowed = is_dense ? target : buffer + narrowed_at_;
      scale_line(narrow_, geometry_.target_type, buffer + sums_at_, narrowed, strip.pairs, 1);
      const int32_t* places = places_.data() + strip.first_pair;
      for (Index i = 0, count = is_dense ? 0 : strip.pairs; i < count; i++)
        write_as(target + places[i], read_as<uint16_t>(narrowed + i * sizeof(uint16_t)));
    }
    for (Index i = strip.first_copy; i < strip.first_copy + strip.copies; i++) {
      char* const pixel = target + copies_[i].start;
      const Index bytes = copies_[i].stop - copies_[i].start;
      for (Index done = pixel_bytes_; done < bytes; done *= 2)
        std::memcpy(pixel + done, pixel, std::min(done, bytes - done));
    }
  }

  const Geometry geometry_;
  const double cycles_;
  void (*const widen_)(const LineSums&);   // null unless the source has halves
  void (*const narrow_)(const LineSums&);  // null unless the target has halves
  const Table rows_;
  const bool has_two_columns_;
  const Index pixel_bytes_;
  std::vector<Strip> strips_;
  std::vector<Pair<Sum>> pairs_;  // for each element of the distinct pixels
  std::vector<int32_t> places_;   // in the target's strip, of sums that are narrowed first
  std::vector<Copies> copies_;
  BufferLayout layout_;
  Index rows_cleared_at_once_, sums_at_, narrowed_at_, widened_at_[2];
};

bool is_possible(const Problem& problem) {
  const Geometry& g = problem.geometry;
  const Index source_length = g.columns.source_size * g.channels.source_size;
  const Index span = g.columns.source_size * std::abs(g.columns.source_stride) +
                     g.channels.source_size * std::abs(g.channels.source_stride);
  const bool can_read = is_half(g.source_type) ? has_dense_source_rows(g) && source_length <= kLongestLine &&
                                                     g.columns.source_size <= g.columns.target_size
                                               : span <= INT32_MAX;
  return std::max(problem.row_summary.longest, problem.column_summary.longest) <= 2 && can_read &&
         has_dense_target_rows(g) && !peak(g.source_type) && !peak(g.target_type) &&
         g.channels.target_size * g.target_bytes <= kClearedBytes;
}

}  // namespace

std::unique_ptr<Step> prepare_pointwise(const Problem& problem) {
  if (!is_possible(problem)) return nullptr;
  const Geometry& g = problem.geometry;
  const Taps &rows = problem.rows, &columns = problem.columns;
  const Index channels = g.channels.source_size;
  const Repeats repeats(columns, channels * g.target_bytes);
  Index distinct = 0, copies = 0;
  for (Index x = 0, end; x < columns.out_size; x = end) {
    end = repeats.end_of(x, columns.out_size);
    distinct += columns.count[x] > 0, copies += end > x + 1;
  }
  const double summed_rows = rows.out_size - std::count(rows.count, rows.count + rows.out_size, 0);
  const double planes = plane_count(g.batch), row_taps = problem.row_summary.taps, length = columns.out_size * channels;
  const bool is_double = g.source_type == kFloat64;
  const double cycles = distinct * channels * row_taps * problem.column_summary.longest * kTap +
                        summed_rows * (kSummedRowStart + copies * kCopyStart) + rows.out_size * kRowStart;
  const double narrow_pixels = problem.row_summary.needed * columns.in_size * channels * is_double * kDoubleInput +
                               length * (is_double ? summed_rows * kDoubleOutput + kDoubleEntry / planes
                                                   : summed_rows * kFloatOutput + kFloatEntry / planes);
  const double in_vectors =
      rows.out_size * kVectorRowStart +
      (channels < kFewestInWidePixel ? narrow_pixels : summed_rows * columns.out_size * kWidePixel);
  if (kLeastGain * cycles >= in_vectors) return nullptr;

  const double total = planes * (cycles + rows.out_size * length * g.target_bytes * kCyclesForEachByte);
  if (is_double) return std::make_unique<Pointwise<double>>(problem, total);
  return std::make_unique<Pointwise<float>>(problem, total);
}

}  // namespace cupool
