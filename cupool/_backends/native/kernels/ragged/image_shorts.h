// Sums of bytes with 16-bit weights and 16 bits between the passes, so that in both two taps share a multiplication.
#pragma once

#include "kernels/ragged/image_bytes.h"

namespace cupool {
namespace {

// Packing works in each 16 bytes apart. This takes those of two vectors in turns, from `kFirst` on.
template <int kFirst>
struct InTurns {
  static constexpr int source(int lane) { return lane / 4 % 2 * kTileLines + (kFirst + lane / 8) * 4 + lane % 4; }
};

template <int kBlocks>
CUPOOL_INLINE void sum_short_blocks(const ShortRowSum& job, Index start) {
  Ints sums[kBlocks][4];
  CUPOOL_UNROLL
  for (int i = 0; i < 4 * kBlocks; i++) sums[i / 4][i % 4] = each_lane(1 << (job.shift - 1));
  const auto add = [&](const char* upper, const char* lower, int32_t weights) CUPOOL_INLINE_LAMBDA {
    const Ints pair = each_lane(weights);
    prefetch<kBlocks * kVectorBytes>(upper, kAheadAlongRow);
    prefetch<kBlocks * kVectorBytes>(lower, kAheadAlongRow);
    CUPOOL_UNROLL
    for (int i = 0; i < kBlocks; i++) {
      Ints a = read<Ints>(upper + i * kVectorBytes), b = read<Ints>(lower + i * kVectorBytes);
      asm("" : "+v"(b));  // or it would be loaded for each of its uses
      const Ints front = zip_front_bytes(a, b), back = zip_back_bytes(a, b);
      sums[i][0] += multiply_pairs(zip_front_bytes(front, Ints{}), pair);
      sums[i][1] += multiply_pairs(zip_back_bytes(front, Ints{}), pair);
      sums[i][2] += multiply_pairs(zip_front_bytes(back, Ints{}), pair);
      sums[i][3] += multiply_pairs(zip_back_bytes(back, Ints{}), pair);
    }
  };
  Index row = start, k = 0;
  for (; k + 1 < job.count; k += 2, row += 2 * job.stride) {
    add(job.source + row, job.source + row + job.stride, read<int32_t>(job.weights + k));
  }
  if (k < job.count) add(job.source + row, job.source + row, read<int32_t>(job.weights + k));
  CUPOOL_UNROLL
  for (int i = 0; i < kBlocks; i++) {
    const Floats front = Floats(pack_shorts(sums[i][0] >> job.shift, sums[i][1] >> job.shift));
    const Floats back = Floats(pack_shorts(sums[i][2] >> job.shift, sums[i][3] >> job.shift));
    char* target = job.target + 2 * (start + i * kVectorBytes);
    write(target, rearrange<InTurns<0>>(front, back));
    write(target + kVectorBytes, rearrange<InTurns<kTileLines / 8>>(front, back));
  }
}

void sum_rows_to_shorts(const ShortRowSum& given) {
  const ShortRowSum job = given;  // a copy, which stores cannot alias
  Index done = 0;
  for (; done + 2 * kVectorBytes <= job.length; done += 2 * kVectorBytes) sum_short_blocks<2>(job, done);
  for (; done < job.length; done += kVectorBytes) sum_short_blocks<1>(job, lesser(done, job.length - kVectorBytes));
}

// The lanes that have element `front` of a pair of pixels in their low halves, and element `back` in their high ones.
CUPOOL_INLINE Bits paired(const Bits* words, int front, int back) {
  const Bits low = words[front / 2], high = words[back / 2];
  return (front % 2 ? low >> 16 : low & 0xFFFF) | (back % 2 ? high & 0xFFFF0000 : high << 16);
}

template <int kChannels>
void load_short_tile(const char* lines, Index stride, Index pairs, void* given) {
  Bits* tile = static_cast<Bits*>(given);
  for (Index done = 0; done < pairs * kChannels; done += kTileLines) {
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) square[i] = read<Floats>(lines + i * stride + done * sizeof(int32_t));
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) write(tile + done + i, square[i]);
  }
  for (Index i = 0; kChannels > 1 && i < pairs; i++, tile += kChannels) {
    Bits words[kChannels];
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) words[c] = read<Bits>(tile + c);
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) write(tile + c, paired(words, c, kChannels + c));
  }
}

}  // namespace
}  // namespace cupool
