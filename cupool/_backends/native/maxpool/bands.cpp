// Small bands stay in the cache between being cleared and being added to, but a window is visited by each band that it
// reaches into. An estimate of the cycles weighs the two.
#include "maxpool/bands.h"

#include <cmath>

#include "maxpool/flat_indices.h"

namespace cupool {
namespace {

// What about fits the first-level cache, and the elements that bound a thread's buffer.
constexpr Index kCachedBytes = 32768, kLargestBand = 1 << 22;
// Channels are divided only in pieces of some cache lines.
constexpr Index kFewestChannels = 64;
constexpr double kCyclesForEachVisit = 3, kCyclesForEachRun = 100, kCyclesForEachBand = 250;
// For each pixel of a band that has only some of the channels: on either side, it is a copy of its own.
constexpr double kCyclesForEachDividedPixel = 40;
// What each use of a cache line loses whenever the band's size doubles.
constexpr double kCyclesForEachDoubling = 0.4;
// However few gradients there are, this share of the lines counts as used, which leaves bands for the threads.
constexpr double kLeastShareUsed = 1.0 / 16;
// A line of a copied band is cleared, added to and read.
constexpr double kUsesOfCopiedLine = 3;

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

// How an axis's windows lie, judged by those in its middle.
struct Overlap {
  Overlap(const Windows& table, Index in_size) : span((table.radix - 1) * table.dilation + 1) {
    const size_t middle = table.list.size() / 2;
    const Index first = table.list[middle].first;
    stride = middle ? std::max<Index>(first - table.list[middle - 1].first, 1) : in_size;
    are_apart = first % stride + span <= stride;
  }

  // The pieces of so many inputs that a window reaches into, on average.
  double visits(Index inputs) const { return are_apart && inputs % stride == 0 ? 1 : 1 + double(span - 1) / inputs; }

  Index span, stride;
  bool are_apart;  // and no multiple of the stride lies within one
};

}  // namespace

Bands::Bands(const IndexedGeometry& geometry, const std::vector<Windows>& tables, Index element_bytes, bool are_copied)
    : batch(geometry.batch), planes(pop_or_unit(batch)), units(place_units(geometry.spatial, &AuxAxis::target_size)) {
  const std::vector<AuxAxis>& spatial = geometry.spatial;
  const Index channels = geometry.channels.target_size;
  const double places = product(spatial, &AuxAxis::target_size), outputs = product(spatial, &AuxAxis::source_size);
  const double lines = places * channels * element_bytes / 64;
  const double uses =
      are_copied ? kUsesOfCopiedLine * lines : std::clamp(outputs * channels, kLeastShareUsed * lines, lines);

  const auto missing = [&](double elements) {
    return uses * kCyclesForEachDoubling * std::log2(std::max(elements * element_bytes / kCachedBytes, 1.0));
  };

  // All of these are for one plane, and count the axes outside the one that is tried.
  double least = INFINITY, outer_visits = 1, outer_inputs = 1, outer_outputs = 1;
  for (size_t i = 0; i < spatial.size(); i++) {
    const Index size = spatial[i].target_size;
    const Overlap overlap(tables[i], size);
    for (Index most = channels; most == channels || most >= kFewestChannels; most /= 2) {
      const Index tried_chunk = even_piece(channels, most), chunks = divide_up(channels, tried_chunk);
      for (Index power = 1; power < 2 * size; power *= 2) {
        const Index whole_strides = power > overlap.stride ? power / overlap.stride * overlap.stride : power;
        const Index tried = power >= size ? size : whole_strides;
        const double elements = double(tried) * units[i] * tried_chunk, pieces = divide_up(size, tried);
        if (elements > kLargestBand) break;
        const double visits = outputs * outer_visits * (tried < size ? overlap.visits(tried) : 1);
        const double cycles =
            visits * channels * kCyclesForEachVisit +
            chunks * pieces * (outer_inputs * kCyclesForEachBand + outer_outputs * outer_visits * kCyclesForEachRun) +
            (chunks > 1 ? chunks * (places + visits) * kCyclesForEachDividedPixel : 0) + missing(elements);
        if (cycles < least) least = cycles, axis = i, slices = tried, chunk = tried_chunk;
      }
    }
    outer_visits *= tables[i].radix, outer_inputs *= size, outer_outputs *= spatial[i].source_size;
  }
  if (elements() == places * channels) {
    const auto cycles_of = [&](Index count) {
      return (kCyclesForEachBand + kCyclesForEachRun) / count + missing(count * places * channels);
    };
    while (group < planes.target_size && cycles_of(2 * group) < cycles_of(group)) group *= 2;
    group = std::min(group, planes.target_size);
  }

  sizes = sizes_of(batch);
  sizes.push_back(divide_up(planes.target_size, group));
  for (size_t i = 0; i <= axis; i++) {
    reaching.push_back(outputs_reaching(tables[i], spatial[i].target_size, i == axis ? slices : 1));
    sizes.push_back(reaching[i].size());
  }
  sizes.push_back(divide_up(channels, chunk));
}

Band Bands::at(const IndexedGeometry& geometry, const Counter& counter) const {
  const Index* digits = counter.digits() + batch.size();
  const Index plane = digits[0] * group, channel = digits[axis + 2] * chunk;
  const Index own_slices = std::min(slices, geometry.spatial[axis].target_size - digits[axis + 1] * slices);
  Band band = {counter.along(batch),
               digits + 1,
               std::min(group, planes.target_size - plane),
               std::min(chunk, geometry.channels.target_size - channel),
               own_slices,
               0,
               own_slices * units[axis]};
  band.offsets.move(planes, plane);
  band.offsets.move(geometry.channels, channel);
  for (size_t i = 0; i <= axis; i++) {
    const Index input = band.pieces[i] * (i == axis ? slices : 1);
    band.offsets.target += input * geometry.spatial[i].target_stride;
    band.first_place += input * units[i];
  }
  return band;
}

double Bands::most_gradients(const IndexedGeometry& geometry) const {
  double count = group * chunk;
  for (size_t i = 0; i < geometry.spatial.size(); i++) {
    const bool is_cut = i <= axis && group == 1;
    Index most = is_cut ? 0 : geometry.spatial[i].source_size;
    for (size_t piece = 0; is_cut && piece < reaching[i].size(); piece++)
      most = std::max(most, reaching[i][piece].end - reaching[i][piece].begin);
    count *= most;
  }
  return count;
}

}  // namespace cupool
