// Addresses as plain numbers, for the inner loops.
//
// Left to itself the compiler builds each 64-bit address in three or four instructions, and saves registers by working
// it out again at each use. In these kernels that arithmetic would outweigh the sums.
#pragma once

#include "common/pack.cuh"

// The value, which the compiler must now keep instead of computing or loading it again.
template <class T>
__device__ inline T kept(const T& value) {
  auto vectors = same_bits<Pack<uint32, sizeof(T) / 4>>(value);
#pragma unroll
  for (uint32& vector : vectors.at) asm("" : "+r"(vector));
  return same_bits<T>(vectors);
}

struct GlobalAddress {
  uint64 bits;

  __device__ static GlobalAddress of(const void* pointer) { return {uint64(pointer)}; }

  // `count` steps of `bytes` further on, in one instruction.
  __device__ GlobalAddress stepped(int count, int bytes) const {
    GlobalAddress result;
    asm volatile("mad.wide.s32 %0, %1, %2, %3;" : "=l"(result.bits) : "r"(count), "r"(bytes), "l"(bits));
    return result;
  }

  __device__ GlobalAddress operator+(int64 bytes) const { return {bits + bytes}; }
  __device__ bool is_multiple_of(uint32 size) const { return uint32(bits) % size == 0; }

  // Starts to bring this address's line into the second-level cache.
  __device__ void prefetch() const { asm volatile("prefetch.global.L2 [%0];" ::"l"(bits)); }

  // From an array that the kernel does not write. The address is a multiple of sizeof(T).
  template <class T>
  __device__ T load() const {
    Vec<T, 1> vector;
    if constexpr (sizeof(T) == 16) {
      asm volatile("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
                   : "l"(bits));
    } else if constexpr (sizeof(T) == 8) {
      asm volatile("ld.global.nc.v2.b32 {%0, %1}, [%2];" : "=r"(vector.x), "=r"(vector.y) : "l"(bits));
    } else if constexpr (sizeof(T) == 4) {
      asm volatile("ld.global.nc.b32 %0, [%1];" : "=r"(vector) : "l"(bits));
    } else if constexpr (sizeof(T) == 2) {
      asm volatile("ld.global.nc.b16 %0, [%1];" : "=h"(vector) : "l"(bits));
    } else {
      uint32 wide;
      asm volatile("ld.global.nc.u8 %0, [%1];" : "=r"(wide) : "l"(bits));
      __builtin_assume(wide < 256);
      vector = wide;
    }
    return same_bits<T>(vector);
  }

  template <class T>
  __device__ void store(const T& value) const {
    const auto vector = same_bits<Vec<T, 1>>(value);
    if constexpr (sizeof(T) == 16) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(bits), "r"(vector.x), "r"(vector.y), "r"(vector.z),
                   "r"(vector.w));
    } else if constexpr (sizeof(T) == 8) {
      asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(bits), "r"(vector.x), "r"(vector.y));
    } else if constexpr (sizeof(T) == 4) {
      asm volatile("st.global.b32 [%0], %1;" ::"l"(bits), "r"(vector));
    } else if constexpr (sizeof(T) == 2) {
      asm volatile("st.global.b16 [%0], %1;" ::"l"(bits), "h"(vector));
    } else {
      asm volatile("st.global.u8 [%0], %1;" ::"l"(bits), "r"(uint32(vector)));
    }
  }

  // The first `count` elements of a pack: as one vector if `is_one_vec`.
  template <class T, int N>
  __device__ void store(const Pack<T, N>& pack, bool is_one_vec, int count = N) const {
    if (is_one_vec) return store(pack);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) (*this + i * sizeof(T)).store(pack.at[i]);
    }
  }
};

struct SharedAddress {
  uint32 bits;

  // The start of the block's dynamic shared memory.
  __device__ static SharedAddress start() {
    extern __shared__ uint4 shared_vectors[];
    return {uint32(__cvta_generic_to_shared(shared_vectors))};
  }

  // `count` steps of `bytes` further on, in one instruction.
  __device__ SharedAddress stepped(int count, int bytes) const {
    SharedAddress result;
    asm volatile("mad.lo.s32 %0, %1, %2, %3;" : "=r"(result.bits) : "r"(count), "r"(bytes), "r"(bits));
    return result;
  }

  __device__ SharedAddress operator+(int bytes) const { return {bits + bytes}; }

  // Element `index` of an array of T that starts here. One of 16 bytes is a single access.
  template <class T>
  __device__ T load(int index = 0) const {
    const Vec<T, 1> vector = vectors<T>()[index];
    return same_bits<T>(vector);
  }

  template <class T>
  __device__ void store(const T& value, int index = 0) const {
    vectors<T>()[index] = same_bits<Vec<T, 1>>(value);
  }

 private:
  template <class T>
  __device__ Vec<T, 1>* vectors() const {
    return static_cast<Vec<T, 1>*>(__cvta_shared_to_generic(bits));
  }
};
