// Two tables on uint8 pixels of a few channels, in int16 fixed point: a vertical pass into 16 bits, and then a
// horizontal one on a transposed tile.
//
// Its tables are the given ones rounded, with nothing laid out by lane, so a photo of a new size costs little more than
// one of a known size. The second pass uses the kernel of the image functions, on pairs of pixels.
#include <cmath>
#include <cstring>

#include "ragged/image_passes.h"
#include "resample/methods.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Of the 0.1 that an integer result may be off before it is rounded.
constexpr double kAllowedError = 0.095;
// Of fraction between the passes. Leaves an int16 room for overshoot up to kLargestGain.
constexpr int kMostBitsBetween = 6;
constexpr double kLargestGain = 1.95;
// More would leave too few of an int32's bits for the fraction between the passes.
constexpr int kMostColumnBits = 17;
// With fewer vertical taps than this, a horizontal first pass with shuffles is faster.
constexpr Index kFewestRowTaps = 4;
// Longer rows are cut into panels, whose lines stay in the second-level cache.
constexpr Index kPanelElements = 1 << 14;
constexpr double kCyclesForEachTap = 0.15;

// A table with int16 weights.
struct FixedPointTable {
  // With `is_paired`, `first` and `count` are in pairs of inputs.
  FixedPointTable(const Taps& taps, Index longest, int most_bits, bool is_paired)
      : first(taps.out_size),
        count(taps.out_size),
        pitch(round_up(longest + is_paired, 2)),
        weights(taps.out_size * pitch) {
    double largest = 0x1p-32;
    for (Index i = 0; i < taps.weight_count; i++) largest = std::max(largest, std::abs(taps.weights[i]));
    bits = std::min(std::ilogb(INT16_MAX / largest), most_bits);
    const double factor = std::ldexp(1, bits);
    for (Index i = 0; i < taps.out_size; i++) {
      const Index length = taps.count[i], lead = is_paired ? taps.first[i] % 2 : 0;
      first[i] = int32_t(taps.first[i] >> is_paired);
      count[i] = int32_t(is_paired ? divide_up(lead + length, 2) : length);
      int16_t* run = &weights[i * pitch + lead];
      const double* given = taps.weights + taps.offset[i];
      double magnitudes = 0, errors = 0, net_error = 0;
      for (Index k = 0, step = taps.step; k < length; k++) {
        const double weight = given[k * step] * factor;
        const int32_t whole = int32_t(weight + std::copysign(0.5, weight));
        run[k] = int16_t(whole);
        magnitudes += std::abs(weight), errors += std::abs(whole - weight), net_error += whole - weight;
      }
      gain = std::max(gain, magnitudes);
      error = std::max(error, errors + std::abs(net_error));
    }
    gain /= factor;
    error /= 2 * factor;
  }

  Index size() const { return bytes_of(first) + bytes_of(count) + bytes_of(weights); }

  std::vector<int32_t> first, count;
  Index pitch;
  std::vector<int16_t> weights;  // `pitch` for each output, with zeros around its run
  int bits;                      // of the weights' fraction
  double gain = 0;               // the largest sum of a run's magnitudes
  double error = 0;              // the most that the rounding changes a sum of inputs between 0 and 1
};

class FixedPointPasses final : public Step {
 public:
  explicit FixedPointPasses(const Problem& problem)
      : kernels_(problem.kernels.images),
        geometry_(problem.geometry),
        lanes_(problem.kernels.floats.lanes),
        vector_bytes_(lanes_ * sizeof(float)),
        channels_(geometry_.channels.source_size),
        length_(geometry_.columns.source_size * channels_),
        rows_(problem.rows, problem.row_summary.longest, kFractionBits, false),
        columns_(problem.columns, problem.column_summary.longest, kMostColumnBits, true),
        longest_(*std::max_element(columns_.count.begin(), columns_.count.end())),
        between_bits_(std::min(kMostBitsBetween, kFractionBits - columns_.bits)) {
    const double taps = double(problem.row_summary.taps) * length_ +
                        double(problem.column_summary.taps) * channels_ * problem.rows.out_size;
    cycles_ = plane_count(geometry_.batch) * taps * kCyclesForEachTap;
    if (!meets_tolerance()) return;
    finish_column_weights();
    cut_strips();
  }

  bool meets_tolerance() const {
    const double between = UINT8_MAX * rows_.error + std::ldexp(0.5, -between_bits_);
    return std::min(rows_.bits, columns_.bits) > kMostBitsBetween &&
           std::max({rows_.gain, columns_.gain, rows_.gain * columns_.gain}) < kLargestGain &&
           between * columns_.gain + UINT8_MAX * rows_.gain * columns_.error <= kAllowedError;
  }

  // An item of work is a band of a panel: an output row for each lane.
  void run(const char* source, char* target, char*, char*) const override {
    const Index bands = divide_up(geometry_.rows.target_size, lanes_), each = plane_count(geometry_.batch) * bands;
    parallel_for(panels_.size() * each, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(geometry_.batch, begin % each / bands);
      for (Index band = begin % bands; begin < end; begin++) {
        run_band(panels_[begin / each], source + planes.source, target + planes.target, band * lanes_, buffer);
        if (++band == bands) band = 0, planes.advance();
      }
    });
  }

  const char* method() const override { return "int16 fixed point"; }
  Index table_size() const override {
    return rows_.size() + columns_.size() + bytes_of(column_weights_) + bytes_of(panels_) + bytes_of(strips_);
  }

 private:
  void finish_column_weights() {
    column_weights_.resize(columns_.first.size() * (longest_ + 1));
    for (size_t i = 0; i < columns_.first.size(); i++) {
      int32_t* run = &column_weights_[i * (longest_ + 1)];
      run[0] = 1 << (between_bits_ + columns_.bits - 1);
      std::memcpy(run + 1, &columns_.weights[i * columns_.pitch], longest_ * sizeof *run);
    }
    columns_.weights = std::vector<int16_t>();
  }

  // The pairs of pixels that the outputs from x to `stop` read.
  Strip strip_of(Index x, Index stop) const {
    Index low = columns_.first[x], high = 0;
    for (Index i = x; i < stop; i++) {
      low = std::min<Index>(low, columns_.first[i]);
      high = std::max<Index>(high, columns_.first[i] + columns_.count[i]);
    }
    return {x, stop - x, low, high - low};
  }

  void cut_strips() {
    const Index outputs = geometry_.columns.target_size, pairs = divide_up(geometry_.columns.source_size, 2);
    const Index vectors_for_each = divide_up(pairs * channels_, outputs) + channels_;
    strip_ = round_up(divide_up(kStripBytes / vector_bytes_, vectors_for_each), vector_bytes_);
    const Index panels = divide_up(std::max(length_, outputs * channels_), kPanelElements);
    const Index panel = round_up(divide_up(outputs, panels), strip_);
    Index widest_strip = 0, widest_panel = 0;
    for (Index x = 0; x < outputs; x += strip_) {
      strips_.push_back(strip_of(x, std::min(x + strip_, outputs)));
      widest_strip = std::max(widest_strip, strips_.back().inputs);
    }
    for (Index x = 0; x < outputs; x += panel) {
      panels_.push_back(strip_of(x, std::min(x + panel, outputs)));
      widest_panel = std::max(widest_panel, panels_.back().inputs);
    }
    line_stride_ = BufferLayout::padded(widest_panel * channels_ * sizeof(int32_t) + 2 * vector_bytes_);
    result_stride_ = BufferLayout::padded(std::min(panel, outputs) * channels_);
    lines_at_ = layout_.reserve(lanes_ * line_stride_);
    results_at_ = layout_.reserve(lanes_ * result_stride_);
    tile_at_ = layout_.reserve(((widest_strip + longest_) * channels_ + lanes_) * vector_bytes_);
    sums_at_ = layout_.reserve((std::min(strip_, outputs) * channels_ + vector_bytes_) * vector_bytes_);
  }

  // The lanes past the last row sum whatever the buffer holds.
  void run_band(const Strip& panel, const char* source, char* target, Index top, char* buffer) const {
    const Axis& axis = geometry_.rows;
    const Index count = std::min(lanes_, axis.target_size - top), left = panel.first_output;
    const Index end = std::clamp(2 * (panel.first_input + panel.inputs) * channels_, vector_bytes_, length_);
    const Index begin = std::min(2 * panel.first_input * channels_, end - vector_bytes_);
    char *lines = buffer + lines_at_, *tile = buffer + tile_at_, *sums = buffer + sums_at_, *results[kMostTileLines];
    for (Index i = 0; i < lanes_; i++) results[i] = buffer + results_at_ + i * result_stride_;

    for (Index y = top; y < top + count; y++) {
      kernels_.shorts.sum_rows({source + rows_.first[y] * axis.source_stride + begin, axis.source_stride,
                                &rows_.weights[y * rows_.pitch], rows_.count[y], end - begin,
                                lines + (y - top) * line_stride_, rows_.bits - between_bits_});
    }
    for (Index x = left; x < left + panel.outputs; x += strip_) {
      const Strip& strip = strips_[x / strip_];
      const Index origin = strip.first_input * channels_;
      const int32_t* weights = &column_weights_[x * (longest_ + 1)];
      kernels_.shorts.load_tile[channels_ - 1](lines + (2 * origin - begin) * sizeof(int16_t), line_stride_,
                                               strip.inputs, tile);
      kernels_.bytes.sum_pixels[channels_ - 1](
          {tile, origin, &columns_.first[x], &columns_.count[x], weights, longest_, strip.outputs}, sums);
      kernels_.bytes.store_tile(sums, between_bits_ + columns_.bits, strip.outputs * channels_, results,
                                (x - left) * channels_);
    }
    target += top * axis.target_stride + left * geometry_.columns.target_stride;
    for (Index i = 0; i < count; i++) {
      copy_piece(results[i], dense_spacing(channels_, 1), target + i * axis.target_stride, target_spacing(geometry_),
                 panel.outputs, channels_, 1);
    }
  }

  const ImageKernels& kernels_;
  const Geometry geometry_;
  double cycles_;
  const Index lanes_, vector_bytes_, channels_, length_;
  FixedPointTable rows_, columns_;
  const Index longest_;  // run along the columns, in pairs
  const int between_bits_;
  std::vector<int32_t> column_weights_;  // as sum_pixels takes them
  // A panel's rows are summed at once, and then go through the tile a strip at a time. Their inputs count pairs.
  std::vector<Strip> panels_, strips_;
  Index strip_;  // outputs of a strip
  BufferLayout layout_;
  Index line_stride_, result_stride_, lines_at_, results_at_, tile_at_, sums_at_;
};

bool suits_fixed_point(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Index lanes = problem.kernels.floats.lanes, channels = geometry.channels.source_size;
  const Taps &rows = problem.rows, &columns = problem.columns;
  const Summary &down = problem.row_summary, &across = problem.column_summary;
  const bool has_kernel = problem.kernels.images.shorts.sum_rows && geometry.source_type == kUint8 &&
                          geometry.target_type == kUint8 && channels <= kMostChannels &&
                          has_dense_source_rows(geometry) &&
                          std::min(columns.in_size, columns.out_size) * channels >= 4 * lanes;
  const bool filters_rows = rows.step && rows.in_size >= rows.out_size && down.longest >= kFewestRowTaps;
  // It sums whole rows and whole tiles, and every run of columns as far as the longest.
  const bool wastes_little = rows.out_size >= 2 * lanes && 8 * across.needed >= 7 * columns.in_size &&
                             across.longest > 1 && across.longest * columns.out_size <= 2 * across.taps;
  const bool has_fit_runs =
      std::min(down.shortest, across.shortest) > 0 && std::max(down.longest, across.longest) <= kLongestByteRun;
  return has_kernel && filters_rows && wastes_little && has_fit_runs;
}

}  // namespace

std::unique_ptr<Step> prepare_int16_fixed_point(const Problem& problem) {
  if (!suits_fixed_point(problem)) return nullptr;
  auto step = std::make_unique<FixedPointPasses>(problem);
  return step->meets_tolerance() ? std::move(step) : nullptr;
}

}  // namespace cupool
