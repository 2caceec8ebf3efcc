// Sums of bytes with 22-bit weights, exact in 32 bits.
//
// Down the rows a lane owns a byte of the row. Along them it owns a row of a transposed tile, so that any table and any
// number of channels cost the same, and a planar or mirrored target costs nothing more.
//
// x86 multiplies 32-bit lanes slowly, but pairs of 16-bit halves fast. So there a weight is split into its low byte and
// the rest. Two rows share two such multiplications. A lone byte p needs one, of the halves p and (p - 128) * 256; what
// the 128 takes away is known from the weights, and the sum starts with it. Partial sums may wrap around.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a lane's lowest byte must be its first");

constexpr Index kTileLines = Float32::kLanes;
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

// Each lane gets its four values, clipped, as its bytes.
CUPOOL_INLINE Ints clip_into_lanes(const Ints* values) {
  return shuffle_bytes(pack_clipped(values), in_each_16_bytes(Ints{0x0C080400, 0x0D090501, 0x0E0A0602, 0x0F0B0703}));
}

// The sums of one vector of bytes, in the order that zipping leaves.
CUPOOL_INLINE void sum_row_block(const RowSum& job, Index start, uint32_t initial, Ints* sums) {
  Bits high[4] = {}, low[4];
  const int32_t* weights = job.weights;
  const auto row = [&](Index k) { return read<Ints>(job.source + ((job.first + k) & job.mask) * job.stride + start); };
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

// sums[i] has those of byte i of each lane.
CUPOOL_INLINE void sum_row_block(const RowSum& job, Index start, uint32_t initial, Ints* sums) {
  CUPOOL_UNROLL
  for (int i = 0; i < 4; i++) sums[i] = each_lane(initial);
  for (Index k = 0; k < job.count; k++) {
    const Ints words = read<Ints>(job.source + ((job.first + k) & job.mask) * job.stride + start);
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
    for (Index k = 0; k < job.fresh; k++) prefetch<1>(job.source, (job.first + job.count + k) * job.stride + start);
    Ints sums[4];
    sum_row_block(job, start, initial, sums);
    CUPOOL_UNROLL
    for (Ints& sum : sums) sum >>= kFractionBits;
    write(job.target + start, row_block_bytes(sums));
  }
}

// `add(sums, count)` adds the next `count` taps. A long run goes in blocks, whose sums are added in double.
template <int kVectors, class Add>
CUPOOL_INLINE void sum_in_blocks(Floats* totals, Index count, const Add& add) {
  if (__builtin_expect(count <= kLongestRun, true)) return add(totals, count);
  double wide[kVectors][kTileLines] = {};
  for (; count > 0; count -= kLongestRun) {
    Floats sums[kVectors] = {};
    add(sums, lesser(count, kLongestRun));
    for (int i = 0; i < kVectors; i++) {
      for (Index lane = 0; lane < kTileLines; lane++) wide[i][lane] += sums[i][lane];
    }
  }
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) {
    float narrow[kTileLines];
    for (Index lane = 0; lane < kTileLines; lane++) narrow[lane] = wide[i][lane];
    totals[i] = read<Floats>(narrow);
  }
}

void sum_rows_to_floats(const RowSum& given) {
  const RowSum job = given;
  for (Index done = 0; done < job.length; done += kVectorBytes) {
    const Index start = lesser(done, job.length - kVectorBytes);
    for (Index k = 0; k < job.fresh; k++) prefetch<1>(job.source, (job.first + job.count + k) * job.stride + start);
    Index k = 0;
    Floats totals[4] = {};
    sum_in_blocks<4>(totals, job.count, [&](Floats* sums, Index count) CUPOOL_INLINE_LAMBDA {
      for (const Index stop = k + count; k < stop; k++) {
        const char* row = job.source + ((job.first + k) & job.mask) * job.stride + start;
        const Floats weight = splat(read<float>(job.weights + k));
        CUPOOL_UNROLL
        for (int i = 0; i < 4; i++) sums[i] = multiply_add(Uint8::load(row + i * kTileLines), weight, sums[i]);
      }
    });
    store_vectors<Float32, 4>(job.target + start * sizeof(float), totals);
  }
}

// The integer form has the sum's starting value first.
void encode_pixel_weights(const int32_t* weights, Index stride, Index count, bool as_floats, int32_t* encoded) {
  if (as_floats) {
    for (Index k = 0; k < count; k++) encoded[k] = weights[k * stride];
    return;
  }
  uint32_t initial = kHalfUnit;
  for (Index k = 0; k < count; k++) {
    encoded[k + 1] = lone_weight(weights[k * stride]);
    initial += lone_shortfall(weights[k * stride]);
  }
  encoded[0] = initial;
}

template <bool kOfBytes>
void load_image_tile(const char* const* given, Index offset, Index length, Index ahead, void* tile) {
  constexpr Index kSize = kOfBytes ? 1 : sizeof(float), kAtOnce = kVectorBytes / kSize;
  const char* lines[kTileLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kTileLines; i++) lines[i] = given[i] + offset * kSize;
  for (Index done = 0; done < length; done += kAtOnce) {
    const Index start = lesser(done, length - kAtOnce);
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      square[i] = read<Floats>(lines[i] + start * kSize);
      if (kOfBytes) prefetch<1>(lines[i] + start, ahead);
    }
    transpose(square);
    Ints* place = static_cast<Ints*>(tile) + start;
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      if constexpr (kOfBytes) {
        CUPOOL_UNROLL
        for (int part = 0; part < 4; part++) write(place + 4 * i + part, lone_byte(Ints(square[i]), part));
      } else {
        write(place + i, square[i]);
      }
    }
  }
}

template <int kChannels>
void sum_byte_pixels(const void* tile, const PixelRuns& given, void* target) {
  const PixelRuns runs = given;
  for (Index i = 0; i < runs.outputs; i++) {
    const int32_t* weight = runs.weights + i * runs.pitch;
    const Ints* pixel = static_cast<const Ints*>(tile) + (runs.first[i] - runs.origin) * kChannels;
    Bits sums[kChannels];
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) sums[c] = Bits(each_lane(*weight));
    for (const int32_t* last = weight + runs.count[i]; weight != last; pixel += kChannels) {
      const Ints weights = each_lane(*++weight);
      CUPOOL_UNROLL
      for (int c = 0; c < kChannels; c++) sums[c] += times(read<Ints>(pixel + c), weights);
    }
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) write(static_cast<Ints*>(target) + i * kChannels + c, sums[c]);
  }
}

template <int kChannels>
void sum_float_pixels(const void* tile, const PixelRuns& given, const float* affine, void* target, Index step) {
  const PixelRuns runs = given;
  Floats scales[kChannels], offsets[kChannels];
  CUPOOL_UNROLL
  for (int c = 0; c < kChannels; c++) scales[c] = splat(affine[c]), offsets[c] = splat(affine[kChannels + c]);
  for (Index i = 0; i < runs.outputs; i++) {
    const int32_t* weight = runs.weights + i * runs.pitch;
    const Floats* pixel = static_cast<const Floats*>(tile) + (runs.first[i] - runs.origin) * kChannels;
    const auto add = [&](Floats* sums, Index count) CUPOOL_INLINE_LAMBDA {
      for (const int32_t* stop = weight + count; weight != stop; weight++, pixel += kChannels) {
        const Floats weights = splat(read<float>(weight));
        CUPOOL_UNROLL
        for (int c = 0; c < kChannels; c++) sums[c] = multiply_add(read<Floats>(pixel + c), weights, sums[c]);
      }
    };
    Floats totals[kChannels] = {};
    sum_in_blocks<kChannels>(totals, runs.count[i], add);
    CUPOOL_UNROLL
    for (int c = 0; c < kChannels; c++) {
      write(static_cast<Floats*>(target) + i * step + c, multiply_add(totals[c], scales[c], offsets[c]));
    }
  }
}

void store_byte_tile(const void* sums, Index length, char* const* lines, Index offset) {
  for (Index done = 0; done < length; done += kVectorBytes) {
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      Ints values[4];
      CUPOOL_UNROLL
      for (int j = 0; j < 4; j++)
        values[j] = read<Ints>(static_cast<const Ints*>(sums) + done + 4 * i + j) >> kFractionBits;
      square[i] = Floats(clip_into_lanes(values));
    }
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) write(lines[i] + offset + done, square[i]);
  }
}

template <class Target>
void store_float_tile(const TileStore& given) {
  const TileStore job = given;
  for (Index done = 0; done < job.length; done += kTileLines) {
    const Index start = lesser(done, job.length - kTileLines);
    const Floats* sums = static_cast<const Floats*>(job.sums) + start * job.spacing;
    Floats square[kTileLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) square[i] = read<Floats>(sums + i * job.spacing);
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kTileLines; i++) {
      char* target = job.lines[i] + job.offset + start * Target::kSize;
      Target::store(target, square[i]);
      prefetch<1>(target, job.ahead);
    }
  }
}

typedef uint16_t Halves __attribute__((vector_size(kVectorBytes)));

// Each 16-bit half holds one channel at a time, since no product outgrows it.
void multiply_by_alpha(char* line, Index length, Index channels) {
  const auto scaled = [](Halves values, Halves alphas) CUPOOL_INLINE_LAMBDA {
    const Halves product = values * alphas + 128;
    return (product + (product >> 8)) >> 8;
  };
  for (Index done = 0; done < length; done += kVectorBytes) {
    const Halves pixels = read<Halves>(line + done), even = pixels & 0xFF, odd = pixels >> 8;
    if (channels == 2) {
      write(line + done, scaled(even, odd) | odd << 8);
    } else {
      const Bits alpha = Bits(pixels) >> 24;
      write(line + done, scaled(even, Halves(alpha | alpha << 16)) | scaled(odd, Halves(alpha | 0xFF0000)) << 8);
    }
  }
}

// A quotient of such small integers is too far from the next integer for its rounding to reach it.
void divide_by_alpha(char* line, Index length, Index channels) {
  const auto divided = [](Bits pixels, int part, int alpha_part) CUPOOL_INLINE_LAMBDA {
    const Ints value = Ints(pixels >> 8 * part & 0xFF), alpha = Ints(pixels >> 8 * alpha_part & 0xFF);
    const Floats quotient = to_floats(value) * 255.0f / to_floats(alpha | ((alpha == 0) & 255));
    const Ints whole = __builtin_convertvector(quotient, Ints);
    return Bits((whole | (whole > 255)) & 0xFF) << 8 * part;
  };
  for (Index done = 0; done < length; done += kVectorBytes) {
    const Bits pixels = read<Bits>(line + done);
    write(line + done, channels == 2 ? divided(pixels, 0, 1) | divided(pixels, 2, 3) | (pixels & 0xFF00FF00)
                                     : divided(pixels, 0, 3) | divided(pixels, 1, 3) | divided(pixels, 2, 3) |
                                           (pixels & 0xFF000000));
  }
}

constexpr ImageKernels kImageKernels = {
    sum_rows_to_bytes,
    sum_rows_to_floats,
    encode_pixel_weights,
    load_image_tile<true>,
    load_image_tile<false>,
    {sum_byte_pixels<1>, sum_byte_pixels<2>, sum_byte_pixels<3>, sum_byte_pixels<4>},
    {sum_float_pixels<1>, sum_float_pixels<2>, sum_float_pixels<3>, sum_float_pixels<4>},
    store_byte_tile,
    {store_float_tile<Float16>, store_float_tile<Bfloat16>, store_float_tile<Float32>},
    multiply_by_alpha,
    divide_by_alpha,
};

}  // namespace
}  // namespace cupool
