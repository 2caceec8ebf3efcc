// Moves elements by their indices, as bits, a row of the pooled array at a time.
//
// To take, an item of work is a strip of one row. To put, it is a range of one plane's places, which it clears and
// then fills from all of the plane's rows in order, so that the last of repeated indices wins on any thread count.
#include <cstring>

#include "maxpool/flat_indices.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Elements of a strip: enough to dwarf its start.
constexpr Index kStripElements = 4096;
// Each range of a plane reads all of its indices. So planes are cut only where they are too few for a few threads, and
// only into ranges that fill the second-level cache.
constexpr Index kEnoughPlanes = 4, kSmallestRangeBytes = 1 << 19;
constexpr double kCyclesForEachIndex = 2, kCyclesForEachCleared = 0.3;

// The spatial axes of the unpooled array, joined where it steps through them evenly.
class Unpooled {
 public:
  Unpooled(const std::vector<AuxAxis>& spatial, Index AuxAxis::* size, Index AuxAxis::* stride)
      : places(product(spatial, size)) {
    for (auto axis = spatial.rbegin(); axis != spatial.rend(); ++axis) {
      if ((*axis).*size == 1) continue;
      if (!inner_first_.empty() && (*axis).*stride == inner_first_.back().size * inner_first_.back().stride) {
        inner_first_.back().size *= (*axis).*size;
      } else {
        inner_first_.push_back({(*axis).*size, (*axis).*stride});
      }
    }
    if (inner_first_.empty()) inner_first_.push_back({1, 0});
    for (Run& run : inner_first_) run.reciprocal = 1.0 / run.size;
  }

  bool is_even() const { return inner_first_.size() == 1; }
  Index line_length() const { return inner_first_[0].size; }
  Index stride() const { return inner_first_[0].stride; }

  // A product with a reciprocal is exact below 2**51 places, and several times as fast as a division.
  Index offset_of(Index place) const {
    Index offset = 0;
    for (const Run* run = inner_first_.data(); run != &inner_first_.back(); run++) {
      const Index outer = places < Index(1) << 51 ? Index((place + 0.5) * run->reciprocal) : place / run->size;
      offset += (place - outer * run->size) * run->stride;
      place = outer;
    }
    return offset + place * inner_first_.back().stride;
  }

  const Index places;

 private:
  struct Run {
    Index size, stride;
    double reciprocal = 0;  // of the size
  };
  std::vector<Run> inner_first_;
};

// Elements of the pooled array with flat indices, and the range of places that counts.
struct Moves {
  char *pooled, *unpooled;
  const char* indices;
  Spacing pooled_spacing, index_spacing;
  Index unpooled_channel_stride;
  Index columns, channels;
  uint64_t first_place, places;
};

template <class Bits, bool kPuts, bool kIsEven>
void move_elements(const Moves& given, const Unpooled& unpooled) {
  const Moves job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index stride = unpooled.stride();
  const auto move = [&](Index column, Index channel) {
    uint64_t place;
    std::memcpy(&place, job.indices + column * job.index_spacing.column + channel * job.index_spacing.channel,
                sizeof place);
    char* pooled = job.pooled + column * job.pooled_spacing.column + channel * job.pooled_spacing.channel;
    if (place - job.first_place < job.places) {
      char* named = job.unpooled + (kIsEven ? Index(place) * stride : unpooled.offset_of(place)) +
                    channel * job.unpooled_channel_stride;
      std::memcpy(kPuts ? named : pooled, kPuts ? pooled : named, sizeof(Bits));
    } else if (!kPuts) {
      std::memset(pooled, 0, sizeof(Bits));
    }
  };
  if (job.channels == 1) {
    for (Index column = 0; column < job.columns; column++) move(column, 0);
    return;
  }
  for (Index column = 0; column < job.columns; column++) {
    for (Index channel = 0; channel < job.channels; channel++) move(column, channel);
  }
}

using MoveElements = void (*)(const Moves&, const Unpooled&);

template <bool kPuts, class Bits>
MoveElements mover_of(const Unpooled& unpooled) {
  return unpooled.is_even() ? move_elements<Bits, kPuts, true> : move_elements<Bits, kPuts, false>;
}

template <bool kPuts>
MoveElements mover_for(Index bytes, const Unpooled& unpooled) {
  if (bytes == 1) return mover_of<kPuts, uint8_t>(unpooled);
  if (bytes == 2) return mover_of<kPuts, uint16_t>(unpooled);
  return bytes == 4 ? mover_of<kPuts, uint32_t>(unpooled) : mover_of<kPuts, uint64_t>(unpooled);
}

class Take final : public Step {
 public:
  Take(const IndexedGeometry& geometry, std::vector<Windows> tables)
      : Step(Aux::kRead),
        geometry_(geometry),
        tables_(std::move(tables)),
        digits_(row_major_digits(tables_.size())),
        units_(place_units(geometry.spatial, &AuxAxis::source_size)),
        unpooled_(geometry.spatial, &AuxAxis::source_size, &AuxAxis::source_stride),
        move_(mover_for<false>(geometry.bytes, unpooled_)),
        outer_(geometry.batch),
        chunk_(even_piece(geometry.channels.target_size, kStripElements)),
        strip_(even_piece(geometry.spatial.back().target_size, kStripElements / chunk_)) {
    for (AuxAxis axis : geometry.spatial) {
      axis.source_stride = 0;
      outer_.push_back(axis);
    }
    outer_.pop_back();
    sizes_ = sizes_of(outer_);
    sizes_.push_back(divide_up(geometry.spatial.back().target_size, strip_));
    sizes_.push_back(divide_up(geometry.channels.target_size, chunk_));
    layout_.reserve(geometry.is_flat ? 0 : strip_ * chunk_ * sizeof(uint64_t));
  }

  const char* method() const override { return geometry_.is_flat ? "flat indices" : "decoded positions"; }
  Index table_size() const override { return bytes_of(tables_); }

  void run(const char* source, char* target, char* indices, char*) const override {
    const AuxAxis &columns = geometry_.spatial.back(), &channels = geometry_.channels;
    const Index items = product(sizes_);
    parallel_for(items, double(items) * strip_ * chunk_ * kCyclesForEachIndex, [&](Index begin, Index end) {
      Counter counter(sizes_, begin);
      std::vector<Index> outputs(geometry_.spatial.size());
      for (Index item = begin; item < end; item++, counter.advance()) {
        const Index column = counter.digits()[outer_.size()] * strip_,
                    channel = counter.digits()[outer_.size() + 1] * chunk_;
        Offsets at = counter.along(outer_);
        at.move(channels, channel);
        Moves job = {target + at.target + column * columns.target_stride,
                     const_cast<char*>(source) + at.source,
                     indices + at.aux + column * columns.aux_stride,
                     {columns.target_stride, channels.target_stride},
                     {columns.aux_stride, channels.aux_stride},
                     channels.source_stride,
                     std::min(strip_, columns.target_size - column),
                     std::min(chunk_, channels.target_size - channel),
                     0,
                     uint64_t(unpooled_.places)};
        if (!geometry_.is_flat) {
          std::copy_n(counter.digits() + geometry_.batch.size(), outputs.size(), outputs.begin());
          outputs.back() = column;
          decode(job, outputs);
        }
        move_(job, unpooled_);
      }
    });
  }

 private:
  // Replaces the job's positions with flat indices.
  void decode(Moves& job, std::vector<Index>& outputs) const {
    char* buffer = layout_.thread_buffer();
    decode_positions({job.indices, geometry_.index_bytes, job.index_spacing, job.columns, job.channels}, tables_,
                     digits_, units_, outputs.data(), reinterpret_cast<uint64_t*>(buffer));
    job.indices = buffer;
    job.index_spacing = dense_spacing(job.channels, sizeof(uint64_t));
  }

  const IndexedGeometry geometry_;
  const std::vector<Windows> tables_;
  const Digits digits_;
  const std::vector<Index> units_;
  const Unpooled unpooled_;
  const MoveElements move_;
  std::vector<AuxAxis> outer_;  // the batch, and the spatial axes but the last
  const Index chunk_, strip_;
  std::vector<Index> sizes_;
  BufferLayout layout_;
};

class Put final : public Step {
 public:
  explicit Put(const IndexedGeometry& geometry)
      : Step(Aux::kRead),
        geometry_(geometry),
        unpooled_(geometry.spatial, &AuxAxis::target_size, &AuxAxis::target_stride),
        move_(mover_for<true>(geometry.bytes, unpooled_)),
        rows_(geometry.spatial.begin(), geometry.spatial.end() - 1),
        sizes_(sizes_of(geometry.batch)),
        plane_bytes_(geometry.bytes) {
    for (const AuxAxis& axis : rows_) row_sizes_.push_back(axis.source_size);
    std::vector<AuxAxis> axes = geometry.spatial;
    axes.push_back(geometry.channels);
    std::sort(axes.begin(), axes.end(),
              [](const AuxAxis& a, const AuxAxis& b) { return a.target_stride < b.target_stride; });
    for (const AuxAxis& axis : axes) {
      if (axis.target_size > 1) plane_bytes_ *= axis.target_stride == plane_bytes_ ? axis.target_size : 0;
    }
  }

  const char* method() const override { return "flat indices"; }

  void run(const char* source, char* target, char* indices, char*) const override {
    const AuxAxis &columns = geometry_.spatial.back(), &channels = geometry_.channels;
    const Index planes = product(sizes_), places = unpooled_.places;
    const Index worthwhile = places * channels.target_size * geometry_.bytes / kSmallestRangeBytes;
    const Index most_ranges = plane_bytes_ && !unpooled_.is_even() ? 1 : kEnoughPlanes / planes;
    const Index range = divide_up(places, std::max<Index>(std::min(most_ranges, worthwhile), 1)),
                ranges = divide_up(places, range);
    const double cycles =
        double(planes) * channels.target_size *
        (places * kCyclesForEachCleared + product(geometry_.spatial, &AuxAxis::source_size) * kCyclesForEachIndex);
    parallel_for(planes * ranges, cycles, [&](Index begin, Index end) {
      Counter plane(sizes_, begin / ranges), row(row_sizes_, 0);
      for (Index item = begin, first = begin % ranges * range; item < end; item++) {
        const Offsets at = plane.along(geometry_.batch);
        const Index count = std::min(range, places - first);
        clear(target + at.target, first, first + count);
        do {
          const Offsets in_plane = row.along(rows_);
          move_({const_cast<char*>(source) + at.source + in_plane.source,
                 target + at.target,
                 indices + at.aux + in_plane.aux,
                 {columns.source_stride, channels.source_stride},
                 {columns.aux_stride, channels.aux_stride},
                 channels.target_stride,
                 columns.source_size,
                 channels.source_size,
                 uint64_t(first),
                 uint64_t(count)},
                unpooled_);
        } while (row.advance());
        if ((first += range) < places) continue;
        first = 0;
        plane.advance();
      }
    });
  }

 private:
  void clear(char* plane, Index begin, Index end) const {
    if (plane_bytes_ && end - begin == unpooled_.places) return void(std::memset(plane, 0, plane_bytes_));
    const Index channels = geometry_.channels.target_size, bytes = geometry_.bytes, line = unpooled_.line_length();
    const Spacing spacing = {unpooled_.stride(), geometry_.channels.target_stride};
    const char zero[sizeof(uint64_t)] = {};
    for (Index count; begin < end; begin += count) {
      count = unpooled_.is_even() ? end - begin : std::min(line - begin % line, end - begin);
      char* start = plane + unpooled_.offset_of(begin);
      if (is_dense(spacing, count, channels, bytes)) {
        std::memset(start, 0, count * channels * bytes);
      } else {
        copy_piece(zero, {0, 0}, start, spacing, count, channels, bytes);
      }
    }
  }

  const IndexedGeometry geometry_;
  const Unpooled unpooled_;
  const MoveElements move_;
  const std::vector<AuxAxis> rows_;
  const std::vector<Index> sizes_;
  std::vector<Index> row_sizes_;
  Index plane_bytes_;  // of a target plane that is dense in any order of its axes, or else 0
};

}  // namespace

std::unique_ptr<Step> prepare_take(const IndexedKernels&, const IndexedGeometry& geometry,
                                   std::vector<Windows> tables) {
  return std::make_unique<Take>(geometry, std::move(tables));
}

std::unique_ptr<Step> prepare_put(const IndexedKernels&, const IndexedGeometry& geometry, std::vector<Windows>) {
  return std::make_unique<Put>(geometry);
}

}  // namespace cupool
