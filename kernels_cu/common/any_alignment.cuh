// Reads 16 bytes from any address as the one or two aligned vectors that hold them.
#pragma once

#include "common/addresses.cuh"

struct Straddle {
  uint4 low, high;

  // The 16 bytes that start `shift` % 16 bytes into `low`.
  __device__ uint4 shifted(uint32 shift) const {
    uint32 at[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) at[i] = shift & 8 ? at[i + 2] : at[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) at[i] = shift & 4 ? at[i + 1] : at[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] = __funnelshift_r(at[i], at[i + 1], shift * 8);
    return {at[0], at[1], at[2], at[3]};
  }
};

__device__ inline Straddle load_around(GlobalAddress first) {
  const GlobalAddress low{first.bits & ~uint64(15)};
  Straddle vectors{low.load<uint4>()};
  if (low.bits != first.bits) vectors.high = (low + 16).load<uint4>();
  return vectors;
}

// The bytes from an array's lowest element to its highest.
struct Extent {
  uint64 start, stop;

  __device__ bool holds(uint64 first, uint64 last_stop) const { return first >= start && last_stop <= stop; }

  // The same as the free function, but bytes outside the extent are not read.
  __device__ Straddle load_around(GlobalAddress first) const {
    const uint64 low = first.bits & ~uint64(15);
    if (holds(low, low + 32)) return ::load_around(first);
    Pack<uint32, 8> at{};  // The bytes are shifted in, as registers cannot be indexed.
#pragma unroll 1
    for (uint64 byte = low; byte < low + 32; ++byte) {
      const uint32 next = holds(byte, byte + 1) ? GlobalAddress{byte}.load<uint8>() : 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) at.at[i] = __funnelshift_r(at.at[i], i < 7 ? at.at[i + 1] : next, 8);
    }
    return same_bits<Straddle>(at);
  }
};
