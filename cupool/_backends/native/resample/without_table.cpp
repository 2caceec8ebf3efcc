// Resamples the middle of a few very long lines, whose table would be larger than they are. An item of work is a strip
// of the target. It computes the weights that the strip needs, and uses them on every line.
#include <cfloat>
#include <cmath>
#include <stdexcept>

#include "coefficients/interior.h"
#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// A strip's weights stay in the first-level cache, and its inputs in the second.
constexpr Index kStripWeights = 2048, kFewestOutputs = 8, kMostOutputs = 512, kStripInputs = 16384;
// The backward makes the gradients of so many inputs at a time, and of at least this many times an output's taps, since
// neighbouring strips both weigh the outputs between them.
constexpr Index kBackwardInputs = 4096, kWindowsInStrip = 8;
constexpr double kCyclesForEachWeight = 4, kCyclesForEachTap = 2;

struct Line {
  const char* elements;
  Index stride;

  template <class Value>
  Value at(Index i) const {
    return read_as<Value>(elements + i * stride);
  }
};

template <class Bits>
void copy_selected(const StripTaps& strip, Line line, char* target, Index stride) {
  const int32_t* first = strip.first;
  for (Index i = 0, outputs = strip.outputs; i < outputs; i++) write_as(target + i * stride, line.at<Bits>(first[i]));
}

// In both directions a tap with weight zero is left out where it would meet an inf or a NaN.
template <class Value, Index kTaps>
void sum_taps(const StripTaps& given, Index count, Line line, double* __restrict sums) {
  const StripTaps strip = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index taps = kTaps ? kTaps : count;
  for (Index i = 0; i < strip.outputs; i++) {
    const auto weight = [&](Index k) { return taps == 1 ? 1 : strip.weights[k * strip.outputs + i]; };
    double sum = weight(0) * line.at<Value>(strip.first[i]);
    for (Index k = 1; k < taps; k++) sum += weight(k) * line.at<Value>(strip.first[i] + k);
    if (sum != sum) {
      sum = 0;
      for (Index k = 0; k < taps; k++) sum += weight(k) != 0 ? weight(k) * line.at<Value>(strip.first[i] + k) : 0;
    }
    sums[i] = sum;
  }
}

// One tap at a time, since vectors of neighbouring taps would overlap the stores before them, and wait for those.
template <class Value>
void scatter_taps(const StripTaps& given, Index taps, Line line, double* __restrict sums) {
  const StripTaps strip = given;
  for (Index i = 0; i < strip.outputs && taps == 1; i++) sums[strip.first[i]] += strip.weights[0] * line.at<Value>(i);
  for (Index k = 0; k < taps && taps > 1; k++) {
    const double* weights = strip.weights + k * strip.outputs;
    for (Index i = 0; i < strip.outputs; i++) {
      const double term = weights[i] * line.at<Value>(i);
      if (__builtin_expect(term != term, false) && weights[i] == 0) continue;
      sums[strip.first[i] + k] += term;
    }
  }
}

using ApplyTaps = void (*)(const StripTaps&, Index taps, Line, double* sums);

template <class Value, Index kTaps = 4>
ApplyTaps taps_function(Index taps, bool is_transposed) {
  if constexpr (kTaps > 0) {
    if (taps != kTaps) return taps_function<Value, kTaps - 1>(taps, is_transposed);
  }
  return is_transposed ? scatter_taps<Value> : sum_taps<Value, kTaps>;
}

class WithoutTable final : public Step {
 public:
  WithoutTable(const Kernels& kernels, const Geometry& geometry, Interior interior, bool is_transposed, Index begin,
               Index end)
      : kernels_(kernels),
        geometry_(geometry),
        interior_(std::move(interior)),
        is_transposed_(is_transposed),
        begin_(begin),
        end_(end),
        taps_(interior_.taps()),
        lines_(plane_count(geometry.batch)),
        ratio_(interior_.step / interior_.unit),
        only_copies_(taps_ == 1 && !is_transposed && geometry.source_type == geometry.target_type),
        outputs_(std::min(std::clamp(kStripWeights / taps_, kFewestOutputs, kMostOutputs),
                          Index(kStripInputs / ratio_) + 1)),
        strip_(is_transposed ? std::max(kBackwardInputs / lines_, kWindowsInStrip * margin()) : outputs_),
        headroom_(headroom()),
        apply_(geometry.source_type == kFloat64 ? taps_function<double>(taps_, is_transposed)
                                                : taps_function<float>(taps_, is_transposed)) {
    if (!only_copies_ && (geometry.source_type == kTypeCount || geometry.target_type == kTypeCount))
      throw std::invalid_argument("no kernel sums these types");
    const bool is_inside = is_transposed || (interior_.first_input(begin) >= kDoubt &&
                                             interior_.first_input(end - 1) + margin() <= geometry.columns.source_size);
    if (begin < 0 || begin >= end || end > geometry.columns.target_size || !is_inside)
      throw std::invalid_argument("the range is not in the middle of the axis");
    const Index staged = is_transposed ? outputs_ : Index(outputs_ * ratio_) + 2 * margin();
    weights_at_ = layout_.reserve(outputs_ * taps_ * sizeof(double));
    sums_at_ = layout_.reserve((is_transposed ? lines_ * (strip_ + 4 * margin()) : strip_) * sizeof(double));
    for (Index& at : arrays_at_) at = layout_.reserve(outputs_ * sizeof(double));
    for (Index& at : spare_at_) at = layout_.reserve(std::max(staged, strip_) * sizeof(float));
  }

  const char* method() const override { return "without table"; }

  void run(const char* source, char* target, char*, char*) const override {
    const double outputs = (end_ - begin_) / (is_transposed_ ? ratio_ : 1);
    const double cycles = outputs * taps_ * (kCyclesForEachWeight + lines_ * kCyclesForEachTap);
    parallel_for(divide_up(end_ - begin_, strip_), cycles, [&](Index first, Index stop) {
      char* buffer = layout_.thread_buffer();
      for (Index start = begin_ + first * strip_; start < std::min(begin_ + stop * strip_, end_); start += strip_) {
        const Index count = std::min(strip_, end_ - start);
        is_transposed_ ? backward(source, target, start, count, buffer) : forward(source, target, start, count, buffer);
      }
    });
  }

 private:
  // On a grid of fractions, rounding may move an output's first input by this much from one strip to another.
  static constexpr Index kDoubt = 1;
  Index margin() const { return taps_ + 2 * kDoubt; }

  // A power of two that keeps sums of float64 in range on the way.
  double headroom() const {
    const double terms = is_transposed_ ? margin() / ratio_ + 1 : taps_;
    return geometry_.source_type == kFloat64 && terms > 1 ? std::ldexp(1, -3 - std::ilogb(terms)) : 1;
  }

  StripTaps weighed(Index start, Index outputs, char* buffer) const {
    const auto doubles = [&](Index at) { return reinterpret_cast<double*>(buffer + at); };
    StripTaps strip = {outputs,
                       0,
                       reinterpret_cast<int32_t*>(buffer + arrays_at_[0]),
                       doubles(weights_at_),
                       doubles(arrays_at_[1]),
                       doubles(arrays_at_[2])};
    interior_.weigh(start, headroom_, strip);
    return strip;
  }

  void forward(const char* source, char* target, Index start, Index count, char* buffer) const {
    const Axis& columns = geometry_.columns;
    StripTaps strip = weighed(start, count, buffer);
    const int32_t lowest = strip.first[0];
    for (Index i = 0; i < count; i++) strip.first[i] -= lowest;
    double* sums = reinterpret_cast<double*>(buffer + sums_at_);
    Planes line(geometry_.batch, 0);
    for (Index number = 0; number < lines_; number++, line.advance()) {
      const Line inputs = {source + line.source + (strip.origin + lowest) * columns.source_stride,
                           columns.source_stride};
      char* written = target + line.target + start * columns.target_stride;
      if (only_copies_) {
        constexpr decltype(&copy_selected<uint8_t>) kCopies[] = {copy_selected<uint8_t>, copy_selected<uint16_t>,
                                                                 copy_selected<uint32_t>, copy_selected<uint64_t>};
        kCopies[std::ilogb(geometry_.source_bytes)](strip, inputs, written, columns.target_stride);
        continue;
      }
      apply_(strip, taps_, staged(inputs, strip.first[count - 1] + taps_, buffer), sums);
      for (Index i = 0; i < count && strip.divisors; i++) sums[i] /= strip.divisors[i];
      store(sums, count, written, buffer);
    }
  }

  // Adds up every output that reaches these inputs. What they give to others falls into the margins.
  void backward(const char* source, char* target, Index start, Index count, char* buffer) const {
    const Axis& columns = geometry_.columns;
    const Index pitch = count + 4 * margin(), origin = start - 2 * margin();
    double* sums = reinterpret_cast<double*>(buffer + sums_at_);
    std::fill_n(sums, lines_ * pitch, 0);
    const Index stop = first_output_from(start + count + kDoubt);
    for (Index output = first_output_from(start - taps_ - kDoubt); output < stop; output += outputs_) {
      StripTaps strip = weighed(output, std::min(outputs_, stop - output), buffer);
      for (Index i = 0; i < strip.outputs; i++) strip.first[i] += int32_t(strip.origin - origin);
      if (taps_ == 1) strip.weights[0] = headroom_;
      for (Index i = 0; i < strip.outputs && strip.divisors; i++) strip.divisors[i] = 1 / strip.divisors[i];
      for (Index k = 0; k < taps_ && strip.divisors; k++) {
        double* __restrict weights = strip.weights + k * strip.outputs;
        for (Index i = 0; i < strip.outputs; i++) weights[i] *= strip.divisors[i];
      }
      Planes line(geometry_.batch, 0);
      for (Index number = 0; number < lines_; number++, line.advance()) {
        const Line gradients = {source + line.source + output * columns.source_stride, columns.source_stride};
        apply_(strip, taps_, staged(gradients, strip.outputs, buffer), sums + number * pitch);
      }
    }
    Planes line(geometry_.batch, 0);
    for (Index number = 0; number < lines_; number++, line.advance())
      store(sums + number * pitch + 2 * margin(), count, target + line.target + start * columns.target_stride, buffer);
  }

  // The first output whose taps start at this input or later.
  Index first_output_from(Index input) const {
    const Index outputs = geometry_.columns.source_size;
    const double guess = (input * interior_.unit + interior_.radius - interior_.start) / interior_.step;
    const Index slack = Index(3 / ratio_) + 3;
    Index low = std::clamp<Index>(Index(guess) - slack, 0, outputs), high = std::min(low + 2 * slack, outputs);
    while (low < high) {
      const Index middle = (low + high) / 2;
      interior_.first_input(middle) < input ? low = middle + 1 : high = middle;
    }
    return low;
  }

  // These elements in the accumulator type.
  Line staged(Line line, Index count, char* buffer) const {
    const Type type = geometry_.source_type;
    const Index bytes = geometry_.source_bytes;
    if (type == accumulator_type(type)) return line;
    if (line.stride != bytes) {
      copy_piece(line.elements, {line.stride, 0}, buffer + spare_at_[0], dense_spacing(1, bytes), count, 1, bytes);
      line.elements = buffer + spare_at_[0];
    }
    scale_line(kernels_.typed[type].sum_lines_from, type, line.elements, buffer + spare_at_[1], count, 1);
    return {buffer + spare_at_[1], sizeof(float)};
  }

  void store(double* sums, Index count, char* target, char* buffer) const {
    // A sum that only its rounding errors take out of range is the largest number.
    const double limit = DBL_MAX * headroom_, undo = 1 / headroom_;
    for (Index i = 0; i < count && headroom_ != 1; i++) {
      const bool is_barely_over = std::abs(sums[i]) > limit && std::abs(sums[i]) <= limit * (1 + 1e-10);
      sums[i] = (is_barely_over ? std::copysign(limit, sums[i]) : sums[i]) * undo;
    }
    store_totals(kernels_, geometry_, peak(geometry_.target_type) != 0, sums,
                 {target, {geometry_.columns.target_stride, 0}, count, 1}, buffer + spare_at_[0],
                 buffer + spare_at_[1]);
  }

  const Kernels& kernels_;
  const Geometry geometry_;
  const Interior interior_;
  const bool is_transposed_;
  const Index begin_, end_, taps_, lines_;
  const double ratio_;  // inputs for each output
  const bool only_copies_;
  const Index outputs_, strip_;  // the most that are weighed at once, and the length of an item of work
  const double headroom_;
  const ApplyTaps apply_;
  BufferLayout layout_;
  Index weights_at_, sums_at_, arrays_at_[3], spare_at_[2];
};

}  // namespace

std::unique_ptr<Step> prepare_without_table(const Kernels& kernels, const Geometry& geometry, Interior interior,
                                            bool is_transposed, Index begin, Index end) {
  return std::make_unique<WithoutTable>(kernels, geometry, std::move(interior), is_transposed, begin, end);
}

}  // namespace cupool
