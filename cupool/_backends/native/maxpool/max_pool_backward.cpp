// The backward of a max. An item of work owns a *band* of the target: consecutive places, of some channels, in one
// plane or a few small ones. It clears sums for them, adds the gradients of all windows that reach into the band, in
// the order of its axes, and writes the sums out unless they are the target itself. So no two threads add to one
// element.
#include <cstring>

#include "maxpool/flat_indices.h"
#include "maxpool/gradient_runs.h"
#include "maxpool/scatter.h"
#include "runtime/overflow.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Sums that fit the first-level cache, and as many as the second holds where a smaller band would visit too many
// windows.
constexpr Index kBandElements = 4096, kLargestBand = 65536, kFewestGradientsInBand = 256;
// Along an axis outside the bands' own, a window is visited for each of its taps. Where more windows than this share an
// input, the bands are slices of that axis instead, and may be as large as the second number.
constexpr Index kMostVisits = 4, kLargestOverlappedBand = 1 << 22;
// A band reaches this many times as far as the windows overlap, so that few of them are visited twice. The second
// holds even where it then outgrows the cache.
constexpr Index kReachForEachOverlap = 8, kLeastReachForEachOverlap = 2;
// Channels are divided only in pieces of some cache lines.
constexpr Index kFewestChannels = 64;
// A wider pixel uses its cache lines well in any order of the axes.
constexpr Index kMostRenumberedChannels = 15;
// Gradients that are converted or decoded at once.
constexpr Index kPieceElements = GradientRuns::kConvertedGradients;
// Positions are looked up while their table fits the first-level cache.
constexpr double kMostListedTaps = 4096;
// Planes of up to this many elements take turns, in a group of at least so many: their rows are too short to run along.
constexpr Index kLargestSmallPlane = 400, kFewestSmallPlanes = 8;
// With this many inputs for each window, converting their sums takes longer than storing halves as they are. The second
// is for windows that overlap.
constexpr Index kFewestInputsOfSparse = 4, kFewestInputsOfColliding = 40;
constexpr double kCyclesForEachGradient = 3, kCyclesForEachSum = 0.4;

// For each piece of `size` inputs, a range that holds all outputs whose windows reach into it.
std::vector<Range> outputs_reaching(const Windows& table, Index in_size, Index size) {
  const Index outputs = table.list.size();
  std::vector<Range> ranges(divide_up(in_size, size), {outputs, 0});
  Index piece = 0;
  for (Index i = 0; i < outputs; i++) {
    if (table.list[i].count == 0) continue;
    for (; piece * size < table.end_of(table.list[i]); piece++) ranges[piece].begin = i;
  }
  piece = ranges.size() - 1;
  for (Index i = outputs - 1; i >= 0; i--) {
    if (table.list[i].count == 0) continue;
    for (; piece >= 0 && (piece + 1) * size > table.list[i].first; piece--) ranges[piece].end = i + 1;
  }
  return ranges;
}

bool has_empty_window(const Windows& table) {
  return std::any_of(table.list.begin(), table.list.end(), [](Window window) { return window.count == 0; });
}

// The most windows that share an input.
Index most_overlapping(const Windows& table, Index in_size) {
  Index most = 1;
  if (table.dilation > 1) {
    std::vector<Index> sharing(in_size);  // at first, the change from one dilation before
    for (const Window window : table.list) {
      const Index beyond = window.first + window.count * table.dilation;
      sharing[window.first]++;
      if (beyond < in_size) sharing[beyond]--;
    }
    for (Index i = table.dilation; i < in_size; i++) sharing[i] += sharing[i - table.dilation];
    return std::max(most, *std::max_element(sharing.begin(), sharing.end()));
  }
  for (Index i = 0, oldest = 0; i < Index(table.list.size()); i++) {
    if (table.list[i].count == 0) continue;
    while (table.end_of(table.list[oldest]) <= table.list[i].first) oldest++;
    most = std::max(most, i - oldest + 1);
  }
  return most;
}

// The most gradients that one input gets.
double most_terms(const IndexedGeometry& geometry, const std::vector<Windows>& tables) {
  double terms = 1;
  for (size_t i = 0; i < tables.size(); i++) terms *= most_overlapping(tables[i], geometry.spatial[i].target_size);
  return terms;
}

// Whether halves go as in collisions.h.
bool moves_bits(const IndexedGeometry& geometry, double terms) {
  const Index fewest_inputs = terms == 1 ? kFewestInputsOfSparse : kFewestInputsOfColliding;
  return geometry.bytes == 2 && product(geometry.spatial, &AuxAxis::target_size) >=
                                    fewest_inputs * product(geometry.spatial, &AuxAxis::source_size);
}

// The axes in the order in which flat indices number them, with the strides of places.
std::vector<AuxAxis> numbered_axes(const std::vector<AuxAxis>& spatial, const Digits& digits,
                                   const std::vector<Index>& units) {
  std::vector<AuxAxis> axes;
  for (auto i = digits.rbegin(); i != digits.rend(); ++i) axes.push_back({1, spatial[*i].target_size, 0, units[*i]});
  return axes;
}

class MaxPoolBackward final : public Step {
 public:
  MaxPoolBackward(const IndexedKernels& kernels, const IndexedGeometry& geometry, std::vector<Windows> tables,
                  Digits digits, bool sums_in_double = false)
      : Step(Aux::kRead),
        kernels_(kernels),
        geometry_(geometry),
        planes_(pop_or_unit(geometry_.batch)),
        terms_(most_terms(geometry, tables)),
        staging_(moves_bits(geometry, terms_) ? Staging(kernels, geometry.bytes) : Staging(kernels, geometry.type)),
        tables_(std::move(tables)),
        digits_(std::move(digits)),
        units_(place_units(geometry.spatial, &AuxAxis::target_size)),
        numbered_(numbered_axes(geometry.spatial, digits_, units_), &AuxAxis::target_size, &AuxAxis::target_stride),
        value_bytes_(staging_.buffer_bytes()) {
    cut_into_bands();
    choose_sums(sums_in_double);
    prepare_runs(kernels);
    const Index elements = group_ * band_ * units_[axis_] * chunk_;
    const Index piece = kPieceElements + std::max(chunk_, group_);
    sums_ = layout_.reserve(elements * sum_bytes_);
    rounded_ = layout_.reserve(sum_bytes_ != value_bytes_ ? elements * value_bytes_ : 0);
    spare_ = layout_.reserve(staging_.converts() ? std::max(elements, piece) * value_bytes_ : 0);
    totals_ = layout_.reserve(sum_bytes_ == sizeof(uint16_t) && terms_ > 1 ? elements * sizeof(double) : 0);
    staged_ = layout_.reserve(piece * value_bytes_);
    decoded_ = layout_.reserve(piece * sizeof(uint64_t));
    stray_ = layout_.reserve(sizeof(double));

    const double all_planes = product(geometry.batch, &AuxAxis::target_size) * geometry.channels.target_size;
    const double sums = all_planes * product(geometry.spatial, &AuxAxis::target_size);
    cycles_ = sums * kCyclesForEachSum +
              all_planes * product(geometry.spatial, &AuxAxis::source_size) * kCyclesForEachGradient;
    is_streamed_ = is_too_large_to_cache(sums * geometry.bytes) && !staging_.converts();
    has_dense_bands_ =
        chunk_ == geometry.channels.target_size && (chunk_ == 1 || geometry.channels.target_stride == geometry.bytes);
    for (size_t i = axis_; i < tables_.size(); i++) {
      const AuxAxis& axis = geometry.spatial[i];
      has_dense_bands_ &= axis.target_size == 1 || axis.target_stride == units_[i] * chunk_ * geometry.bytes;
    }
    has_dense_bands_ &= group_ == 1 || planes_.target_stride == elements / group_ * geometry.bytes;
  }

  const char* method() const override {
    if (!runs_.empty()) return geometry_.is_flat ? "runs of flat indices" : "runs of positions";
    if (geometry_.is_flat) return is_decoded_ ? "reordered flat indices" : "flat indices";
    return is_decoded_ ? "decoded positions" : "listed positions";
  }

  Index table_size() const override {
    Index bytes = bytes_of(tables_) + bytes_of(offsets_) + runs_.table_size();
    for (const auto& ranges : reaching_) bytes += bytes_of(ranges);
    return bytes;
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    if (!overflows([&] { run_bands(source, target, indices); }) || sum_bytes_ != sizeof(float)) return;
    // A sum in float may have overflowed on the way to a total that is in range.
    IndexedGeometry geometry = geometry_;
    geometry.batch.push_back(planes_);
    MaxPoolBackward(kernels_, geometry, tables_, digits_, true).run_bands(source, target, indices);
  }

  void run_bands(const char* source, char* target, char* indices) const {
    parallel_for(product(sizes_), cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      std::vector<Index> outputs(tables_.size());
      Collisions collisions;
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance()) {
        const Band band = band_at(counter);
        const bool is_in_place = has_dense_bands_ && sum_bytes_ == geometry_.bytes && !is_streamed_;
        char* sums = is_in_place ? target + band.offsets.target : buffer + sums_;
        const Index plane_bytes = band.places * band.channels * sum_bytes_;
        std::memset(sums, 0, band.planes * plane_bytes);
        Offsets at = band.offsets;
        for (Index plane = 0; plane < (has_planes_across_ ? 1 : band.planes); plane++, at.move(planes_, 1)) {
          add_rows({band, sums + plane * plane_bytes, buffer, outputs.data(), &collisions}, 0, source + at.source,
                   indices + at.aux, 0);
        }
        collisions.settle(sums, kernels_.conversions[int(geometry_.type)], reinterpret_cast<double*>(buffer + totals_));
        if (!is_in_place) store(band, target, buffer);
      }
      if (is_streamed_) finish_streaming();
    });
  }

 private:
  struct Band {
    Offsets offsets;      // the target's is the band's first element, and the others are their plane's
    const Index* pieces;  // along the spatial axes up to `axis_`
    Index planes, channels, slices, first_place, places;
  };

  struct Visit {
    const Band& band;
    char *sums, *buffer;
    Index* outputs;
    Collisions* collisions;
  };

  // A band is some slices along `axis_`: all of the axes inside it, and one input of each outside.
  void cut_into_bands() {
    const std::vector<AuxAxis>& spatial = geometry_.spatial;
    const Index channels = geometry_.channels.target_size;
    const auto span_of = [&](size_t i) { return (tables_[i].radix - 1) * tables_[i].dilation + 1; };
    const auto overlap_of = [&](size_t i) { return span_of(i) - spatial[i].target_size / spatial[i].source_size; };
    const auto fewest_slices = [&](size_t i) {
      return std::clamp<Index>(std::max(kReachForEachOverlap * overlap_of(i), span_of(i)), 1, spatial[i].target_size);
    };
    const auto is_slice_too_large = [&](size_t i) {
      const bool overlaps = tables_[i].radix * spatial[i].source_size > kMostVisits * spatial[i].target_size;
      return units_[i] * std::min(channels, kFewestChannels) > (overlaps ? kLargestOverlappedBand : kLargestBand);
    };
    while (is_slice_too_large(axis_)) axis_++;
    chunk_ = even_piece(channels, std::max(kLargestBand / units_[axis_], kFewestChannels));
    const Index slice = units_[axis_] * chunk_, size = spatial[axis_].target_size;
    // The fewer gradients a band gets, the less they gain by the first-level cache, and the more its start costs.
    const Index inputs_for_each = product(spatial, &AuxAxis::target_size) / product(spatial, &AuxAxis::source_size);
    const Index elements =
        std::clamp(staging_.converts() ? 0 : inputs_for_each * kFewestGradientsInBand, kBandElements, kLargestBand);
    band_ = std::max(elements / slice, std::min(fewest_slices(axis_), kLargestBand / slice));
    // However long the windows are, most of them reach into only one band.
    const Index least_reach =
        std::max(fewest_slices(axis_) / kReachForEachOverlap, kLeastReachForEachOverlap * overlap_of(axis_));
    band_ = std::max(band_, std::min(least_reach, kLargestOverlappedBand / slice));
    // Whole strides, so that windows that do not overlap lie in one band.
    const Index stride = std::max<Index>(size / spatial[axis_].source_size, 1);
    band_ = std::clamp<Index>(band_ > stride ? band_ / stride * stride : band_, 1, size);
    if (axis_ == 0 && band_ == size) {
      has_planes_across_ =
          channels == 1 && slice * size <= kLargestSmallPlane && planes_.target_size >= kFewestSmallPlanes;
      const Index unit = has_planes_across_ ? kFewestSmallPlanes : 1;
      group_ = std::clamp(kBandElements / (slice * size) / unit * unit, unit, planes_.target_size);
    }

    sizes_ = sizes_of(geometry_.batch);
    sizes_.push_back(divide_up(planes_.target_size, group_));
    for (size_t i = 0; i <= axis_; i++) {
      reaching_.push_back(outputs_reaching(tables_[i], spatial[i].target_size, i == axis_ ? band_ : 1));
      sizes_.push_back(reaching_[i].size());
    }
    sizes_.push_back(divide_up(channels, chunk_));
  }

  void choose_sums(bool sums_in_double) {
    double taps = 1;
    for (const Windows& table : tables_) taps *= table.radix;
    is_decoded_ = geometry_.is_flat
                      ? !numbered_.is_even()
                      : geometry_.index_bytes > 2 || taps > kMostListedTaps || has_empty_window(tables_.back());
    const Index index_bytes = is_decoded_ ? sizeof(uint64_t) : geometry_.index_bytes;
    sum_bytes_ = value_bytes_ > 2 && (sums_in_double || terms_ > kLongestRun) ? sizeof(double) : value_bytes_;
    scatter_ = scatter_for(value_bytes_, sum_bytes_, index_bytes, terms_ == 1);
    if (index_bytes == sizeof(uint64_t)) return;

    offsets_.assign(std::max<Index>(taps + 1, 256), kNowhere);
    for (Index position = 0; position < taps; position++) {
      offsets_[position] = 0;
      Index rest = position;
      for (const size_t i : digits_) {
        offsets_[position] += rest % tables_[i].radix * tables_[i].dilation * units_[i];
        rest /= tables_[i].radix;
      }
    }
  }

  void prepare_runs(const IndexedKernels& kernels) {
    if (chunk_ < geometry_.channels.target_size || (geometry_.is_flat && is_decoded_)) return;
    if (std::any_of(tables_.begin(), tables_.end(), has_empty_window)) return;
    GradientRuns runs(kernels, geometry_, tables_, digits_, units_, axis_, axis_ > 0 || reaching_[0].size() > 1,
                      terms_ == 1, value_bytes_, sum_bytes_);
    if (runs.empty()) return;
    if (group_ > 1) runs.join_planes(planes_, group_, band_ * units_[0]);

    const Index lanes = kernels.compared[kAsFloat].lanes;
    const Index fewest_planes = runs.has_joined_planes() ? (planes_.target_size - 1) % group_ + 1 : 1;
    const Index fewest_slices = (geometry_.spatial[axis_].target_size - 1) % band_ + 1;
    const auto is_short = [&](Range range) {
      return range.end > range.begin && fewest_planes * runs.length(range) < lanes;
    };
    if (fewest_planes * fewest_slices * units_[axis_] * chunk_ < lanes ||
        is_short({0, geometry_.spatial[runs.axis()].source_size}))
      return;
    if (runs.axis() == axis_ && std::any_of(reaching_[axis_].begin(), reaching_[axis_].end(), is_short)) return;
    runs_ = std::move(runs);
    has_planes_across_ = runs_.has_joined_planes();
  }

  Band band_at(const Counter& counter) const {
    const Index* digits = counter.digits() + geometry_.batch.size();
    const Index plane = digits[0] * group_, channel = digits[axis_ + 2] * chunk_;
    const Index slices = std::min(band_, geometry_.spatial[axis_].target_size - digits[axis_ + 1] * band_);
    Band band = {counter.along(geometry_.batch),
                 digits + 1,
                 std::min(group_, planes_.target_size - plane),
                 std::min(chunk_, geometry_.channels.target_size - channel),
                 slices,
                 0,
                 slices * units_[axis_]};
    band.offsets.move(planes_, plane);
    band.offsets.move(geometry_.channels, channel);
    for (size_t i = 0; i <= axis_; i++) {
      const Index input = band.pieces[i] * (i == axis_ ? band_ : 1);
      band.offsets.target += input * geometry_.spatial[i].target_stride;
      band.first_place += input * units_[i];
    }
    return band;
  }

  // Visits the outputs along axis i and those inside it. `corner` is the place of their windows' first tap so far.
  void add_rows(const Visit& visit, size_t i, const char* gradients, const char* indices, uint64_t corner) const {
    const AuxAxis& axis = geometry_.spatial[i];
    Range range = i <= axis_ ? reaching_[i][visit.band.pieces[i]] : Range{0, axis.source_size};
    if (range.begin >= range.end) return;
    if (!runs_.empty() && i == runs_.axis()) {
      const Band& band = visit.band;
      if (has_planes_across_) range.end *= band.planes;
      return runs_.add(runs_.run(range, gradients, indices, corner, visit.sums, band.first_place, band.places),
                       visit.buffer + staged_, visit.buffer + decoded_, visit.buffer + stray_, visit.collisions);
    }
    if (i + 1 == tables_.size()) return add_columns(visit, range, gradients, indices, corner);
    for (Index output = range.begin; output < range.end; output++) {
      const Window window = tables_[i].list[output];
      if (window.count == 0) continue;
      visit.outputs[i] = output;
      add_rows(visit, i + 1, gradients + output * axis.source_stride, indices + output * axis.aux_stride,
               corner + window.first * units_[i]);
    }
  }

  void add_columns(const Visit& visit, Range range, const char* gradients, const char* indices, uint64_t corner) const {
    const Band& band = visit.band;
    const AuxAxis &columns = geometry_.spatial.back(), &across = has_planes_across_ ? planes_ : geometry_.channels;
    const Index count = has_planes_across_ ? band.planes : band.channels;
    const Index piece = staging_.converts() || is_decoded_ ? divide_up(kPieceElements, count) : range.end;
    for (Index column = range.begin; column < range.end; column += piece) {
      GradientRow row = {gradients + column * columns.source_stride,
                         indices + column * columns.aux_stride,
                         {columns.source_stride, across.source_stride},
                         {columns.aux_stride, across.aux_stride},
                         std::min(piece, range.end - column),
                         count,
                         &tables_.back().list[column],
                         offsets_.data(),
                         offsets_.size() - 1,
                         (offsets_.empty() ? 0 : corner) - band.first_place,
                         uint64_t(band.places),
                         visit.sums,
                         {band.channels * sum_bytes_, (has_planes_across_ ? band.places : 1) * sum_bytes_},
                         visit.buffer + stray_,
                         visit.collisions};
      if (staging_.converts()) {
        staging_.load(row.gradients, {1, row.columns, count, 0, row.gradient_spacing}, visit.buffer + staged_,
                      visit.buffer + spare_);
        row.gradients = visit.buffer + staged_;
        row.gradient_spacing = dense_spacing(count, value_bytes_);
      }
      if (is_decoded_) decode(row, column, visit);
      scatter_(row);
    }
  }

  // Replaces the row's indices with places.
  void decode(GradientRow& row, Index first_column, const Visit& visit) const {
    uint64_t* places = reinterpret_cast<uint64_t*>(visit.buffer + decoded_);
    visit.outputs[tables_.size() - 1] = first_column;
    const PositionRow given = {row.indices, geometry_.index_bytes, row.index_spacing, row.columns, row.channels};
    if (geometry_.is_flat) {
      reorder_indices(given, numbered_, places);
    } else {
      decode_positions(given, tables_, digits_, units_, visit.outputs, places);
    }
    row.indices = visit.buffer + decoded_;
    row.index_spacing = dense_spacing(row.channels, sizeof(uint64_t));
  }

  void store(const Band& band, char* target, char* buffer) const {
    const char* sums = buffer + sums_;
    if (sum_bytes_ != value_bytes_) {
      const double* wide = reinterpret_cast<const double*>(sums);
      std::copy_n(wide, band.planes * band.places * band.channels, reinterpret_cast<float*>(buffer + rounded_));
      sums = buffer + rounded_;
    }
    // The innermost axes that the target steps through evenly make one run.
    const std::vector<AuxAxis>& spatial = geometry_.spatial;
    const auto size_of = [&](size_t i) { return i == axis_ ? band.slices : spatial[i].target_size; };
    size_t outer = spatial.size() - 1;
    Box run = {1, size_of(outer), band.channels, 0, {spatial[outer].target_stride, geometry_.channels.target_stride}};
    for (; outer > axis_ && spatial[outer - 1].target_stride == run.columns * run.spacing.column; outer--)
      run.columns *= size_of(outer - 1);
    if (outer == axis_ && planes_.target_stride == run.columns * run.spacing.column) {
      run.columns *= band.planes;
      return store_run(sums, target + band.offsets.target, run, buffer);
    }
    const Index runs = band.places / run.columns;
    for (Index plane = 0; plane < band.planes; plane++) {
      for (Index number = 0; number < runs; number++, sums += run.columns * run.channels * value_bytes_) {
        Index offset = band.offsets.target + plane * planes_.target_stride, rest = number;
        for (size_t i = outer; i-- > axis_; rest /= size_of(i)) offset += rest % size_of(i) * spatial[i].target_stride;
        store_run(sums, target + offset, run, buffer);
      }
    }
  }

  void store_run(const char* sums, char* target, const Box& run, char* buffer) const {
    if (is_streamed_ && is_dense(run.spacing, run.columns, run.channels, value_bytes_)) {
      return stream_bytes(target, sums, run.columns * run.channels * value_bytes_);
    }
    staging_.store(sums, target, run, buffer + spare_);
  }

  const IndexedKernels& kernels_;
  IndexedGeometry geometry_;  // without `planes_`, the innermost axis of the batch
  const AuxAxis planes_;
  const double terms_;
  const Staging staging_;
  const std::vector<Windows> tables_;
  const Digits digits_;
  const std::vector<Index> units_;
  const Unpooled numbered_;  // from a flat index to its place among the reordered axes
  const Index value_bytes_;
  size_t axis_ = 0;
  bool has_planes_across_ = false;  // one visit serves all planes of a band
  Index group_ = 1, band_, chunk_;  // a band's planes, slices and channels
  std::vector<std::vector<Range>> reaching_;
  std::vector<Index> sizes_;  // of the batch, the groups, the pieces of the spatial axes, and the chunks
  std::vector<uint64_t> offsets_;
  Scatter scatter_;
  GradientRuns runs_;
  Index sum_bytes_;
  bool is_decoded_, is_streamed_, has_dense_bands_;
  double cycles_;
  BufferLayout layout_;
  Index sums_, totals_, rounded_, spare_, staged_, decoded_, stray_;
};

}  // namespace

std::unique_ptr<Step> prepare_max_pool_backward(const IndexedKernels& kernels, const IndexedGeometry& geometry,
                                                std::vector<Windows> tables) {
  // The axes go in the target's memory order. Flat indices must then be renumbered.
  std::vector<size_t> order = memory_order(geometry.spatial, &AuxAxis::target_size, &AuxAxis::target_stride);
  if (geometry.is_flat && geometry.channels.target_size > kMostRenumberedChannels)
    std::iota(order.begin(), order.end(), 0);
  IndexedGeometry reordered = geometry;
  std::vector<Windows> reordered_tables;
  Digits digits(order.size());
  for (size_t at = 0; at < order.size(); at++) {
    reordered.spatial[at] = geometry.spatial[order[at]];
    reordered_tables.push_back(std::move(tables[order[at]]));
    digits[order.size() - 1 - order[at]] = at;
  }
  return std::make_unique<MaxPoolBackward>(kernels, reordered, std::move(reordered_tables), std::move(digits));
}

}  // namespace cupool
