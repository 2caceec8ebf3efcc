// Exact means of bytes over small windows, with sums in 16 bits.
#pragma once

#include "kernels/ragged/image_rows.h"

namespace cupool {
namespace {

constexpr Index kShortLanes = kVectorBytes / sizeof(int16_t);

// Calls `finish(start, front, back)` with the sums of the `count` taps of each vector of bytes.
template <class Load, class Finish>
CUPOOL_INLINE void add_short_taps(Index count, Index length, const Load& load, const Finish& finish) {
  with_count(count, [&](Index taps) CUPOOL_INLINE_LAMBDA {
    for (Index done = 0; done < length; done += kVectorBytes) {
      const Index start = lesser(done, length - kVectorBytes);
      Shorts front = {}, back = {};
#pragma GCC unroll 8
      for (Index k = 0; k < taps; k++) front += load(k, start), back += load(k, start + kShortLanes);
      finish(start, front, back);
    }
  });
}

void add_byte_lines(const char* source, Index stride, Index count, Index length, uint16_t* sums) {
  const auto load = [&](Index k, Index at)
                        CUPOOL_INLINE_LAMBDA { return load_bytes_as_shorts(source + k * stride + at); };
  add_short_taps(count, length, load, [&](Index start, Shorts front, Shorts back) CUPOOL_INLINE_LAMBDA {
    prefetch<1>(source + start, (count + 1) * stride);
    write(sums + start, front), write(sums + start + kShortLanes, back);
  });
}

// With this reciprocal, the quotient of every dividend of 15 bits is exact.
void store_byte_means(const ShortMeans& given) {
  const ShortMeans job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const int shift = 31 - __builtin_clz(job.divisor - 1);
  const int16_t factor = int16_t(((0x10000u << shift) + job.divisor - 1) / job.divisor);
  const Shorts reciprocal = factor + Shorts{};
  const Shorts divisor = int16_t(job.divisor) + Shorts{};
  const auto load = [&](Index k, Index at)
                        CUPOOL_INLINE_LAMBDA { return read<Shorts>(job.line + k * job.spacing + at); };
  const auto mean = [&](Shorts sum) CUPOOL_INLINE_LAMBDA {
    const Shorts dividend = sum + (divisor >> 1), quotient = multiply_high(dividend, reciprocal) >> shift;
    return job.divisor % 2 ? quotient : quotient & ~((quotient * divisor == dividend) & 1);
  };
  add_short_taps(job.count, job.length, load, [&](Index start, Shorts front, Shorts back) CUPOOL_INLINE_LAMBDA {
    const Floats packed = Floats(pack_bytes(mean(front), mean(back)));
    write(job.target + start, rearrange<UnzippedPacks>(packed, packed));
  });
}

}  // namespace
}  // namespace cupool
