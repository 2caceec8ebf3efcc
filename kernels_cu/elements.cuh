// Element types and their conversions. CUDA's own headers for the halves would add a second to each compilation.
#pragma once

using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using uint32 = unsigned int;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

// The value of an element, in the type in which it is summed.
__device__ inline float widen(uint8 x) { return x; }
__device__ inline float widen(int16 x) { return x; }
__device__ inline float widen(uint16 x) { return x; }
__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }
__device__ inline float widen(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }
__device__ inline float widen(float16 x) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
}

template <class T>
using Sum = decltype(widen(T{}));

// The nearest element, ties to even. Integers are clipped to their range.
__device__ inline void round_into(uint8& to, float x) { to = min(__float2uint_rn(x), 255u); }
__device__ inline void round_into(uint16& to, float x) { to = min(__float2uint_rn(x), 65535u); }
__device__ inline void round_into(int16& to, float x) { to = max(min(__float2int_rn(x), 32767), -32768); }
__device__ inline void round_into(float& to, float x) { to = x; }
__device__ inline void round_into(double& to, double x) { to = x; }
__device__ inline void round_into(float16& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
__device__ inline void round_into(bfloat16& to, float x) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const uint32 bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
