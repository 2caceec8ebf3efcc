// Moves elements by their indices, as bits, a row of the pooled array at a time.
//
// To take, an item of work is a strip of one row. To put, it is a range of one plane's places, which it clears and
// fills from all of the plane's rows in order, so that the last of repeated indices wins on any thread count.
// Where that order would cross a large plane's memory, as in Fortran's, the plane is filled in memory order. Only if
// two different elements had the same index is it filled again.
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
// A smaller plane stays in the cache in any order, and a wider pixel uses its cache lines in any.
constexpr Index kSmallestReorderedBytes = 1 << 20, kWidestReorderedPixel = 32;
// A range is cleared this far beyond the highest index so far, so that most elements land in the first-level cache.
constexpr Index kClearedAhead = 1 << 13;
// With fewer channels than this, the inner loop runs along some columns, whose other channels stay in the cache.
constexpr Index kFewestInnerChannels = 8, kInnerColumns = 128;
// A plane with no more indices than this takes less time than its start.
constexpr Index kLargestGroupedPlane = 64;
constexpr double kCyclesForEachIndex = 2, kCyclesForEachCleared = 0.3;

// Elements of the pooled array with flat indices.
struct Moves {
  char *pooled, *unpooled;
  const char* indices;
  Spacing pooled_spacing, index_spacing;
  Index unpooled_channel_stride;
  Index columns, channels;
};

// Calls `move(pooled, place, unpooled)` for each element, with the start of its channel in the unpooled array. Those of
// one channel come in order.
template <class Move>
__attribute__((always_inline)) inline void for_each_element(const Moves& job, const Move& move) {
  char *const pooled = job.pooled, *const unpooled = job.unpooled;  // Stores cannot alias these copies.
  const char* const indices = job.indices;
  const AuxAxis columns = {0, 0, job.pooled_spacing.column, 0, job.index_spacing.column};
  const AuxAxis channels = {0, 0, job.pooled_spacing.channel, job.unpooled_channel_stride, job.index_spacing.channel};
  const auto run = [&](Offsets at, const AuxAxis& along, Index count) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (; count > 0; count--, at.move(along, 1))
      move(pooled + at.source, read_as<uint64_t>(indices + at.aux), unpooled + at.target);
  };
  Offsets at;
  if (job.channels >= kFewestInnerChannels) {
    for (Index i = 0; i < job.columns; i++, at.move(columns, 1)) run(at, channels, job.channels);
    return;
  }
  for (Index left = job.columns; left > 0; left -= kInnerColumns, at.move(columns, kInnerColumns)) {
    Offsets line = at;
    for (Index i = 0; i < job.channels; i++, line.move(channels, 1)) run(line, columns, std::min(left, kInnerColumns));
  }
}

template <class Bits, bool kIsEven>
struct Taking {
  static void run(const Moves& job, const Unpooled& unpooled) {
    const Locator locator = unpooled.locator();
    const uint64_t places = unpooled.places;
    for_each_element(job, [&](char* pooled, uint64_t place, const char* channel) {
      write_as<Bits>(pooled, place < places ? read_as<Bits>(channel + locator.offset_of<kIsEven>(place)) : 0);
    });
  }
};

// The places of one plane that a thread puts into, of which it has cleared the first few.
struct PutRange {
  // Clears as far as this place and some beyond, and returns how many of the range's places are then clear.
  __attribute__((noinline)) uint64_t clear_through(Index place) {
    const Index end = std::min<Index>(place + ahead, first + count), line = unpooled.line_length();
    const Locator locator = unpooled.locator();
    const Spacing spacing = {locator.stride, channels.target_stride};
    const char zero[sizeof(uint64_t)] = {};
    for (Index begin = first + cleared, length; begin < end; begin += length) {
      length = unpooled.is_even() ? end - begin : std::min(line - begin % line, end - begin);
      char* start = plane + locator.offset_of(begin);
      if (is_dense(spacing, length, channels.target_size, bytes)) {
        std::memset(start, 0, length * channels.target_size * bytes);
      } else {
        copy_piece(zero, {0, 0}, start, spacing, length, channels.target_size, bytes);
      }
    }
    return cleared = end - first;
  }

  const Unpooled& unpooled;
  const AuxAxis& channels;
  Index bytes, ahead;
  char* plane;
  uint64_t first, count, cleared;
  bool has_lost_element = false, has_put_zero = false;
};

template <class Bits, bool kIsEven>
struct Putting {
  static void run(const Moves& job, PutRange& range) {
    const Locator locator = range.unpooled.locator();
    const uint64_t first = range.first;
    uint64_t cleared = range.cleared;
    for_each_element(job, [&](const char* pooled, uint64_t place, char* channel) {
      if (__builtin_expect(place - first >= cleared, false)) {
        if (place - first >= range.count) return;
        cleared = range.clear_through(place);
      }
      std::memcpy(channel + locator.offset_of<kIsEven>(place), pooled, sizeof(Bits));
    });
  }
};

// Into a range that is all clear, noting whether an element replaces a different one. A zero that is replaced goes
// unnoticed.
template <class Bits, bool kIsEven>
struct PuttingInAnyOrder {
  static void run(const Moves& job, PutRange& range) {
    const Locator locator = range.unpooled.locator();
    const uint64_t first = range.first, count = range.count;
    bool has_replaced = false, has_zero = false;
    for_each_element(job, [&](const char* pooled, uint64_t place, char* channel) {
      if (place - first >= count) return;
      char* element = channel + locator.offset_of<kIsEven>(place);
      const Bits value = read_as<Bits>(pooled), old = read_as<Bits>(element);
      has_replaced |= (old != 0) & (old != value), has_zero |= value == 0;
      write_as(element, value);
    });
    range.has_lost_element |= has_replaced, range.has_put_zero |= has_zero;
  }
};

template <class Bits, bool kIsEven>
struct ReadingBack {
  static void run(const Moves& job, PutRange& range) {
    const Locator locator = range.unpooled.locator();
    const uint64_t first = range.first, count = range.count;
    bool differs = false;
    for_each_element(job, [&](const char* pooled, uint64_t place, const char* channel) {
      if (place - first < count)
        differs |= read_as<Bits>(channel + locator.offset_of<kIsEven>(place)) != read_as<Bits>(pooled);
    });
    range.has_lost_element |= differs;
  }
};

template <template <class, bool> class Mover>
auto mover_for(Index bytes, const Unpooled& unpooled) {
  const auto of = [&](auto bits) {
    return unpooled.is_even() ? Mover<decltype(bits), true>::run : Mover<decltype(bits), false>::run;
  };
  return bytes == 1 ? of(uint8_t()) : bytes == 2 ? of(uint16_t()) : bytes == 4 ? of(uint32_t()) : of(uint64_t());
}

std::vector<AuxAxis> in_memory_order(const std::vector<AuxAxis>& axes, Index AuxAxis::* size, Index AuxAxis::* stride) {
  std::vector<AuxAxis> ordered;
  for (const size_t i : memory_order(axes, size, stride)) ordered.push_back(axes[i]);
  return ordered;
}

// A flat index names its element in whatever order the outputs are taken.
IndexedGeometry in_taking_order(IndexedGeometry geometry) {
  if (geometry.is_flat)
    geometry.spatial = in_memory_order(geometry.spatial, &AuxAxis::target_size, &AuxAxis::target_stride);
  return geometry;
}

class Take final : public Step {
 public:
  Take(const IndexedGeometry& geometry, std::vector<Windows> tables)
      : Step(Aux::kRead),
        geometry_(in_taking_order(geometry)),
        tables_(std::move(tables)),
        digits_(row_major_digits(tables_.size())),
        units_(place_units(geometry.spatial, &AuxAxis::source_size)),
        unpooled_(geometry.spatial, &AuxAxis::source_size, &AuxAxis::source_stride),
        move_(mover_for<Taking>(geometry.bytes, unpooled_)),
        outer_(geometry.batch),
        chunk_(even_piece(geometry.channels.target_size, kStripElements)),
        strip_(even_piece(geometry_.spatial.back().target_size, kStripElements / chunk_)) {
    for (AuxAxis axis : geometry_.spatial) {
      axis.source_stride = 0;
      outer_.push_back(axis);
    }
    outer_.pop_back();
    sizes_ = sizes_of(outer_);
    sizes_.push_back(divide_up(geometry_.spatial.back().target_size, strip_));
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
        Moves job = {
            target + at.target + column * columns.target_stride, const_cast<char*>(source) + at.source,
            indices + at.aux + column * columns.aux_stride,      {columns.target_stride, channels.target_stride},
            {columns.aux_stride, channels.aux_stride},           channels.source_stride,
            std::min(strip_, columns.target_size - column),      std::min(chunk_, channels.target_size - channel)};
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
  void (*const move_)(const Moves&, const Unpooled&);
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
        move_(mover_for<Putting>(geometry.bytes, unpooled_)),
        put_in_any_order_(mover_for<PuttingInAnyOrder>(geometry.bytes, unpooled_)),
        read_back_(mover_for<ReadingBack>(geometry.bytes, unpooled_)),
        by_memory_(in_memory_order(geometry.spatial, &AuxAxis::source_size, &AuxAxis::source_stride)),
        sizes_(sizes_of(geometry.batch)),
        plane_bytes_(geometry.bytes) {
    const Index pixel = geometry.channels.target_size * geometry.bytes;
    is_reordered_ = std::abs(by_memory_.back().source_stride) < std::abs(geometry.spatial.back().source_stride) &&
                    pixel <= kWidestReorderedPixel && unpooled_.places * pixel >= kSmallestReorderedBytes;
    std::vector<AuxAxis> axes = geometry.spatial;
    axes.push_back(geometry.channels);
    std::sort(axes.begin(), axes.end(),
              [](const AuxAxis& a, const AuxAxis& b) { return a.target_stride < b.target_stride; });
    for (const AuxAxis& axis : axes) {
      if (axis.target_size > 1) plane_bytes_ *= axis.target_stride == plane_bytes_ ? axis.target_size : 0;
    }
    if (pixel == geometry.bytes && plane_bytes_ && !sizes_.empty() &&
        geometry.batch.back().target_stride == plane_bytes_ &&
        product(geometry.spatial, &AuxAxis::source_size) <= kLargestGroupedPlane) {
      group_ = std::max<Index>(kClearedAhead / plane_bytes_, 1);
      sizes_.back() = divide_up(sizes_.back(), group_);
    }
  }

  const char* method() const override {
    return group_ > 1      ? "flat indices, planes as channels"
           : is_reordered_ ? "flat indices in memory order"
                           : "flat indices";
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    if (group_ > 1) return run_groups(source, target, indices);
    const AuxAxis& channels = geometry_.channels;
    const Index planes = product(sizes_), places = unpooled_.places;
    const Index worthwhile = places * channels.target_size * geometry_.bytes / kSmallestRangeBytes;
    const Index most_ranges = plane_bytes_ && !unpooled_.is_even() ? 1 : kEnoughPlanes / planes;
    const Index range = divide_up(places, std::max<Index>(std::min(most_ranges, worthwhile), 1)),
                ranges = divide_up(places, range);
    const double cycles =
        double(planes) * channels.target_size *
        (places * kCyclesForEachCleared + product(geometry_.spatial, &AuxAxis::source_size) * kCyclesForEachIndex);
    const Index ahead = divide_up(kClearedAhead, channels.target_size * geometry_.bytes);
    parallel_for(planes * ranges, cycles, [&](Index begin, Index end) {
      Counter plane(sizes_, begin / ranges);
      // A thread takes its neighbouring ranges of a plane as one.
      for (Index item = begin, first = begin % ranges, stop; item < end; item += stop - first, first = 0) {
        stop = std::min(first + end - item, ranges);
        const Offsets at = plane.along(geometry_.batch);
        const uint64_t first_place = first * range, count = std::min(stop * range, places) - first_place;
        PutRange filled = {unpooled_, channels, geometry_.bytes, ahead, target + at.target, first_place, count, 0};
        if (plane_bytes_ && (!unpooled_.is_even() || plane_bytes_ <= kClearedAhead) && Index(count) == places) {
          std::memset(filled.plane, 0, plane_bytes_);
          filled.cleared = count;
        }
        const auto pass = [&](MoveRow move, const std::vector<AuxAxis>& axes) {
          move_rows(move, axes.data(), &axes.back(), source + at.source, indices + at.aux, filled);
        };
        if (is_reordered_) {
          if (filled.cleared < count) filled.clear_through(first_place + count);
          pass(put_in_any_order_, by_memory_);
          if (filled.has_put_zero && !filled.has_lost_element) pass(read_back_, by_memory_);
        }
        if (!is_reordered_ || filled.has_lost_element) pass(move_, geometry_.spatial);
        if (filled.cleared < count) filled.clear_through(first_place + count);
        plane.advance();
      }
    });
  }

 private:
  using MoveRow = void (*)(const Moves&, PutRange&);

  void run_groups(const char* source, char* target, const char* indices) const {
    const AuxAxis& planes = geometry_.batch.back();
    const uint64_t places = unpooled_.places;
    parallel_for(product(sizes_), double(product(sizes_)) * group_ * places * kCyclesForEachCleared,
                 [&](Index begin, Index end) {
                   Counter counter(sizes_, begin);
                   for (Index item = begin; item < end; item++, counter.advance()) {
                     const Index number = counter.digits()[sizes_.size() - 1];
                     Offsets at = counter.along(geometry_.batch);
                     at.move(planes, number * (group_ - 1));
                     AuxAxis group = planes;
                     group.source_size = group.target_size = std::min(group_, planes.target_size - number * group_);
                     PutRange filled = {unpooled_, group, geometry_.bytes, 0, target + at.target, 0, places, places};
                     std::memset(filled.plane, 0, group.target_size * plane_bytes_);
                     move_rows(move_, geometry_.spatial.data(), &geometry_.spatial.back(), source + at.source,
                               indices + at.aux, filled);
                   }
                 });
  }

  // The rows of the axes from `axis` to `columns`.
  void move_rows(MoveRow move, const AuxAxis* axis, const AuxAxis* columns, const char* source, const char* indices,
                 PutRange& range) const {
    const AuxAxis& channels = range.channels;
    if (axis == columns) {
      return move({const_cast<char*>(source),
                   range.plane,
                   indices,
                   {columns->source_stride, channels.source_stride},
                   {columns->aux_stride, channels.aux_stride},
                   channels.target_stride,
                   columns->source_size,
                   channels.source_size},
                  range);
    }
    for (Index i = 0; i < axis->source_size; i++)
      move_rows(move, axis + 1, columns, source + i * axis->source_stride, indices + i * axis->aux_stride, range);
  }

  const IndexedGeometry geometry_;
  const Unpooled unpooled_;
  const MoveRow move_, put_in_any_order_, read_back_;
  const std::vector<AuxAxis> by_memory_;
  std::vector<Index> sizes_;
  Index group_ = 1;  // of tiny planes that lie end to end, and are filled as if they were the channels of one
  bool is_reordered_;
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
