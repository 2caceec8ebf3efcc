// Two tables on uint8 pixels of a few channels, in int16 fixed point: a vertical pass into 16 bits, and then a
// horizontal one on a transposed tile.
//
// Its tables are the given ones rounded, with nothing laid out by lane, so a photo of a new size costs little more than
// one of a known size. The second pass uses the kernel of the image functions, on pairs of pixels.
#include "ragged/image_passes.h"
#include "resample/methods.h"
#include "resample/vertical/short_rows.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Of the 0.1 that an integer result may be off before it is rounded.
constexpr double kAllowedError = 0.095;
// An int16 between the passes has room for so much overshoot, and so has an int32 with kFractionBits.
constexpr double kLargestGain = 1.95;
// A horizontal first pass with shuffles is faster, unless the rows shrink with so many taps, or unless the lines
// between the passes are at most so many times as large as that one's.
constexpr Index kFewestRowTaps = 4;
constexpr double kMostBetween = 1.1, kMostBetweenForTwoTaps = 0.5;
// Longer rows are cut into panels, whose lines stay in the second-level cache.
constexpr Index kPanelElements = 1 << 14;
constexpr double kCyclesForEachTap = 0.15;

// A tile has the pairs of pixels that start on even ones. Where there are more outputs than inputs, it pays to load the
// odd ones too, if that spares each output a pair.
Index tile_alignment(const Taps& columns) {
  return columns.out_size > columns.in_size && most_pairs(columns, 1) < most_pairs(columns, 2) ? 1 : 2;
}

template <class Rows>
class FixedPointPasses final : public Step {
 public:
  explicit FixedPointPasses(const Problem& problem)
      : kernels_(problem.kernels.images),
        geometry_(problem.geometry),
        lanes_(problem.kernels.floats.lanes),
        vector_bytes_(lanes_ * sizeof(float)),
        channels_(geometry_.channels.source_size),
        length_(geometry_.columns.source_size * channels_),
        alignment_(tile_alignment(problem.columns)),
        columns_(problem.columns, kFractionBits - Rows::kFewestBits, alignment_),
        between_bits_(std::min(kMostBitsBetween, kFractionBits - columns_.bits)),
        rows_(problem.rows, between_bits_) {
    const double taps = double(problem.row_summary.taps) * length_ +
                        double(problem.column_summary.taps) * channels_ * problem.rows.out_size;
    cycles_ = plane_count(geometry_.batch) * taps * kCyclesForEachTap;
    if (meets_tolerance()) cut_strips();
  }

  bool meets_tolerance() const {
    const int bits = between_bits_ + columns_.bits;
    return bits > 16 &&
           std::max(rows_.gain(), std::ldexp(rows_.gain() * columns_.gain, bits - kFractionBits)) < kLargestGain &&
           rows_.error() * columns_.gain + UINT8_MAX * rows_.gain() * columns_.error <= kAllowedError;
  }

  // An item of work is a band of a panel: an output row for each lane.
  void run(const char* source, char* target, char*, char*) const override {
    const Index bands = divide_up(geometry_.rows.target_size, lanes_), each = plane_count(geometry_.batch) * bands;
    parallel_for(panels_.size() * each, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(geometry_.batch, begin % each / bands);
      for (Index item = begin, band = begin % bands; item < end; item++) {
        run_band(panels_[item / each], source + planes.source, target + planes.target, band * lanes_,
                 band > 0 && item > begin, buffer);
        if (++band == bands) band = 0, planes.advance();
      }
    });
  }

  const char* method() const override { return Rows::kMethod; }
  Index table_size() const override {
    return rows_.table_size() + columns_.size() + bytes_of(places_) + bytes_of(panels_) + bytes_of(strips_);
  }

 private:
  // The pairs of pixels that the outputs from x to `stop` read.
  Strip strip_of(Index x, Index stop) const {
    Index low = columns_.first[x], high = 0;
    for (Index i = x; i < stop; i++) {
      low = std::min<Index>(low, columns_.first[i]);
      high = std::max<Index>(high, columns_.first[i] + columns_.count[i]);
    }
    return {x, stop - x, low / 2, divide_up(high, 2) - low / 2};
  }

  // Returns the most inputs of a piece. Since a tile is stored in vectors, the last piece takes a shorter rest with it.
  Index cut(Index each, std::vector<Strip>& pieces) const {
    const Index outputs = geometry_.columns.target_size;
    Index widest = 0;
    for (Index x = 0; x < outputs; x += pieces.back().outputs) {
      pieces.push_back(strip_of(x, outputs - x < each + vector_bytes_ ? outputs : x + each));
      widest = std::max(widest, pieces.back().inputs);
    }
    return widest;
  }

  void cut_strips() {
    const Index outputs = geometry_.columns.target_size, pairs = divide_up(geometry_.columns.source_size, alignment_);
    const Index vectors_for_each = divide_up(4 * pairs * channels_ + outputs * channels_, 4 * outputs);
    strip_ = round_up(divide_up(kStripBytes / vector_bytes_, vectors_for_each), vector_bytes_);
    const Index panels = divide_up(std::max(length_, outputs * channels_), kPanelElements);
    const Index panel = round_up(divide_up(outputs, panels), strip_);
    odd_pairs_ = cut(strip_, strips_) + columns_.pairs + lanes_;
    places_.resize(outputs);
    for (Index x = 0; x < outputs; x++)
      places_[x] = int32_t(columns_.first[x] / 2 + columns_.first[x] % 2 * odd_pairs_);
    line_stride_ = BufferLayout::padded(cut(panel, panels_) * channels_ * sizeof(int32_t) + 2 * vector_bytes_);
    result_stride_ = BufferLayout::padded(std::min(panel + vector_bytes_, outputs) * channels_);
    lines_at_ = layout_.reserve((lanes_ + 1) * line_stride_);
    results_at_ = layout_.reserve(lanes_ * result_stride_);
    tile_at_ = layout_.reserve(2 / alignment_ * odd_pairs_ * channels_ * vector_bytes_);
    bytes_at_ = layout_.reserve((std::min(strip_, outputs) + 2 * vector_bytes_) * channels_ * lanes_);
  }

  // The lanes past the last row sum whatever the buffer holds.
  void run_band(const Strip& panel, const char* source, char* target, Index top, bool goes_on, char* buffer) const {
    const Axis& axis = geometry_.rows;
    const Index count = std::min(lanes_, axis.target_size - top), left = panel.first_output;
    const Index end = std::clamp(2 * (panel.first_input + panel.inputs) * channels_, vector_bytes_, length_);
    const Index begin = std::min(2 * panel.first_input * channels_, end - vector_bytes_);
    const Index direct = has_dense_target_rows(geometry_) ? count : 0;
    char *lines = buffer + lines_at_, *tile = buffer + tile_at_, *bytes = buffer + bytes_at_, *results[kMostTileLines];
    target += top * axis.target_stride + left * geometry_.columns.target_stride;
    for (Index i = 0; i < lanes_; i++)
      results[i] = i < direct ? target + i * axis.target_stride : buffer + results_at_ + i * result_stride_;

    rows_.run(kernels_.shorts, {source + begin, axis.source_stride, end - begin, top, count, lines, line_stride_,
                                lines + lanes_ * line_stride_, goes_on});
    for (Index x = left; x < left + panel.outputs; x += strips_[x / strip_].outputs) {
      const Strip& strip = strips_[x / strip_];
      const Index origin = strip.first_input * channels_;
      for (Index odd = 0; odd < 2 / alignment_; odd++) {
        kernels_.shorts.load_tile[channels_ - 1](lines + (2 * origin + odd * channels_ - begin) * sizeof(int16_t),
                                                 line_stride_, strip.inputs,
                                                 tile + odd * odd_pairs_ * channels_ * vector_bytes_);
      }
      kernels_.shorts.sum_pixels[channels_ - 1](
          {tile, origin, &places_[x], nullptr, reinterpret_cast<const int32_t*>(columns_.run(x)), columns_.pairs,
           strip.outputs, between_bits_ + columns_.bits},
          bytes);
      kernels_.bytes.store_tile(bytes, strip.outputs * channels_, results, (x - left) * channels_);
    }
    for (Index i = direct; i < count; i++) {
      copy_piece(results[i], dense_spacing(channels_, 1), target + i * axis.target_stride, target_spacing(geometry_),
                 panel.outputs, channels_, 1);
    }
  }

  const ImageKernels& kernels_;
  const Geometry geometry_;
  double cycles_;
  const Index lanes_, vector_bytes_, channels_, length_, alignment_;
  const FixedPointTable columns_;
  const int between_bits_;
  const Rows rows_;
  Index odd_pairs_;              // where they start in a tile
  std::vector<int32_t> places_;  // each output's first pair, as if the tile held the whole row
  // A panel's rows are summed at once, and then go through the tile a strip at a time. Their inputs count pairs.
  std::vector<Strip> panels_, strips_;
  Index strip_;  // outputs of a strip
  BufferLayout layout_;
  Index line_stride_, result_stride_, lines_at_, results_at_, tile_at_, bytes_at_;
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
  const double between = double(rows.out_size) * columns.in_size / (double(down.needed) * columns.out_size);
  const bool filters_rows = rows.step && ((rows.in_size >= rows.out_size && down.longest >= kFewestRowTaps) ||
                                          between <= (down.longest > 2 ? kMostBetween : kMostBetweenForTwoTaps));
  // It sums whole rows and whole tiles, and every run of columns as far as the longest.
  const bool wastes_little = rows.out_size >= 2 * lanes && 8 * across.needed >= 7 * columns.in_size &&
                             across.longest > 1 && across.longest * columns.out_size <= 2 * across.taps;
  const bool has_fit_runs =
      std::min(down.shortest, across.shortest) > 0 && std::max(down.longest, across.longest) <= kLongestByteRun;
  return has_kernel && filters_rows && wastes_little && has_fit_runs;
}

template <class Rows>
std::unique_ptr<Step> prepare_if_accurate(const Problem& problem) {
  auto step = std::make_unique<FixedPointPasses<Rows>>(problem);
  return step->meets_tolerance() ? std::move(step) : nullptr;
}

}  // namespace

std::unique_ptr<Step> prepare_int16_fixed_point(const Problem& problem) {
  if (!suits_fixed_point(problem)) return nullptr;
  auto step = MomentRows::suits(problem.rows) ? prepare_if_accurate<MomentRows>(problem) : nullptr;
  return step ? std::move(step) : prepare_if_accurate<PairedRows>(problem);
}

}  // namespace cupool
