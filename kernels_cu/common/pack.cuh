// A pack is N neighbouring elements that one thread holds. Where it is aligned and has at most 16 bytes, it moves in
// one access as a vector, Vec<T, N>. The widest vector, of 128 bits, is uint4.
#pragma once

#include "common/elements.cuh"

template <class T, int N>
struct Pack {
  T at[N];
};

template <int Bytes>
struct VecOf;
template <>
struct VecOf<1> {
  using Type = uint8;
};
template <>
struct VecOf<2> {
  using Type = uint16;
};
template <>
struct VecOf<4> {
  using Type = uint32;
};
template <>
struct VecOf<8> {
  using Type = uint2;
};
template <>
struct VecOf<16> {
  using Type = uint4;
};

template <class T, int N>
using Vec = typename VecOf<sizeof(T) * N>::Type;

template <class To, class From>
__device__ inline To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The value that another lane has; its number is taken modulo 32. The whole warp must call it.
template <class T>
__device__ inline T from_lane(const T& value, int lane) {
  if constexpr (sizeof(T) < 4) {
    return same_bits<T>(Vec<T, 1>(__shfl_sync(0xffffffff, uint32(same_bits<Vec<T, 1>>(value)), lane)));
  } else {
    auto registers = same_bits<Pack<uint32, sizeof(T) / 4>>(value);
#pragma unroll
    for (uint32& each : registers.at) each = __shfl_sync(0xffffffff, each, lane);
    return same_bits<T>(registers);
  }
}

// A view can start at any element, so this is asked of each address.
template <int N, class T>
__device__ inline bool is_one_vec(const T* first, bool is_dense, int begin, int end) {
  return N == 1 || (is_dense && begin <= 0 && end >= N && uint32(uint64(first)) % (sizeof(T) * N) == 0);
}

// Only the elements from `begin` up to `end` exist; the others read as zero. Nothing here waits for a whole vector to
// arrive, so a thread can have several on their way.
template <int N, class T, class Index>
__device__ inline Vec<T, N> load_vec(const T* first, Index stride, int begin, int end) {
  if (is_one_vec<N>(first, stride == 1, begin, end)) return __ldg(reinterpret_cast<const Vec<T, N>*>(first));
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (begin <= i && i < end) pack.at[i] = first[i * stride];
  }
  return same_bits<Vec<T, N>>(pack);
}

template <int N, class T, class Index>
__device__ inline Pack<T, N> load(const T* first, Index stride, int begin, int end) {
  return same_bits<Pack<T, N>>(load_vec<N>(first, stride, begin, end));
}

template <class T, int N, class Index>
__device__ inline void store(T* first, Index stride, int end, const Pack<T, N>& pack) {
  if (is_one_vec<N>(first, stride == 1, 0, end)) {
    __stwb(reinterpret_cast<Vec<T, N>*>(first), same_bits<Vec<T, N>>(pack));
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < end) first[i * stride] = pack.at[i];
  }
}

// How many of a pack's elements exist, where `remaining` are left from its first on.
template <int N, class Index>
__device__ inline int filled(Index remaining) {
  return remaining < N ? int(remaining) : N;
}

template <class T, int N>
__device__ inline Pack<Sum<T>, N> widen(const Pack<T, N>& pack) {
  Pack<Sum<T>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values.at[i] = widen(pack.at[i]);
  return values;
}

// The same for a pack as it was loaded, which spares narrow elements the trip through registers of their own.
template <class T, int N>
__device__ inline Pack<Sum<T>, N> widen_vec(const Vec<T, N>& vector) {
  if constexpr (sizeof(T) < 4 && N * sizeof(T) % 4 == 0) {
    constexpr int kInRegister = 4 / sizeof(T);
    const auto registers = same_bits<Pack<uint32, N / kInRegister>>(vector);
    Pack<float, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = widen_part(T{}, registers.at[i / kInRegister], i % kInRegister);
    return values;
  } else {
    return widen(same_bits<Pack<T, N>>(vector));
  }
}

template <class T, class Value, int N>
__device__ inline Pack<T, N> rounded(const Pack<Value, N>& values) {
  if constexpr (sizeof(T) < 4 && N * sizeof(T) % 4 == 0 && sizeof(Value) == 4) {
    constexpr int kInRegister = 4 / sizeof(T);
    Pack<uint32, N / kInRegister> registers;
#pragma unroll
    for (int i = 0; i < N / kInRegister; ++i) {
      Value parts[kInRegister];
#pragma unroll
      for (int j = 0; j < kInRegister; ++j) parts[j] = values.at[i * kInRegister + j];
      registers.at[i] = rounded_register(T{}, parts);
    }
    return same_bits<Pack<T, N>>(registers);
  } else {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) round_into(pack.at[i], values.at[i]);
    return pack;
  }
}

template <class Total, class Value, int N>
__device__ inline void add(Pack<Total, N>& total, const Pack<Value, N>& values, Total weight = 1) {
#pragma unroll
  for (int i = 0; i < N; ++i) total.at[i] = multiply_add(weight, values.at[i], total.at[i]);
}

template <class Value, int N>
__device__ inline Pack<Value, N> scaled(Pack<Value, N> values, Value scale) {
#pragma unroll
  for (Value& value : values.at) value = multiply(value, scale);
  return values;
}
