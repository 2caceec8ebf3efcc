// Element types and their conversions. CUDA's own headers for the halves would add a second to each compilation.
#pragma once

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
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

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

// Whether a sum of finite elements can overflow the type in which it is kept.
template <class T>
constexpr bool kMayOverflow = kIsSame<T, float32> || kIsSame<T, bfloat16> || kIsSame<T, float64>;

// CuPy has subnormal floats flushed to zero. These functions keep them, at no cost, so that a sum may be scaled down
// against overflow without losing its small terms.
__device__ inline float multiply_add(float a, float b, float c) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(c) : "f"(a), "f"(b));
  return c;
}
__device__ inline float multiply(float a, float b) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline double multiply_add(double a, float b, double c) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(b));
  return fma(a, wide, c);
}
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
__device__ inline double multiply(double a, double b) { return a * b; }

// The nearest element, ties to even. Integers are clipped to their range, and a NaN becomes 0.
__device__ inline void round_into(uint8& to, float x) {
  uint32 clipped;
  asm("cvt.rni.u8.f32 %0, %1;" : "=r"(clipped) : "f"(x));
  __builtin_assume(clipped < 256);
  to = clipped;
}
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

// A mean of integers that was computed in double is first rounded to a multiple of 2^-30. That removes its rounding
// errors if it lies exactly between two integers, so that it goes to the even one.
__device__ inline float nearest_integer(double mean) {
  constexpr double kShift = 0x1.8p22;
  return rint(__dadd_rn(__dadd_rn(mean, kShift), -kShift));
}
__device__ inline void round_into(uint8& to, double x) { round_into(to, nearest_integer(x)); }
__device__ inline void round_into(uint16& to, double x) { round_into(to, nearest_integer(x)); }
__device__ inline void round_into(int16& to, double x) { round_into(to, nearest_integer(x)); }

// Narrow elements as the parts of a 32-bit register, lowest first. The first argument only names their type.
__device__ inline float widen_part(uint8, uint32 bits, int part) { return __byte_perm(bits, 0, 0x4440 + part); }
__device__ inline float widen_part(uint16, uint32 bits, int part) { return part ? bits >> 16 : bits & 0xffff; }
__device__ inline float widen_part(int16, uint32 bits, int part) { return int(part ? bits : bits << 16) >> 16; }
__device__ inline float widen_part(bfloat16, uint32 bits, int part) {
  return __uint_as_float(part ? bits & 0xffff0000 : bits << 16);
}
__device__ inline float widen_part(float16, uint32 bits, int part) {
  float16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0].bits), "=h"(halves[1].bits) : "r"(bits));
  return widen(halves[part]);
}

template <class T>
__device__ inline uint32 rounded_register(T, const float (&x)[2]) {
  T halves[2];
  round_into(halves[0], x[0]);
  round_into(halves[1], x[1]);
  uint32 bits;
  memcpy(&bits, halves, sizeof bits);
  return bits;
}
__device__ inline uint32 rounded_register(uint8, const float (&x)[4]) {
  uint32 bits = 0;
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
        : "+r"(bits)
        : "r"(__float2int_rn(x[i + 1])), "r"(__float2int_rn(x[i])));
  }
  return bits;
}
#if __CUDA_ARCH__ >= 800
__device__ inline uint32 rounded_register(float16, const float (&x)[2]) {
  uint32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x[1]), "f"(x[0]));
  return bits;
}
__device__ inline uint32 rounded_register(bfloat16, const float (&x)[2]) {
  uint32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x[1]), "f"(x[0]));
  return bits;
}
#endif
