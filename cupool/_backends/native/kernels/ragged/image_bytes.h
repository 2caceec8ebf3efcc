// Sums of bytes with 22-bit weights, exact in 32 bits.
//
// x86 multiplies 32-bit lanes slowly, but pairs of 16-bit halves fast. So there a weight is split into its low byte and
// the rest. Two rows share two such multiplications. A lone byte p needs one, of the halves p and (p - 128) * 256; what
// the 128 takes away is known from the weights, and the sum starts with it. Partial sums may wrap around.
#pragma once

#include "kernels/ragged/image_rows.h"

namespace cupool {
namespace {

constexpr uint32_t kHalfUnit = 1u << (kFractionBits - 1);

CUPOOL_INLINE Ints each_lane(uint32_t value) { return Ints(value + Bits{}); }

#ifdef CUPOOL_CAN_PAIR_BYTES

CUPOOL_INLINE uint32_t lone_weight(int32_t weight) { return (weight & 0xFF) | uint32_t(weight >> 8) << 16; }
CUPOOL_INLINE uint32_t lone_shortfall(int32_t weight) { return uint32_t(weight >> 8) << 15; }
CUPOOL_INLINE Bits times(Ints lone_bytes, Ints weight) { return Bits(multiply_pairs(lone_bytes, weight)); }

CUPOOL_INLINE Ints in_each_16_bytes(const Ints& control) {
  Ints repeated;
  CUPOOL_UNROLL
  for (int i = 0; i < kTileLines; i++) repeated[i] = control[i % 4];
  return repeated;
}

// Byte `part` of each lane, ready for `times`.
CUPOOL_INLINE Ints lone_byte(Ints words, int part) {
  const Ints control = in_each_16_bytes(Ints{0, 4, 8, 12}) + part;
  return shuffle_bytes(words, control * 0x01000001 | 0x00808000) ^ INT32_MIN;
}

// Each lane gets its four sums, rounded and clipped, as its bytes. Their low halves cannot change the result.
CUPOOL_INLINE Ints round_into_lanes(const Ints* sums, int fraction_bits) {
  const Ints factors = each_lane(0x10001u << (31 - fraction_bits));
  const Ints bytes = pack_bytes(scale_shorts(high_halves(sums[0], sums[1]), factors),
                                scale_shorts(high_halves(sums[2], sums[3]), factors));
  return shuffle_bytes(bytes, in_each_16_bytes(Ints{0x09080100, 0x0B0A0302, 0x0D0C0504, 0x0F0E0706}));
}

// The sums of one vector of bytes, in the order that zipping leaves.
CUPOOL_INLINE void sum_row_block(const RowSum& job, Index start, uint32_t initial, Ints* sums) {
  Bits high[4] = {}, low[4];
  const int32_t* weights = job.weights;
  const auto row = [&](Index k) { return read<Ints>(job.rows[k] + start); };
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) low[i] = Bits(each_lane(initial));
  Index k = 0;
  for (; k + 1 < job.count; k += 2) {
    const Ints a = row(k), b = row(k + 1), front = zip_front_bytes(a, b), back = zip_back_bytes(a, b);
    const Ints pairs[4] = {zip_front_bytes(front, Ints{}), zip_back_bytes(front, Ints{}), zip_front_bytes(back, Ints{}),
                           zip_back_bytes(back, Ints{})};
    const Ints lows = each_lane(weights[k]), highs = each_lane(weights[k + 1]);
    CUPOOL_UNROLL
    for (int i = 0; i < 4; i++) {
      low[i] += Bits(multiply_pairs(pairs[i], lows));
      high[i] += Bits(multiply_pairs(pairs[i], highs));
    }
  }
  if (k < job.count) {
    const Ints a = row(k), centred = a ^ each_lane(0x80808080), weight = each_lane(weights[k]);
    const Ints fronts[2] = {zip_front_bytes(a, Ints{}), zip_front_bytes(Ints{}, centred)};
    const Ints backs[2] = {zip_back_bytes(a, Ints{}), zip_back_bytes(Ints{}, centred)};
    low[0] += times(zip_front_bytes(fronts[0], fronts[1]), weight);
    low[1] += times(zip_back_bytes(fronts[0], fronts[1]), weight);
    low[2] += times(zip_front_bytes(backs[0], backs[1]), weight);
    low[3] += times(zip_back_bytes(backs[0], backs[1]), weight);
  }
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) sums[i] = Ints((high[i] << 8) + low[i]);
}

// Rewrites the weights as sum_row_block takes them, and returns what its sums fall short by.
CUPOOL_INLINE uint32_t pair_weights(int32_t* weights, Index count) {
  for (Index k = 0; k + 1 < count; k += 2) {
    const int32_t a = weights[k], b = weights[k + 1];
    weights[k] = (a & 0xFF) | (b & 0xFF) << 16;
    weights[k + 1] = (a >> 8 & 0xFFFF) | uint32_t(b >> 8) << 16;
  }
  if (count % 2 == 0) return 0;
  const int32_t last = weights[count - 1];
  weights[count - 1] = lone_weight(last);
  return lone_shortfall(last);
}

CUPOOL_INLINE Ints row_block_bytes(const Ints* values) { return pack_clipped(values); }

#else

CUPOOL_INLINE uint32_t lone_weight(int32_t weight) { return weight; }
CUPOOL_INLINE uint32_t lone_shortfall(int32_t) { return 0; }
CUPOOL_INLINE Bits times(Ints lone_bytes, Ints weight) { return Bits(lone_bytes) * Bits(weight); }

CUPOOL_INLINE Ints lone_byte(Ints words, int part) { return words >> 8 * part & 0xFF; }

CUPOOL_INLINE Ints clip_into_lanes(const Ints* values) {
  Bits bytes = {};
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) bytes |= Bits(((values[i] & (values[i] > 0)) | (values[i] > 255)) & 0xFF) << 8 * i;
  return Ints(bytes);
}

CUPOOL_INLINE Ints round_into_lanes(const Ints* sums, int fraction_bits) {
  Ints values[4];
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) values[i] = Ints(Bits(sums[i]) + (1u << (fraction_bits - 1))) >> fraction_bits;
  return clip_into_lanes(values);
}

// sums[i] has those of byte i of each lane.
CUPOOL_INLINE void sum_row_block(const RowSum& job, Index start, uint32_t initial, Ints* sums) {
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) sums[i] = each_lane(initial);
  for (Index k = 0; k < job.count; k++) {
    const Ints words = read<Ints>(job.rows[k] + start);
    CUPOOL_UNROLL
    for (int i = 0; i < 4; i++) sums[i] = Ints(Bits(sums[i]) + times(lone_byte(words, i), each_lane(job.weights[k])));
  }
}

CUPOOL_INLINE uint32_t pair_weights(int32_t*, Index) { return 0; }
CUPOOL_INLINE Ints row_block_bytes(const Ints* values) { return clip_into_lanes(values); }

#endif

void sum_rows_to_bytes(const RowSum& given) {
  const RowSum job = given;  // a copy, which stores cannot alias
  const uint32_t initial = pair_weights(job.weights, job.count) + kHalfUnit;
  for (Index done = 0; done < job.length; done += kVectorBytes) {
    const Index start = lesser(done, job.length - kVectorBytes);
    if (done % kCacheLine == 0) prefetch_fresh_rows(job, start);
    Ints sums[4];
    sum_row_block(job, start, initial, sums);
    CUPOOL_UNROLL
    for (Ints& sum : sums) sum >>= kFractionBits;
    write(job.target + start, row_block_bytes(sums));
  }
}

// Each output's sum has its starting value first.
void encode_pixel_weights(const ImageTable& given, int32_t* encoded) {
  const ImageTable table = given;
  for (Index i = 0; i < table.outputs; i++, encoded += table.longest + 1) {
    uint32_t initial = 0;
    for (Index k = 0; k < table.longest; k++) {
      const int32_t weight = table.weights[k * table.outputs + i];
      encoded[k + 1] = lone_weight(weight);
      initial += lone_shortfall(weight);
    }
    encoded[0] = initial;
  }
}

void load_byte_tile(const char* const* given, Index offset, Index length, Index ahead, void* tile) {
  const char* lines[kTileLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kTileLines; i++) lines[i] = given[i] + offset;
  for (Index done = 0; done < length; done += kVectorBytes) {
    const Index start = lesser(done, length - kVectorBytes);
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      square[i] = read<Floats>(lines[i] + start);
      prefetch<1>(lines[i] + start, ahead);
    }
    transpose(square);
    Ints* place = static_cast<Ints*>(tile) + start;
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      CUPOOL_UNROLL
      for (int part = 0; part < 4; part++) write(place + 4 * i + part, lone_byte(Ints(square[i]), part));
    }
  }
}

// Sums the fewest pixels from `first` on whose bytes fill lanes. Those past `last` repeat it.
template <int kChannels, bool kHasInitial>
struct PixelGroup {
  static constexpr int kPixels = kChannels % 2 ? 4 : 4 / kChannels, kVectors = kPixels * kChannels / 4;

  static CUPOOL_INLINE void sum(const PixelRuns& runs, Index count, Index first, Index last, Ints* target) {
    Ints sums[4 * kVectors];
    CUPOOL_UNROLL
    for (int i = 0; i < kPixels; i++) {
      const Index output = first + lesser(i, last);
      const int32_t* run = runs.weights + output * (count + kHasInitial);
      const Ints* pixel = static_cast<const Ints*>(runs.tile) + (Index(runs.first[output]) * kChannels - runs.origin);
      Bits totals[kChannels];
      CUPOOL_UNROLL
      for (int c = 0; c < kChannels; c++) totals[c] = Bits(each_lane(kHasInitial ? run[0] : 0));
      const auto add = [&](Index k) CUPOOL_INLINE_LAMBDA {
        const Ints weight = each_lane(read<int32_t>(run + k + kHasInitial));
        CUPOOL_UNROLL
        for (int c = 0; c < kChannels; c++) totals[c] += times(read<Ints>(pixel + k * kChannels + c), weight);
      };
      add(0);
#pragma GCC unroll 8
      for (Index k = 1; k < count; k++) add(k);
      CUPOOL_UNROLL
      for (int c = 0, element = i * kChannels; c < kChannels; c++, element++) {
        sums[element] = Ints(totals[c]);
        if (element % 4 == 3) write(target + element / 4, round_into_lanes(sums + element - 3, runs.fraction_bits));
      }
    }
  }
};

template <int kChannels, bool kHasInitial>
void sum_byte_pixels(const PixelRuns& given, void* bytes) {
  using Group = PixelGroup<kChannels, kHasInitial>;
  const PixelRuns runs = given;
  Ints* target = static_cast<Ints*>(bytes);
  Index i = 0;
  with_count(runs.longest, [&](Index count) CUPOOL_INLINE_LAMBDA {
    for (; i + Group::kPixels <= runs.outputs; i += Group::kPixels, target += Group::kVectors)
      Group::sum(runs, count, i, Group::kPixels, target);
  });
  if (Group::kPixels > 1 && i < runs.outputs) Group::sum(runs, runs.longest, i, runs.outputs - 1 - i, target);
}

void store_byte_tile(const void* bytes, Index length, char* const* given, Index offset) {
  const Bits* words = static_cast<const Bits*>(bytes);
  char* lines[kTileLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kTileLines; i++) lines[i] = given[i] + offset;
  const auto store = [&](Index start, const auto& word) CUPOOL_INLINE_LAMBDA {
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) square[i] = Floats(word(words + (start >> 2) + i));
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) write(lines[i] + start, square[i]);
  };
  const Index last = greater(length - kVectorBytes, 0), shift = last % 4 * 8;
  for (Index done = 0; done < last; done += kVectorBytes) store(done, [](const Bits* at) { return read<Bits>(at); });
  store(last, [&](const Bits* at) { return read<Bits>(at) >> shift | read<Bits>(at + 1) << 8 << (24 - shift); });
}

}  // namespace
}  // namespace cupool
