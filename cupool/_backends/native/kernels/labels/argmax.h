// The first largest of several lines' elements, at each place along them. The compiler vectorises these loops.
#pragma once

#include "kernels/labels/label_kernels.h"
#include "kernels/vector_types.h"

namespace cupool {
namespace {

// Floats are compared as integers of their own size, which needs no conversion of halves. Their bits are a sign and a
// magnitude, so both zeros get one key. So do all NaNs, which lie just above kInfinity, the magnitude of inf.
template <class Key, Key kInfinity>
CUPOOL_INLINE Key ordering_key(Key bits) {
  if constexpr (kInfinity == 0) {
    return bits;
  } else {
    const Key magnitude = bits & Key(~uint64_t(0) >> (65 - 8 * sizeof(Key))), sign = bits >> (8 * sizeof(Key) - 1);
    return magnitude > kInfinity ? Key(kInfinity + 1) : Key((magnitude ^ sign) - sign);
  }
}

template <class Key, Key kInfinity = 0>
void argmax_of_lines(const ArgmaxLines& job, uint32_t* __restrict winners) {
  const Index length = job.length, stride = job.stride;
  Key best[kArgmaxBlock], gathered[kArgmaxBlock];
  for (Index line = 0; line < job.lines; line++) {
    const char* scores = job.source + line * job.line_stride;
    if (stride != sizeof(Key)) {
      for (Index i = 0; i < length; i++) gathered[i] = read<Key>(scores + i * stride);
      scores = reinterpret_cast<const char*>(gathered);
    }
    const auto key_at = [&](Index i) { return ordering_key<Key, kInfinity>(read<Key>(scores + i * sizeof(Key))); };
    if (line == 0) {
      for (Index i = 0; i < length; i++) best[i] = key_at(i), winners[i] = 0;
      continue;
    }
    for (Index i = 0; i < length; i++) {
      const Key key = key_at(i), held = best[i];
      const uint32_t winner = winners[i];
      winners[i] = winner ^ ((winner ^ uint32_t(line)) & -uint32_t(key > held));
      best[i] = key > held ? key : held;
    }
  }
}

}  // namespace
}  // namespace cupool
