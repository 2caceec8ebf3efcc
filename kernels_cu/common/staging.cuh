// Runs of elements with any alignment, moved between global and shared memory in 16-byte vectors.
//
// A run lies as far past a 16-byte boundary in shared memory as in global memory, so whole vectors move unshifted. The
// few elements before a run's first vector and after its last move one by one: nothing outside a run is touched.
#pragma once

#include "common/geometry.cuh"
#include "common/pack.cuh"

struct Staging {
  FastDivmod run_vectors;  // at least as many as a run has
  int pitch;               // between rows in shared memory; differs from their stride by a multiple of 16 bytes
  int is_one_run;          // whether a tile's rows follow each other without a gap
};

extern __shared__ uint4 stage_vectors[];

// T is const for an array that is read. Offsets count from the 16-byte boundary at or before the first element.
template <class T>
struct Stage {
  static constexpr int kWord = 16 / sizeof(T);
  static constexpr int kWordsInFlight = 4;  // loads that a thread issues before it waits for the first
  using Bits = Vec<T, 1>;

  const Staging& staging;
  int phase;  // the first element's offset
  uint4* array;
  int stride, runs, length;

  __device__ Stage(const Staging& staging, T* first, int stride, int rows, int row_length)
      : staging(staging),
        phase(uint32(uint64(first)) % 16 / sizeof(T)),
        array((uint4*)(uint64(first) & ~uint64(15))),
        stride(stride) {
    runs = staging.is_one_run ? 1 : rows;
    length = staging.is_one_run ? rows * row_length : row_length;
  }

  __device__ void fetch() const {
#pragma unroll 1
    for (int first = threadIdx.x; first < items(); first += kWordsInFlight * kBlockSize) {
      uint4 vectors[kWordsInFlight];
      Piece pieces[kWordsInFlight];
#pragma unroll
      for (int i = 0; i < kWordsInFlight; ++i) {
        pieces[i] = vector(first + i * kBlockSize);
        if (pieces[i].exists) vectors[i] = __ldg(array + pieces[i].global);
      }
#pragma unroll
      for (int i = 0; i < kWordsInFlight; ++i) {
        if (pieces[i].exists) stage_vectors[pieces[i].shared] = vectors[i];
      }
    }
    for_each_end([&](Piece end) { element(end.shared) = __ldg(reinterpret_cast<Bits*>(array) + end.global); });
    __syncthreads();
  }

  __device__ void deliver() const {
    __syncthreads();
#pragma unroll 1
    for (int item = threadIdx.x; item < items(); item += kBlockSize) {
      const Piece piece = vector(item);
      if (piece.exists) __stwb(array + piece.global, stage_vectors[piece.shared]);
    }
    for_each_end([&](Piece end) { __stwb(reinterpret_cast<Bits*>(array) + end.global, element(end.shared)); });
  }

  __device__ static Bits& element(int offset) { return reinterpret_cast<Bits*>(stage_vectors)[offset]; }

 private:
  struct Piece {
    bool exists;
    int global, shared;
  };

  __device__ int items() const { return runs * int(staging.run_vectors.value); }

  // Rounds down, also a negative offset.
  __device__ static int word_of(int offset) { return offset >> (kWord == 2 ? 1 : kWord == 4 ? 2 : kWord == 8 ? 3 : 4); }

  __device__ Piece vector(int item) const {
    int run = item;
    const int in_run = staging.run_vectors.divmod(run), start = phase + run * stride;
    const int at = word_of(start + kWord - 1) + in_run;
    return {item < items() && at < word_of(start + length), at, at + run * word_of(staging.pitch - stride)};
  }

  template <class Move>
  __device__ void for_each_end(Move move) const {
#pragma unroll 1
    for (uint32 item = threadIdx.x; item < runs * 2 * kWord; item += kBlockSize) {
      const int run = item / (2 * kWord), start = phase + run * stride, stop = start + length;
      const int head_stop = min(start + kWord - 1 & -kWord, stop);
      const bool is_tail = item & kWord;
      const int at = (is_tail ? max(stop & -kWord, head_stop) : start) + item % kWord;
      if (at < (is_tail ? stop : head_stop)) move(Piece{true, at, at + run * (staging.pitch - stride)});
    }
  }
};
