// Resamples the middle of a few very long lines, whose table would be larger than they are. An item of work is a strip
// of the target. It computes the weights that the strip needs, and uses them on every line.
// The lines go in *bundles*, whose elements are put side by side, so that a vector holds one of each.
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
// A bundle has several vectors only where its lines lie side by side already.
constexpr Index kLanes = kBundledLines, kWidestBundle = 16;
// Lines that lie apart repay their moving only with few inputs for each tap, with most of a vector filled and, since
// doubles are moved one by one, with enough taps for those.
constexpr double kMostBundledInputs = 1.5;
constexpr Index kFewestBundledLines = 3, kFewestTapsOfBundledDoubles = 4;
constexpr double kCyclesForEachWeight = 4, kCyclesForEachTap = 1;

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

// Copies four lines of floats to `count` pixels of four, or back.
template <bool kToPixels>
void transpose_lines(char* lines, Index stride, char* pixels, Index count) {
  typedef uint32_t Four __attribute__((vector_size(kLanes * sizeof(float))));
#if defined(__clang__)
  const auto fronts = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto backs = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
#else
  const auto fronts = [](Four a, Four b) { return __builtin_shuffle(a, b, Four{0, 4, 1, 5}); };
  const auto backs = [](Four a, Four b) { return __builtin_shuffle(a, b, Four{2, 6, 3, 7}); };
#endif
  const Index from = kToPixels ? stride : sizeof(Four), to = kToPixels ? sizeof(Four) : stride;
  for (Index done = 0; done < count; done += kLanes) {
    const Index start = std::min(done, count - kLanes) * sizeof(float);
    // The lines take turns too briefly for the processor to see their next strip coming.
    const uintptr_t upcoming = uintptr_t(lines) + done / kLanes % kLanes * stride + start + count * sizeof(float);
    __builtin_prefetch(reinterpret_cast<char*>(upcoming));
    const char* source = kToPixels ? lines + start : pixels + start * kLanes;
    char* target = kToPixels ? pixels + start * kLanes : lines + start;
    const auto row = [&](Index k) { return read_as<Four>(source + k * from); };
    const Four a = fronts(row(0), row(2)), b = fronts(row(1), row(3)), c = backs(row(0), row(2)),
               d = backs(row(1), row(3));
    write_as(target, fronts(a, b)), write_as(target + to, backs(a, b));
    write_as(target + 2 * to, fronts(c, d)), write_as(target + 3 * to, backs(c, d));
  }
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
        ratio_(interior_.step / interior_.unit),
        only_copies_(taps_ == 1 && !is_transposed && geometry.source_type == geometry.target_type),
        across_(geometry.batch.empty() ? Axis{} : geometry.batch.back()),
        planes_(geometry.batch.begin(), geometry.batch.end() - !geometry.batch.empty()),
        width_(bundle_width()),
        pitch_(width_ > 1 ? round_up(width_, kLanes) : 1),
        bundles_(plane_count(planes_) * divide_up(across_.source_size, width_)),
        outputs_(std::min(std::clamp(kStripWeights / taps_, kFewestOutputs, kMostOutputs),
                          Index(kStripInputs / pitch_ / ratio_) + 1)),
        strip_(is_transposed ? backward_strip() : outputs_),
        headroom_(headroom()),
        apply_((is_transposed ? strip_kernels().scatter : strip_kernels().sum)[width_ > 1]) {
    if (!only_copies_ && (geometry.source_type == kTypeCount || geometry.target_type == kTypeCount))
      throw std::invalid_argument("no kernel sums these types");
    if (is_transposed ? begin < 0 || begin >= end || end > geometry.columns.target_size
                      : !interior_.is_inside(begin, end, geometry.columns))
      throw std::invalid_argument("the range is not in the middle of the axis");
    const Index staged = is_transposed ? outputs_ : Index(outputs_ * ratio_) + 2 * margin();
    weights_at_ = layout_.reserve(outputs_ * taps_ * sizeof(double));
    sums_at_ = layout_.reserve((is_transposed ? bundles_ * (strip_ + 4 * margin()) : strip_) * pitch_ * sizeof(double));
    for (Index& at : arrays_at_) at = layout_.reserve(outputs_ * sizeof(double));
    for (Index& at : spare_at_) at = layout_.reserve(std::max(staged, strip_) * pitch_ * sizeof(double));
  }

  const char* method() const override { return "without table"; }

  void run(const char* source, char* target, char*, char*) const override {
    const double outputs = (end_ - begin_) / (is_transposed_ ? ratio_ : 1);
    const double cycles = outputs * taps_ * (kCyclesForEachWeight + bundles_ * pitch_ * kCyclesForEachTap);
    parallel_for(divide_up(end_ - begin_, strip_), cycles, [&](Index first, Index stop) {
      char* buffer = layout_.thread_buffer();
      for (Index start = begin_ + first * strip_; start < std::min(begin_ + stop * strip_, end_); start += strip_) {
        const Index count = std::min(strip_, end_ - start);
        is_transposed_ ? backward(source, target, start, count, buffer) : forward(source, target, start, count, buffer);
      }
    });
  }

 private:
  static constexpr Index kDoubt = Interior::kDoubt;
  Index margin() const { return taps_ + 2 * kDoubt; }

  const StripKernels& strip_kernels() const { return accumulator_kernels(kernels_, geometry_.source_type).strips; }
  bool lies_side_by_side() const { return std::abs(across_.source_stride) < std::abs(geometry_.columns.source_stride); }

  Index bundle_width() const {
    if (only_copies_) return 1;
    if (lies_side_by_side()) return std::min(across_.source_size, kWidestBundle);
    const bool is_worth_moving = ratio_ <= kMostBundledInputs * taps_ && across_.source_size >= kFewestBundledLines &&
                                 (geometry_.source_type != kFloat64 || taps_ >= kFewestTapsOfBundledDoubles);
    return is_worth_moving ? std::min(across_.source_size, kLanes) : 1;
  }

  Index backward_strip() const {
    const Index fitting = std::min(Index(outputs_ * ratio_) - 2 * margin(), kBackwardInputs / pitch_);
    return std::max(fitting, kWindowsInStrip * margin());
  }

  // Calls `visit(source, target, width, number)` with the offsets of each bundle.
  template <class Visit>
  void for_each_bundle(const Visit& visit) const {
    Planes plane(planes_, 0);
    for (Index number = 0; number < bundles_; plane.advance()) {
      for (Index line = 0; line < across_.source_size; line += width_, number++) {
        visit(plane.source + line * across_.source_stride, plane.target + line * across_.target_stride,
              std::min(width_, across_.source_size - line), number);
      }
    }
  }

  void apply(const StripTaps& strip, Line pixels, Index width, double* sums) const {
    for (Index line = 0; line < width; line += kLanes) {
      const char* elements = pixels.elements + line * accumulator_bytes(geometry_.source_type);
      apply_({strip, taps_, elements, pixels.stride, sums + line, pitch_, headroom_});
    }
  }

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
    interior_.weigh(start, is_transposed_ ? 1 : headroom_, strip);
    if (taps_ == 1 && !only_copies_) std::fill_n(strip.weights, outputs, 1);
    return strip;
  }

  void forward(const char* source, char* target, Index start, Index count, char* buffer) const {
    const Axis& columns = geometry_.columns;
    StripTaps strip = weighed(start, count, buffer);
    const int32_t lowest = strip.first[0];
    for (Index i = 0; i < count; i++) strip.first[i] -= lowest;
    double* sums = reinterpret_cast<double*>(buffer + sums_at_);
    for_each_bundle([&](Index from, Index to, Index width, Index) {
      const char* inputs = source + from + (strip.origin + lowest) * columns.source_stride;
      char* written = target + to + start * columns.target_stride;
      if (only_copies_) {
        constexpr decltype(&copy_selected<uint8_t>) kCopies[] = {copy_selected<uint8_t>, copy_selected<uint16_t>,
                                                                 copy_selected<uint32_t>, copy_selected<uint64_t>};
        return kCopies[std::ilogb(geometry_.source_bytes)](strip, {inputs, columns.source_stride}, written,
                                                           columns.target_stride);
      }
      apply(strip, staged(inputs, strip.first[count - 1] + taps_, width, buffer), width, sums);
      store(sums, count, width, written, buffer);
    });
  }

  // Adds up every output that reaches these inputs. What they give to others falls into the margins.
  void backward(const char* source, char* target, Index start, Index count, char* buffer) const {
    const Axis& columns = geometry_.columns;
    const Index length = (count + 4 * margin()) * pitch_, origin = start - 2 * margin();
    const Index first = first_output_from(start - taps_ - kDoubt), stop = first_output_from(start + count + kDoubt);
    // Where one turn weighs all the outputs, the bundles share their sums, which then stay in the cache.
    const Index spacing = stop - first > outputs_ ? length : 0;
    for (Index output = first; output == first || output < stop; output += outputs_) {
      StripTaps strip = weighed(output, std::min(outputs_, stop - output), buffer);
      for (Index i = 0; i < strip.outputs; i++) strip.first[i] += int32_t(strip.origin - origin);
      for_each_bundle([&](Index from, Index to, Index width, Index number) {
        double* sums = reinterpret_cast<double*>(buffer + sums_at_) + number * spacing;
        if (output == first) std::fill_n(sums, length, 0);
        if (output < stop)
          apply(strip, staged(source + from + output * columns.source_stride, strip.outputs, width, buffer), width,
                sums);
        if (output + outputs_ >= stop)
          store(sums + 2 * margin() * pitch_, count, width, target + to + start * columns.target_stride, buffer);
      });
    }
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

  // So many elements of a bundle's lines, in the accumulator type and side by side.
  Line staged(const char* elements, Index count, Index width, char* buffer) const {
    const Type type = geometry_.source_type;
    const Index bytes = geometry_.source_bytes, wide = accumulator_bytes(type);
    Spacing spacing = {geometry_.columns.source_stride, across_.source_stride};
    if (width_ == 1 && bytes == wide) return {elements, spacing.column};
    char *pixels = buffer + spare_at_[0], *spare = buffer + spare_at_[1];
    const auto widen = [&](const char* from, char* to, Index length) {
      scale_line(kernels_.typed[type].sum_lines_from, type, from, to, length, 1);
    };
    if (pitch_ == kLanes && spacing.column == bytes && wide == sizeof(float) && count >= kLanes) {
      if (bytes != wide || width < kLanes) {
        for (Index i = 0; i < kLanes; i++)
          widen(elements + std::min(i, width - 1) * spacing.channel, spare + i * count * wide, count);
        elements = spare, spacing.channel = count * wide;
      }
      transpose_lines<true>(const_cast<char*>(elements), spacing.channel, pixels, count);
      return {pixels, kLanes * wide};
    }
    if (bytes == wide || !is_dense(spacing, count, width, bytes)) {
      char* dense = bytes == wide ? pixels : spare;
      copy_piece(elements, spacing, dense, dense_spacing(width, bytes), count, width, bytes);
      elements = dense;
    }
    if (bytes != wide) widen(elements, pixels, count * width);
    std::memset(pixels + count * width * wide, 0, kLanes * wide);  // The last pixel's vector reads on.
    return {pixels, width * wide};
  }

  // A sum that only its rounding errors take out of range is the largest number.
  void undo_headroom(double* sums, Index count) const {
    const double limit = DBL_MAX * headroom_, undo = 1 / headroom_;
    const auto bits_of = [](double value) { return read_as<int64_t>(reinterpret_cast<const char*>(&value)); };
    int64_t room = 0;  // negative if any sum is over the limit. Compared as integers, they make a vector loop.
    for (Index i = 0; i < count; i++) room |= bits_of(limit) - bits_of(std::abs(sums[i]));
    for (Index i = 0; room < 0 && i < count; i++) {
      if (std::abs(sums[i]) <= limit * (1 + 1e-10)) sums[i] = std::clamp(sums[i], -limit, limit);
    }
    for (Index i = 0; i < count; i++) sums[i] *= undo;
  }

  void store(double* sums, Index count, Index width, char* target, char* buffer) const {
    if (headroom_ != 1) undo_headroom(sums, count * pitch_);
    const Type type = geometry_.target_type;
    const Index bytes = geometry_.target_bytes;
    const Spacing spacing = {geometry_.columns.target_stride, across_.target_stride};
    char *pixels = buffer + spare_at_[0], *spare = buffer + spare_at_[1], *other_spare = buffer + spare_at_[2];
    const auto round_to = [&](Type rounded, TargetPiece piece) {
      Geometry types = {};
      types.source_type = geometry_.source_type, types.target_type = rounded;
      types.target_bytes = piece.corner == target ? bytes : piece.spacing.channel;
      store_totals(kernels_, types, peak(type) != 0, sums, piece, spare, other_spare);
    };
    if (width_ == 1 || (width == pitch_ && lies_side_by_side())) return round_to(type, {target, spacing, count, width});
    if (pitch_ != kLanes || spacing.column != bytes || type == kFloat64 || count < kLanes) {
      round_to(type, {pixels, dense_spacing(pitch_, bytes), count, pitch_});
      return copy_piece(pixels, dense_spacing(pitch_, bytes), target, spacing, count, width, bytes);
    }
    round_to(kFloat32, {pixels, dense_spacing(kLanes, sizeof(float)), count, kLanes});
    if (type == kFloat32 && width == kLanes) return transpose_lines<false>(target, spacing.channel, pixels, count);
    const Index stride = count * sizeof(float);
    transpose_lines<false>(spare, stride, pixels, count);
    for (Index i = 0; i < width; i++)
      scale_line(kernels_.typed[type].sum_lines_to, type, spare + i * stride, target + i * spacing.channel, count, 1);
  }

  const Kernels& kernels_;
  const Geometry geometry_;
  const Interior interior_;
  const bool is_transposed_;
  const Index begin_, end_, taps_;
  const double ratio_;  // inputs for each output
  const bool only_copies_;
  const Axis across_;  // the innermost of the batch, whose lines are bundled
  const std::vector<Axis> planes_;
  const Index width_, pitch_, bundles_;  // the most lines of a bundle, and that in whole vectors
  const Index outputs_, strip_;          // the most that are weighed at once, and the length of an item of work
  const double headroom_;
  void (*const apply_)(const StripSums&);
  BufferLayout layout_;
  Index weights_at_, sums_at_, arrays_at_[3], spare_at_[3];
};

}  // namespace

std::unique_ptr<Step> prepare_without_table(const Kernels& kernels, const Geometry& geometry, Interior interior,
                                            bool is_transposed, Index begin, Index end) {
  return std::make_unique<WithoutTable>(kernels, geometry, std::move(interior), is_transposed, begin, end);
}

}  // namespace cupool
