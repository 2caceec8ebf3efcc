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

CUPOOL_INLINE void store_zipped(char* target, Shorts front, Shorts back) {
  write(target, rearrange<InTurns<0>>(Floats(front), Floats(back)));
  write(target + kVectorBytes, rearrange<InTurns<kTileLines / 8>>(Floats(front), Floats(back)));
}

CUPOOL_INLINE void zip_rows(const char* upper, const char* lower, Ints* zipped) {
  Ints a = read<Ints>(upper), b = read<Ints>(lower);
  asm("" : "+v"(a), "+v"(b));  // or they would be loaded for each of their uses
  zipped[0] = zip_front_bytes(a, b), zipped[1] = zip_back_bytes(a, b);
}

// Calls `add(upper, lower, k)` for the rows k and k + 1 of a block. A row without a partner is taken twice.
template <class Add>
CUPOOL_INLINE void for_each_pair(const ShortRows& rows, Index start, const Add& add) {
  add(rows.source + start, rows.source + start + (rows.count > 1 ? rows.stride : 0), 0);
  Index row = start + 2 * rows.stride, k = 2;
  for (; k + 1 < rows.count; k += 2, row += 2 * rows.stride) add(rows.source + row, rows.source + row + rows.stride, k);
  if (k < rows.count) add(rows.source + row, rows.source + row, k);
}

// Calls `sum(vectors, start, done)` for each block of a row. The last overlaps the one before it, so starts before
// `done`.
template <class Sum>
CUPOOL_INLINE void for_each_block(Index length, const Sum& sum) {
  Index done = 0;
  for (; length >= 2 * kVectorBytes && length - done > kVectorBytes; done += 2 * kVectorBytes)
    sum(Constant<2>{}, lesser(done, length - 2 * kVectorBytes), done);
  for (; done < length; done += kVectorBytes) sum(Constant<1>{}, lesser(done, length - kVectorBytes), done);
}

void sum_rows_to_shorts(const ShortRows& given, const int16_t* weights, int shift) {
  const ShortRows rows = given;  // a copy, which stores cannot alias
  for_each_block(rows.length, [&](auto vectors, Index start, Index) CUPOOL_INLINE_LAMBDA {
    constexpr int kVectors = vectors.kValue;
    Ints sums[kVectors][4];
    CUPOOL_UNROLL
    for (int i = 0; i < 4 * kVectors; i++) sums[i / 4][i % 4] = each_lane(1 << (shift - 1));
    for_each_pair(rows, start, [&](const char* upper, const char* lower, Index k) CUPOOL_INLINE_LAMBDA {
      const Ints pair = each_lane(read<int32_t>(weights + k));
      prefetch<kVectors * kVectorBytes>(upper, kAheadAlongRow);
      prefetch<kVectors * kVectorBytes>(lower, kAheadAlongRow);
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) {
        Ints zipped[2];
        zip_rows(upper + i * kVectorBytes, lower + i * kVectorBytes, zipped);
        CUPOOL_UNROLL
        for (int j = 0; j < 2; j++) {
          sums[i][2 * j] += multiply_pairs(zip_front_bytes(zipped[j], Ints{}), pair);
          sums[i][2 * j + 1] += multiply_pairs(zip_back_bytes(zipped[j], Ints{}), pair);
        }
      }
    });
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      store_zipped(rows.target + 2 * (start + i * kVectorBytes), pack_shorts(sums[i][0] >> shift, sums[i][1] >> shift),
                   pack_shorts(sums[i][2] >> shift, sums[i][3] >> shift));
    }
  });
}

void sum_moments_to_shorts(const ShortRows& given, const MomentWeights& weights, void* given_carried, Index ahead) {
  const ShortRows rows = given;
  const uint32_t* bases = weights.bases;
  Ints factors[2][2];
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) factors[i / 2][i % 2] = Ints(weights.factors[i / 2][i % 2] + Shorts{});
  for_each_block(rows.length, [&](auto vectors, Index start, Index done) CUPOOL_INLINE_LAMBDA {
    constexpr int kVectors = vectors.kValue;
    Shorts moments[2 * kVectors][2] = {};
    for_each_pair(rows, start, [&](const char* upper, const char* lower, Index k) CUPOOL_INLINE_LAMBDA {
      const Ints basis[2] = {each_lane(bases[k]), each_lane(bases[k + 1])};
      prefetch<kVectors * kVectorBytes>(upper, ahead);
      prefetch<kVectors * kVectorBytes>(lower, ahead);
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) {
        Ints zipped[2];
        zip_rows(upper + i * kVectorBytes, lower + i * kVectorBytes, zipped);
        CUPOOL_UNROLL
        for (int j = 0; j < 4; j++) moments[2 * i + j / 2][j % 2] += multiply_byte_pairs(zipped[j / 2], basis[j % 2]);
      }
    });
    Shorts* carried = reinterpret_cast<Shorts*>(static_cast<char*>(given_carried) + 2 * done);
    const auto part = [&](int i, int output) CUPOOL_INLINE_LAMBDA {
      return scale_shorts(moments[i][0], factors[output][0]) + scale_shorts(moments[i][1], factors[output][1]);
    };
    CUPOOL_UNROLL
    for (int i = 0; i < 2 * kVectors; i += 2) {
      store_zipped(rows.target + 2 * start + i * kVectorBytes, carried[i] + part(i, 0),
                   carried[i + 1] + part(i + 1, 0));
      carried[i] = part(i, 1), carried[i + 1] = part(i + 1, 1);
    }
  });
}

// Each four lines are transposed in 16 bytes of their own, which hold whole pairs of pixels.
template <int kChannels>
void load_short_tile(const char* lines, Index stride, Index pairs, void* given) {
  constexpr int kWords = 4 / kChannels * kChannels;
  Ints order;  // puts each channel of a pixel beside that of the next
  CUPOOL_UNROLL
  for (int i = 0; i < kTileLines; i++) {
    const int front = i % 4 % kWords / kChannels * 2 * kChannels + i % 4 % kChannels;
    order[i] = 0x01000100 + 0x0202 * front + 0x02020000 * (front + kChannels);
  }
  Index starts[4][kTileLines / 4];
  CUPOOL_UNROLL
  for (int i = 0; i < kTileLines; i++) starts[i % 4][i / 4] = i * stride;
  Floats* tile = static_cast<Floats*>(given);
  for (const Floats* end = tile + pairs * kChannels; tile < end; tile += kWords, lines += kWords * sizeof(int32_t)) {
    Floats square[4];
    CUPOOL_UNROLL
    for (int i = 0; i < 4; i++) {
      const Ints words = load_segments(lines, starts[i]);
      square[i] = Floats(kChannels == 1 ? words : shuffle_bytes(words, order));
    }
    transpose_fours(square);
    CUPOOL_UNROLL
    for (int i = 0; i < kWords; i++) write(tile + i, square[i]);
  }
}

}  // namespace
}  // namespace cupool
