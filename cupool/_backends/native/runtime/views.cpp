#include "runtime/views.h"

#include "runtime/cache_lines.h"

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

}  // namespace

Index plane_count(const std::vector<Axis>& batch) {
  Index count = 1;
  for (const Axis& axis : batch) count *= axis.target_size;
  return count;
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

void copy_piece(const char* source, Spacing from, char* target, Spacing to, Index columns, Index channels,
                Index bytes) {
  // Below this, a call of memcpy for each column costs more than a loop for each channel.
  constexpr Index kFewestChannelsToCall = 8;
  if (is_dense(from, columns, channels, bytes) && is_dense(to, columns, channels, bytes)) {
    std::memcpy(target, source, columns * channels * bytes);
  } else if (channels >= kFewestChannelsToCall && from.channel == bytes && to.channel == bytes) {
    for (Index i = 0; i < columns; i++) std::memcpy(target + i * to.column, source + i * from.column, channels * bytes);
  } else if (channels > columns) {
    for (Index i = 0; i < columns; i++) {
      copy_spaced(source + i * from.column, from.channel, target + i * to.column, to.channel, channels, bytes);
    }
  } else {
    for (Index i = 0; i < channels; i++) {
      copy_spaced(source + i * from.channel, from.column, target + i * to.channel, to.column, columns, bytes);
    }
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
