#include "views.h"

#include <cstring>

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

void scale_line(void (*sum_lines)(const LineSums&), Type type, const char* source, char* target, Index length,
                double scale) {
  const Run one_tap = {0, 1, 0};
  const float narrow_scale = float(scale);
  const void* weight = type == kFloat64 ? static_cast<const void*>(&scale) : &narrow_scale;
  sum_lines({source, 0, target, 0, {&one_tap, weight, 0}, 1, length});
}

char* BufferLayout::thread_buffer() const {
  struct alignas(64) CacheLine {
    char bytes[64];
  };
  thread_local std::vector<CacheLine> buffer;
  const size_t needed = size_ / sizeof(CacheLine) + 1;
  if (buffer.size() < needed) buffer = std::vector<CacheLine>(needed);
  return reinterpret_cast<char*>(buffer.data());
}

}  // namespace cupool
