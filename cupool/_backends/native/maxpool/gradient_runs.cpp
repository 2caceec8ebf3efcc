#include "maxpool/gradient_runs.h"

#include <numeric>

namespace cupool {
namespace {

// A run has a table with an entry for each gradient. Rows are joined while that fits the first-level cache, or if they
// are too short to repay their start.
constexpr Index kLongestTable = 1 << 21, kLongestJoinedRows = 4096, kShortestRun = 256;
// A piece's places and gradients stay in the first-level cache. The last one may be twice as long.
constexpr Index kPieceElements = 512;
// In planes of up to this many elements, places that are counted modulo 2**32 never come round into a band, and the
// base of an empty window leads into none.
constexpr Index kLargestListedPlane = 1 << 30;
constexpr uint32_t kNoBase = uint32_t(1) << 31;

// The axes in the order in which flat indices number them, with the strides of places.
std::vector<AuxAxis> numbered_axes(const std::vector<AuxAxis>& spatial, const Digits& digits,
                                   const std::vector<Index>& units) {
  std::vector<AuxAxis> axes;
  for (auto i = digits.rbegin(); i != digits.rend(); ++i) axes.push_back({1, spatial[*i].target_size, 0, units[*i]});
  return axes;
}

Index length_of(Range range) { return range.end - range.begin; }

}  // namespace

struct GradientRuns::Visit {
  const Band& band;
  Index pitch;
  Index* outputs;
  Sums sums;
  IndexRun run;
};

GradientRuns::GradientRuns(const IndexedKernels& kernels, const IndexedGeometry& geometry,
                           const std::vector<Windows>& tables, const Digits& digits, const Bands& bands, Index pitch,
                           Scatter& scatter, BufferLayout& layout)
    : kernels_(kernels),
      geometry_(geometry),
      tables_(tables),
      digits_(digits),
      bands_(bands),
      scatter_(scatter),
      pitch_(pitch),
      has_strays_(pitch == 0 && scatter.summing() != Summing::kSlots),
      numbered_(numbered_axes(geometry.spatial, digits, bands.units), &AuxAxis::target_size, &AuxAxis::target_stride),
      axis_(tables.size() - 1),
      piece_(divide_up(kPieceElements, bands.chunk)),
      gradient_spacing_{geometry.spatial.back().source_stride, geometry.channels.source_stride},
      index_spacing_{geometry.spatial.back().aux_stride, geometry.channels.aux_stride} {
  find_digits();
  const Index channels = geometry.channels.target_size;
  if (list_places_ && bands.chunk == channels && channels * geometry.spatial.back().source_size <= kLongestTable) {
    join_axes();
    list_bases();
    join_planes();
    bases_.resize(bases_.size() + kWidestVector / sizeof(uint32_t));  // for a piece that is shorter than a vector
    if (!plane_starts_.empty()) plane_starts_.resize(bases_.size());
  }
  constexpr Index kLongestPiece = 4 * kPieceElements;  // Rounding up to whole pixels may double it again.
  scatter.reserve(layout, kLongestPiece, Index(std::min<double>(bands.most_gradients(geometry), Scatter::kMostSlots)));
  staged_gradients_ = layout.reserve(kLongestPiece * geometry.bytes);
  staged_indices_ = layout.reserve(kLongestPiece * geometry.index_bytes);
  staged_bases_ = layout.reserve(bases_.empty() ? kLongestPiece * sizeof(uint32_t) : 0);
  decoded_ = layout.reserve(list_places_ ? 0 : kLongestPiece * sizeof(uint64_t));
}

const char* GradientRuns::method() const {
  if (!list_places_) return geometry_.is_flat ? "decoded flat indices" : "decoded positions";
  return geometry_.is_flat ? "runs of flat indices" : "runs of positions";
}

void GradientRuns::find_digits() {
  const bool is_flat = geometry_.is_flat;
  const double elements = double(numbered_.places) * std::max(pitch_, bands_.chunk);
  if (elements > kLargestListedPlane || (!is_flat && geometry_.index_bytes > 2)) return;
  Index count = 0, divisor = 1, counted = 0;  // what the earlier digits add for each step of this one
  for (const size_t i : digits_) {
    const Index radix = is_flat ? geometry_.spatial[i].target_size : tables_[i].radix;
    if (radix == 1) continue;
    const Index unit = (is_flat ? 1 : tables_[i].dilation) * bands_.units[i];
    if (unit != counted) {
      if (count == kMostDigits || (is_flat && count > 0 && numbered_.places / divisor > kLargestQuotient)) return;
      common_.divisors[count] = uint32_t(divisor);
      common_.reciprocals[count] = 1.0f / float(divisor);
      common_.units[count++] = uint32_t(unit - counted);
    }
    divisor *= radix;
    counted = unit * radix;
  }
  common_.last_index = uint32_t(divisor - 1);
  common_.prefetched_bytes = geometry_.bytes;
  list_places_ = kernels_.list_places[is_flat ? 2 : geometry_.index_bytes - 1][std::max<Index>(count, 1) - 1];
}

void GradientRuns::join_axes() {
  for (; axis_ > bands_.axis; axis_--) {
    const AuxAxis& outer = geometry_.spatial[axis_ - 1];
    const Index pixels = slice_ * geometry_.spatial[axis_].source_size, length = pixels * bands_.chunk;
    if (pixels == 1) gradient_spacing_.column = outer.source_stride, index_spacing_.column = outer.aux_stride;
    const bool is_even =
        outer.source_stride == pixels * gradient_spacing_.column && outer.aux_stride == pixels * index_spacing_.column;
    const Index longest = length < kShortestRun ? kLongestTable : kLongestJoinedRows;
    if (outer.source_size > 1 && (!is_even || length * outer.source_size > longest)) return;
    slice_ = pixels;
  }
}

void GradientRuns::list_bases() {
  Index inner = bands_.chunk;
  bases_.resize(slice_ * inner * tables_[axis_].list.size());
  std::iota(bases_.begin(), bases_.begin() + inner, 0);
  for (size_t i = tables_.size(); i-- > axis_; inner *= tables_[i].list.size()) {
    for (Index output = tables_[i].list.size(); output-- > 0;) {
      const Window window = tables_[i].list[output];
      const uint32_t corner = geometry_.is_flat ? 0 : uint32_t(window.first * bands_.units[i] * bands_.chunk);
      for (Index k = 0; k < inner; k++)
        bases_[output * inner + k] = window.count && bases_[k] != kNoBase ? bases_[k] + corner : kNoBase;
    }
  }
}

// Lets a run go on through all planes of a band, if it has a whole one.
void GradientRuns::join_planes() {
  const AuxAxis& planes = bands_.planes;
  const Index length = bases_.size(), pixels = length / bands_.chunk;
  if (bands_.group == 1 || axis_ > 0 || bands_.group * length > kLongestTable) return;
  if (pixels == 1) gradient_spacing_.column = planes.source_stride, index_spacing_.column = planes.aux_stride;
  if (planes.source_stride != pixels * gradient_spacing_.column || planes.aux_stride != pixels * index_spacing_.column)
    return;
  bases_.resize(bands_.group * length);
  plane_starts_.resize(bases_.size());
  for (Index plane = 1; plane < bands_.group; plane++) {
    std::copy_n(bases_.begin(), length, bases_.begin() + plane * length);
    std::fill_n(plane_starts_.begin() + plane * length, length, uint32_t(plane * numbered_.places * bands_.chunk));
  }
}

void GradientRuns::add(const Band& band, const char* source, const char* indices, char* sums, Index sum_bytes,
                       char* buffer, PendingCopy& pending, Index* outputs) const {
  const Index pitch = pitch_ ? pitch_ : band.channels;
  const Index dense = pitch == band.channels ? band.places * pitch : band.channels;
  uint32_t spread = kStrayPlaces - 1;
  while (spread >= dense) spread /= 2;
  Visit visit = {band, pitch, outputs, {sums, spread, buffer, pending}, common_};
  for (uint32_t& unit : visit.run.units) unit *= uint32_t(pitch);
  visit.run.last_place = uint32_t(band.places * pitch - 1);
  Offsets at = band.offsets;
  for (Index plane = 0; plane < (plane_starts_.empty() ? band.planes : 1); plane++, at.move(bands_.planes, 1)) {
    visit.sums.data = sums + plane * band.places * pitch * sum_bytes;
    visit.run.first_stray = has_strays_ ? uint32_t((band.planes - plane) * band.places * pitch) : kDropped;
    add_rows(visit, 0, source + at.source, indices + at.aux, 0);
    scatter_.settle(visit.sums);
  }
}

// Visits the outputs along axis i and those inside it. `corner` is the place of their windows' first tap so far.
void GradientRuns::add_rows(Visit& visit, size_t i, const char* gradients, const char* indices, Index corner) const {
  const Band& band = visit.band;
  const Range range = bands_.outputs(geometry_, band, i);
  if (i < axis_) {
    const AuxAxis& axis = geometry_.spatial[i];
    const Index dilation = tables_[i].dilation;
    for (Index output = range.begin; output < range.end; output++) {
      const Window window = tables_[i].list[output];
      if (window.count == 0 || (i < bands_.axis && dilation > 1 && (band.pieces[i] - window.first) % dilation))
        continue;
      visit.outputs[i] = output;
      add_rows(visit, i + 1, gradients + output * axis.source_stride, indices + output * axis.aux_stride,
               corner + window.first * bands_.units[i]);
    }
    return;
  }
  visit.run.origin = uint32_t((band.first_place - (geometry_.is_flat ? 0 : corner)) * visit.pitch);
  // The end of a piece, which leaves no sliver.
  const auto end_of = [](Index begin, Index piece, Index end) { return end - begin < 2 * piece ? end : begin + piece; };
  // A run through several planes has all of their outputs, even those whose windows are empty.
  const bool has_planes = !plane_starts_.empty();
  const Index end = (has_planes ? band.planes * geometry_.spatial[i].source_size : range.end) * slice_;
  for (Range pixels = {0, has_planes ? 0 : range.begin * slice_}; pixels.end < end;) {
    pixels = {pixels.end, end_of(pixels.end, piece_, end)};
    for (Range channels = {}; channels.end < band.channels;) {
      channels = {channels.end, end_of(channels.end, kPieceElements, band.channels)};
      add_piece(visit, gradients, indices, pixels, channels);
    }
  }
}

void GradientRuns::add_piece(Visit& visit, const char* gradients, const char* indices, Range pixels,
                             Range channels) const {
  const Index columns = length_of(pixels), width = length_of(channels), length = columns * width;
  const auto densely = [&](const char* run, Spacing spacing, Index bytes, Index staged, bool is_copied) {
    run += pixels.begin * spacing.column + channels.begin * spacing.channel;
    if (!is_copied && is_dense(spacing, columns, width, bytes)) return run;
    copy_piece(run, spacing, visit.sums.buffer + staged, dense_spacing(width, bytes), columns, width, bytes);
    return static_cast<const char*>(visit.sums.buffer + staged);
  };
  // A short piece is listed as a whole vector, from the buffer. What is left over may only seem to be dropped.
  const Index lanes = kernels_.compared[kAsFloat].lanes;
  indices = densely(indices, index_spacing_, geometry_.index_bytes, staged_indices_, length < lanes);
  visit.run.prefetched =
      gradients + pixels.begin * gradient_spacing_.column + channels.begin * gradient_spacing_.channel;
  gradients = densely(gradients, gradient_spacing_, geometry_.bytes, staged_gradients_, false);
  visit.run.length = std::max(length, lanes);
  const bool has_dropped =
      list_places_ ? list(visit, indices, pixels, channels) : decode(visit, indices, pixels, channels);
  scatter_.add(visit.sums, gradients, length, !has_strays_ && (has_dropped || length < lanes));
}

bool GradientRuns::list(Visit& visit, const char* indices, Range pixels, Range channels) const {
  IndexRun& run = visit.run;
  run.indices = indices;
  if (bases_.empty()) {
    uint32_t* bases = reinterpret_cast<uint32_t*>(visit.sums.buffer + staged_bases_);
    run.bases = bases;
    for (Index pixel = pixels.begin; pixel < pixels.end; pixel++, bases += length_of(channels)) {
      const Window window = tables_.back().list[pixel];
      const uint32_t corner = geometry_.is_flat ? 0 : uint32_t(window.first * visit.pitch);
      std::iota(bases, bases + length_of(channels), window.count ? corner + uint32_t(channels.begin) : kNoBase);
    }
  } else {
    const Index first = pixels.begin * bands_.chunk + channels.begin;
    run.bases = &bases_[first];
    run.plane_starts = plane_starts_.empty() ? nullptr : &plane_starts_[first];
  }
  return list_places_(run, scatter_.places(visit.sums));
}

bool GradientRuns::decode(Visit& visit, const char* indices, Range pixels, Range channels) const {
  uint64_t* decoded = reinterpret_cast<uint64_t*>(visit.sums.buffer + decoded_);
  const Index bytes = geometry_.index_bytes, width = length_of(channels);
  const PositionRow row = {indices, bytes, dense_spacing(width, bytes), length_of(pixels), width};
  visit.outputs[axis_] = pixels.begin;
  if (geometry_.is_flat) {
    reorder_indices(row, numbered_, decoded);
  } else {
    decode_positions(row, tables_, digits_, bands_.units, visit.outputs, decoded);
  }
  uint32_t* places = scatter_.places(visit.sums);
  for (Index column = 0; column < row.columns; column++) {
    for (Index channel = channels.begin; channel < channels.end; channel++) {
      const uint64_t place = *decoded++ - visit.band.first_place;
      *places++ = place < uint64_t(visit.band.places) ? uint32_t(place * visit.pitch + channel) : visit.run.first_stray;
    }
  }
  return true;
}

}  // namespace cupool
