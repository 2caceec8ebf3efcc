#include "runtime/views.h"

#include "runtime/cache_lines.h"

#include <array>
#include <cstdio>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace cupool {
namespace {

template <Index kBytes>
void copy_spaced(const char* source, Index from, char* target, Index to, Index count) {
#pragma GCC unroll 4
  for (Index i = 0; i < count; i++) std::memcpy(target + i * to, source + i * from, kBytes);
}

void copy_spaced(const char* source, Index from, char* target, Index to, Index count, Index bytes) {
  switch (bytes) {
    case 1:
      return copy_spaced<1>(source, from, target, to, count);
    case 2:
      return copy_spaced<2>(source, from, target, to, count);
    case 4:
      return copy_spaced<4>(source, from, target, to, count);
    default:
      return copy_spaced<8>(source, from, target, to, count);
  }
}

void copy_each_channel(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels,
                       Index bytes) {
  for (Index i = 0; i < channels; i++) {
    copy_spaced(source + i * from.channel, from.column, target + i * to.channel, to.column, columns, bytes);
  }
}

// Copies to a dense target, `pixels` at a time. No load leaves the span of the source's elements, and no store the
// target.
void copy_shuffled(const char* source, Spacing from, char* target, Index columns, Index channels, Index bytes,
                   Index pixels) {
  const Index pixel_bytes = channels * bytes;
  const Index lowest =
      std::min<Index>((pixels - 1) * from.column, 0) + std::min<Index>((channels - 1) * from.channel, 0);
  uint8_t control[kSegmentBytes] = {}, *next = control;
  for (Index i = 0; i < pixels; i++) {
    for (Index c = 0; c < channels; c++) {
      for (Index b = 0; b < bytes; b++) *next++ = uint8_t(i * from.column + c * from.channel + b - lowest);
    }
  }
  const Index margin = divide_up(kSegmentBytes, std::min(pixel_bytes, std::abs(from.column)));
  const Index head = from.column < 0 ? margin : 0, count = std::max<Index>(columns - head - margin, 0) / pixels;
  const Index done = head + count * pixels;
  const Spacing to = dense_spacing(channels, bytes);
  copy_each_channel(source, from, target, to, head, channels, bytes);
  widest_kernels->copy_segments(source + head * from.column + lowest, pixels * from.column, target + head * pixel_bytes,
                                pixels * pixel_bytes, count, control);
  copy_each_channel(source + done * from.column, from, target + done * pixel_bytes, to, columns - done, channels,
                    bytes);
}

// The shuffle that reverses the channels of as many whole pixels as a segment holds, which have `step` bytes.
struct SegmentReversal {
  uint8_t control[kSegmentBytes];
  uint32_t step;
};

// By the bytes of an element and of a pixel. A short row would take less time to copy than its control to make.
constexpr auto kSegmentReversals = [] {
  std::array<std::array<SegmentReversal, kSegmentBytes>, sizeof(double) + 1> reversals = {};
  for (Index bytes = 1; bytes < Index(reversals.size()); bytes *= 2) {
    for (Index pixel = bytes; pixel < kSegmentBytes; pixel += bytes) {
      SegmentReversal& reversal = reversals[bytes][pixel];
      reversal.step = kSegmentBytes / pixel * pixel;
      for (Index i = 0; i < reversal.step; i++)
        reversal.control[i] = uint8_t(i / pixel * pixel + pixel - bytes - i % pixel / bytes * bytes + i % bytes);
    }
  }
  return reversals;
}();

// From one dense row to another, for pixels that are shorter than a segment.
void reverse_narrow_pixels(const char* source, char* target, Index row_bytes, Index pixel_bytes, Index bytes) {
  const auto& [control, step] = kSegmentReversals[bytes][pixel_bytes];
  const Index count = (row_bytes + step - kSegmentBytes) / step, done = count * step;
  widest_kernels->copy_segments(source, step, target, step, count, control);
  for (Index i = 0; i < row_bytes - done; i++) target[done + i] = source[done + control[i]];
}

// Moves any reversal of a copy's target to its source.
void unflip_target(const char*& source, Spacing& from, char*& target, Spacing& to, Index columns, Index channels) {
  const auto flip = [&](Index Spacing::* stride, Index count) {
    source += (count - 1) * (from.*stride), target += (count - 1) * (to.*stride);
    from.*stride *= -1, to.*stride *= -1;
  };
  if (to.column < 0) flip(&Spacing::column, columns);
  if (to.channel < 0) flip(&Spacing::channel, channels);
}

// Streaming saves reading what is about to be overwritten, but leaves nothing in the cache for the next op. So it is
// for targets that would not stay there anyway: those beyond the last-level cache, or beyond a fair share of a huge
// one.
Index largest_cached_target() {
  constexpr Index kLargestShare = 16 << 20;
  long kibibytes = 0;
  // sysconf adds up all of a processor's caches, of which a core may reach only one.
  if (FILE* file = std::fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re")) {
    if (std::fscanf(file, "%ld", &kibibytes) != 1) kibibytes = 0;
    std::fclose(file);
  }
  return kibibytes > 0 ? std::min<Index>(kibibytes * 1024, kLargestShare) : kLargestShare;
}

const Index kLargestCachedTarget = largest_cached_target();

class FromCorner final : public Step {
 public:
  FromCorner(std::unique_ptr<Step> step, Corner corner) : Step(step->aux()), step_(std::move(step)), corner_(corner) {}

  const char* method() const override { return step_->method(); }
  Index table_size() const override { return step_->table_size(); }
  Index scratch_size() const override { return step_->scratch_size(); }
  void run(const char* source, char* target, char* aux, char* scratch) const override {
    step_->run(source + corner_.source, target + corner_.target, aux ? aux + corner_.aux : nullptr, scratch);
  }

 private:
  const std::unique_ptr<Step> step_;
  const Corner corner_;
};

// Two steps that each make a part of the target, with no aux array and no scratch.
class InTurn final : public Step {
 public:
  InTurn(std::unique_ptr<Step> first, std::unique_ptr<Step> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  const char* method() const override { return first_->method(); }
  Index table_size() const override { return first_->table_size() + second_->table_size(); }
  void run(const char* source, char* target, char*, char*) const override {
    first_->run(source, target, nullptr, nullptr);
    second_->run(source, target, nullptr, nullptr);
  }

 private:
  const std::unique_ptr<Step> first_, second_;
};

}  // namespace

std::unique_ptr<Step> from_corner(std::unique_ptr<Step> step, Corner corner) {
  return std::make_unique<FromCorner>(std::move(step), corner);
}

Index plane_count(const std::vector<Axis>& batch) {
  Index count = 1;
  for (const Axis& axis : batch) count *= axis.target_size;
  return count;
}

std::unique_ptr<Step> with_joined_planes(const Geometry& geometry, Index most, const PrepareJoined& prepare) {
  if (geometry.batch.empty()) return nullptr;
  const Axis planes = geometry.batch.back(), columns = geometry.columns;
  const Index source_stride = columns.source_size > 1 ? columns.source_stride : planes.source_stride;
  const Index target_stride = columns.target_size > 1 ? columns.target_stride : planes.target_stride;
  most = std::min({most, planes.target_size, INT32_MAX / columns.source_size});
  if (most < 2 || planes.source_stride != columns.source_size * source_stride ||
      planes.target_stride != columns.target_size * target_stride)
    return nullptr;
  const auto in_lines = [&](Index lines, Index count) {
    Geometry joined = geometry;
    joined.columns = {count * columns.source_size, count * columns.target_size, source_stride, target_stride};
    joined.batch.back() = {lines, lines, count * planes.source_stride, count * planes.target_stride};
    return prepare(joined, count);
  };
  // Lines of half the length cost less than a second step does.
  const Index factor = largest_factor(planes.target_size, most);
  if (factor > 1 && 2 * factor >= most) return in_lines(planes.target_size / factor, factor);
  const Index lines = planes.target_size / most, done = lines * most;
  auto rest =
      from_corner(in_lines(1, planes.target_size - done), {done * planes.source_stride, done * planes.target_stride});
  return std::make_unique<InTurn>(in_lines(lines, most), std::move(rest));
}

void Planes::seek(Index plane) {
  left_ = batch_.empty() ? 1 : batch_.back().target_size - plane % batch_.back().target_size;
  next_seek_ = plane + left_;
  source = target = 0;
  for (auto axis = batch_.rbegin(); axis != batch_.rend(); ++axis) {
    source += plane % axis->target_size * axis->source_stride;
    target += plane % axis->target_size * axis->target_stride;
    plane /= axis->target_size;
  }
}

Index pixels_in_segment(Spacing spacing, Index channels, Index bytes) {
  const Index room = kSegmentBytes - (channels - 1) * std::abs(spacing.channel) - bytes;
  if (!widest_kernels->copy_segments || room < 0 || spacing.column == 0) return 0;
  return std::min(room / std::abs(spacing.column) + 1, kSegmentBytes / (channels * bytes));
}

bool can_reverse_pixels(Spacing from, Spacing to, Index channels, Index bytes) {
  return widest_kernels->reverse_pixels && from.channel == -bytes && to.channel == bytes &&
         channels * bytes >= kSegmentBytes;
}

const uint8_t* narrow_reversal(Spacing spacing, Index channels, Index bytes) {
  const Index pixel = channels * bytes;
  const bool is_narrow = channels > 1 && pixel < kSegmentBytes && spacing.column == pixel && spacing.channel == -bytes;
  return is_narrow && widest_kernels->copy_segments ? kSegmentReversals[bytes][pixel].control : nullptr;
}

void copy_piece(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels,
                Index bytes) {
  // Below this, a call of memcpy for each column costs more than a loop for each channel.
  constexpr Index kFewestChannelsToCall = 8;
  // Fewer columns do not repay the making of a shuffle's control.
  constexpr Index kFewestShuffledColumns = 48;
  unflip_target(source, from, target, to, columns, channels);
  if (channels == 1 && from.column == -bytes && can_reverse_pixels({0, from.column}, {0, to.column}, columns, bytes)) {
    const Index row = columns * bytes;
    return widest_kernels->reverse_pixels({source + bytes - row, 0, nullptr, target, 0, 1, row, bytes});
  }
  if (is_dense(to, columns, channels, bytes)) {
    const Index pixel = channels * bytes;
    if (is_dense(from, columns, channels, bytes)) return void(std::memcpy(target, source, columns * pixel));
    if (narrow_reversal(from, channels, bytes))
      return reverse_narrow_pixels(source + bytes - pixel, target, columns * pixel, pixel, bytes);
    const Index pixels = columns < kFewestShuffledColumns ? 0 : pixels_in_segment(from, channels, bytes);
    if (pixels * channels > 1) return copy_shuffled(source, from, target, columns, channels, bytes, pixels);
  }
  if (can_reverse_pixels(from, to, channels, bytes)) {
    return widest_kernels->reverse_pixels(
        {source - (channels - 1) * bytes, from.column, nullptr, target, to.column, columns, channels * bytes, bytes});
  }
  if (channels >= kFewestChannelsToCall && from.channel == bytes && to.channel == bytes) {
    for (Index i = 0; i < columns; i++) std::memcpy(target + i * to.column, source + i * from.column, channels * bytes);
  } else if (channels > columns) {
    for (Index i = 0; i < columns; i++) {
      copy_spaced(source + i * from.column, from.channel, target + i * to.column, to.channel, channels, bytes);
    }
  } else {
    copy_each_channel(source, from, target, to, columns, channels, bytes);
  }
}

bool is_worth_prefetching(const Geometry& g) {
  const Index source = g.rows.source_size * g.columns.source_size * g.source_bytes;
  const Index target = g.rows.target_size * g.columns.target_size * g.target_bytes;
  return double(source + target) * g.channels.source_size * plane_count(g.batch) > 0.75 * kLargestCachedTarget;
}

bool is_too_large_to_cache(const Geometry& geometry) {
  const Index rows = plane_count(geometry.batch) * geometry.rows.target_size;
  return is_too_large_to_cache(rows * geometry.columns.target_size * geometry.channels.target_size *
                               geometry.target_bytes);
}

bool is_too_large_to_cache(double target_bytes) { return target_bytes > kLargestCachedTarget; }

CopyPiece copier_to_target(const Geometry& geometry) {
  return is_too_large_to_cache(geometry) ? stream_piece : copy_piece;
}

TargetStoring::TargetStoring(const Geometry& geometry, bool are_lines_aligned) {
  const auto is_aligned = [](const Axis& axis) { return axis.target_stride % 16 == 0; };
  const bool can_stream = are_lines_aligned && has_dense_target_rows(geometry) && is_aligned(geometry.rows) &&
                          std::all_of(geometry.batch.begin(), geometry.batch.end(), is_aligned);
  storing_ = can_stream && is_too_large_to_cache(geometry) ? Storing::kStreamed
             : is_worth_prefetching(geometry)              ? Storing::kPrefetched
                                                           : Storing::kCached;
}

void stream_bytes(char* target, const char* source, Index bytes) {
  Index done = 0;
#if defined(__x86_64__)
  // A cache line that needs one ordinary store gets no other kind, since the two would evict each other.
  const uintptr_t address = reinterpret_cast<uintptr_t>(target), unit = (address | bytes) % 16 ? 64 : 16;
  done = std::min<Index>(-address & (unit - 1), bytes);
  const Index stop = done + ((bytes - done) & -Index(unit));
  if (done) std::memcpy(target, source, done);
#pragma GCC unroll 4
  for (; done < stop; done += 16) {
    const __m128i piece = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done));
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + done), piece);
  }
#endif
  if (done < bytes) std::memcpy(target + done, source + done, bytes - done);
}

void stream_piece(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels,
                  Index bytes) {
  constexpr Index kBufferBytes = 8192;
  unflip_target(source, from, target, to, columns, channels);
  const Index pixel = channels * bytes;
  if (!kCanStream || !is_dense(to, columns, channels, bytes) || columns * pixel < kShortestStreamed)
    return copy_piece(source, from, target, to, columns, channels, bytes);
  if (is_dense(from, columns, channels, bytes)) return stream_bytes(target, source, columns * pixel);
  if (pixel > kBufferBytes) return copy_piece(source, from, target, to, columns, channels, bytes);
  alignas(64) char buffer[kBufferBytes];
  for (Index done = 0, piece = even_piece(columns, kBufferBytes / pixel); done < columns; done += piece) {
    const Index count = std::min(piece, columns - done);
    copy_piece(source + done * from.column, from, buffer, dense_spacing(channels, bytes), count, channels, bytes);
    stream_bytes(target + done * pixel, buffer, count * pixel);
  }
}

void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

void sum_alike(void (*sum_lines)(const LineSums&), Type type, const char* source, Index stride, Index count,
               char* target, Index length, double weight) {
  const Run run = {0, int32_t(count), 0};
  const float narrow_weight = float(weight);
  const void* weights = type == kFloat64 ? static_cast<const void*>(&weight) : &narrow_weight;
  sum_lines({source, stride, target, 0, {&run, weights, 0}, 1, length});
}

char* BufferLayout::thread_buffer() const {
  using Buffer = std::vector<char, OnCacheLines<char>>;
  thread_local Buffer buffer;
  const size_t needed = size_ + Buffer::allocator_type::kCacheLine;
  if (buffer.size() < needed) buffer = Buffer(needed);
  return buffer.data();
}

}  // namespace cupool
