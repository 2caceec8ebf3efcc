// Addresses in global and shared memory as plain numbers, for kernels that count their pitches in bytes.
#pragma once

#include "common/pack.cuh"

struct GlobalAddress {
  uint64 bits;

  __device__ static GlobalAddress of(const void* pointer) { return {uint64(pointer)}; }

  // Left to itself, the compiler widens `bytes` ahead of a loop and multiplies 64 bits inside it. On sm_90 the loops
  // over a group of taps then grow from 76 instructions to 101 in vertical_first, and from 129 to 232 in
  // horizontal_first on wide pixels. Outside such loops this gains nothing: the assembler makes three instructions of
  // it.
  __device__ GlobalAddress stepped(int count, int bytes) const {
    GlobalAddress result;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(result.bits) : "r"(count), "r"(bytes), "l"(bits));
    return result;
  }

  __device__ GlobalAddress operator+(int64 bytes) const { return {bits + bytes}; }
  __device__ bool is_multiple_of(uint32 size) const { return uint32(bits) % size == 0; }

  // Starts to bring this address's line into the second-level cache.
  __device__ void prefetch() const { asm volatile("prefetch.global.L2 [%0];" ::"l"(bits)); }

  // From an array that the kernel does not write. The address is a multiple of sizeof(T).
  template <class T>
  __device__ T load() const {
    return same_bits<T>(__ldg(vector<T>()));
  }

  // In PTX, since the compiler would store a vector's elements one by one.
  template <class T>
  __device__ void store(const T& value) const {
    const auto vector = same_bits<Vec<T, 1>>(value);
    if constexpr (sizeof(T) == 16) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(bits), "r"(vector.x), "r"(vector.y), "r"(vector.z),
                   "r"(vector.w));
    } else if constexpr (sizeof(T) == 8) {
      asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(bits), "r"(vector.x), "r"(vector.y));
    } else {
      *this->vector<T>() = vector;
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

 private:
  template <class T>
  __device__ Vec<T, 1>* vector() const {
    return static_cast<Vec<T, 1>*>(__cvta_global_to_generic(bits));
  }
};

struct SharedAddress {
  uint32 bits;

  // The start of the block's dynamic shared memory.
  __device__ static SharedAddress start() {
    extern __shared__ uint4 shared_vectors[];
    return {uint32(__cvta_generic_to_shared(shared_vectors))};
  }

  __device__ SharedAddress stepped(int count, int bytes) const { return {bits + count * bytes}; }

  // The same for an address that others are found from. The compiler would build each from its terms, which on sm_90
  // takes the loop over a group of taps in horizontal_first from 28 instructions to 41.
  __device__ SharedAddress rebased(int count, int bytes) const {
    SharedAddress result;
    asm("mad.lo.s32 %0, %1, %2, %3;" : "=r"(result.bits) : "r"(count), "r"(bytes), "r"(bits));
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
    const auto vector = same_bits<Vec<T, 1>>(value);
    if constexpr (sizeof(T) == 16) {  // the compiler would store floats one by one, with conflicts in the banks
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(bits + 16 * index), "r"(vector.x), "r"(vector.y),
                   "r"(vector.z), "r"(vector.w)
                   : "memory");
    } else {
      vectors<T>()[index] = vector;
    }
  }

 private:
  template <class T>
  __device__ Vec<T, 1>* vectors() const {
    return static_cast<Vec<T, 1>*>(__cvta_shared_to_generic(bits));
  }
};

// Loads `value` if position < limit, and otherwise leaves it as it is. A negative position counts as a large one.
// With an `if` the compiler branches around the loads, and then waits for each before it issues the next.
template <class T>
__device__ inline void load_if_below(T& value, GlobalAddress address, uint32 position, uint32 limit) {
  auto bits = same_bits<Vec<T, 1>>(value);
  if constexpr (sizeof(T) == 16) {
    asm("{ .reg .pred p; setp.lt.u32 p, %5, %6; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 8) {
    asm("{ .reg .pred p; setp.lt.u32 p, %3, %4; @p ld.global.nc.v2.b32 {%0, %1}, [%2]; }"
        : "+r"(bits.x), "+r"(bits.y)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 4) {
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.b32 %0, [%1]; }"
        : "+r"(bits)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 2) {
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.b16 %0, [%1]; }"
        : "+h"(bits)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else {
    uint16 wide = bits;
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.u8 %0, [%1]; }"
        : "+h"(wide)
        : "l"(address.bits), "r"(position), "r"(limit));
    bits = wide;
  }
  value = same_bits<T>(bits);
}
