// Brings lines of an 8-bit image into shared memory as quads.
//
// A quad is four neighbours along a line: a word for each channel, which a dot product of bytes takes at once.
#pragma once

#include "ragged/images.cuh"

// A rectangle of an image, seen along and across its rows.
struct Window {
  uint64 corner;
  int64 row_stride, pixel_stride, channel_stride;
  int rows, pixels, channels;
};

enum class Reading { kInterleaved, kPlanar, kByByte };

// Whole words reach past a window's rows, so they serve only where the source's memory goes on that far.
template <int Channels>
__device__ inline Reading reading_for(const Window& window, uint64 source_start, uint64 source_stop) {
  if (window.channels != Channels) return Reading::kByByte;
  const int64 down = (window.rows - 1) * window.row_stride, deep = (Channels - 1) * window.channel_stride;
  const uint64 lowest = window.corner + min(down, 0ll) + min(deep, 0ll);
  const uint64 past = window.corner + max(down, 0ll) + max(deep, 0ll) + (window.pixels + 3) * window.pixel_stride + 4;
  if ((lowest & ~3ull) < source_start || past > source_stop) return Reading::kByByte;
  if (window.pixel_stride == 1) return Reading::kPlanar;
  return window.pixel_stride == Channels && window.channel_stride == 1 ? Reading::kInterleaved : Reading::kByByte;
}

template <int N>
__device__ inline void load_vecs(GlobalAddress first, uint32* words) {
  const GlobalAddress aligned{first.bits & ~3ull};
  uint32 around[N + 1];
#pragma unroll
  for (int i = 0; i <= N; ++i) around[i] = (aligned + 4 * i).load<uint32>();
#pragma unroll
  for (int i = 0; i < N; ++i) words[i] = __funnelshift_r(around[i], around[i + 1], uint32(first.bits) * 8);
}

__device__ inline void transpose_bytes(uint32& a, uint32& b, uint32& c, uint32& d) {
  const uint32 front_ab = __byte_perm(a, b, 0x5140), back_ab = __byte_perm(a, b, 0x7362);
  const uint32 front_cd = __byte_perm(c, d, 0x5140), back_cd = __byte_perm(c, d, 0x7362);
  a = __byte_perm(front_ab, front_cd, 0x5410), b = __byte_perm(front_ab, front_cd, 0x7632);
  c = __byte_perm(back_ab, back_cd, 0x5410), d = __byte_perm(back_ab, back_cd, 0x7632);
}

template <int Channels>
__device__ inline void separate_channels(uint32 (&words)[Channels]) {
  if constexpr (Channels == 2) {
    const uint32 a = words[0], b = words[1];
    words[0] = __byte_perm(a, b, 0x6420), words[1] = __byte_perm(a, b, 0x7531);
  } else if constexpr (Channels == 3) {
    const uint32 front = __byte_perm(words[0], words[1], 0x5241), back = __byte_perm(words[1], words[2], 0x6352);
    words[0] = __byte_perm(words[0], back, 0x5430);
    words[1] = __byte_perm(front, back, 0x7610);
    words[2] = __byte_perm(front, words[2], 0x7432);
  } else if constexpr (Channels == 4) {
    transpose_bytes(words[0], words[1], words[2], words[3]);
  }
}

template <int Channels>
__device__ inline void multiply_by_alpha(uint32 (&words)[Channels]) {
#pragma unroll
  for (int c = 0; c + 1 < Channels; ++c) {
    uint32 products = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32 value = __byte_perm(words[c], 0, 0x4440 + i),
                   alpha = __byte_perm(words[Channels - 1], 0, 0x4440 + i);
      products += multiplied_by_alpha(value, alpha) << 8 * i;
    }
    words[c] = products;
  }
}

// Quad number `quad` of a row. Pixels past the window's edge have any value.
template <Reading kReading, int Channels>
__device__ inline void load_quad(const Window& window, int row, int quad, bool has_alpha, uint32 (&words)[Channels]) {
  const GlobalAddress start{window.corner + row * window.row_stride};
  if constexpr (kReading == Reading::kInterleaved) {
    load_vecs<Channels>(start.stepped(quad, 4 * Channels), words);
    separate_channels(words);
  } else if constexpr (kReading == Reading::kPlanar) {
#pragma unroll
    for (int c = 0; c < Channels; ++c) load_vecs<1>(start.stepped(quad, 4) + c * window.channel_stride, words + c);
  } else {
#pragma unroll
    for (uint32& word : words) word = 0;
#pragma unroll 1
    for (int pixel = min(4 * quad + 4, window.pixels) - 1; pixel >= 4 * quad; --pixel) {
      uint32 values[Channels];
      load_pixel(start + pixel * window.pixel_stride, window.channel_stride, window.channels, values);
#pragma unroll
      for (int c = 0; c < Channels; ++c) words[c] = words[c] << 8 | values[c];
    }
  }
  if (Channels % 2 == 0 && has_alpha) multiply_by_alpha(words);
}

// The lines are the window's rows or, if `is_transposed`, its columns. Threads go along the rows in either case.
template <Reading kReading, int Channels>
__device__ inline void stage_by(const Window& window, bool is_transposed, bool has_alpha, SharedAddress lines,
                                int pitch) {
  const int quads = (window.pixels + 3) / 4;
  const SmallDivisor width(quads);
  const int items = quads * (is_transposed ? (window.rows + 3) / 4 : window.rows);
  if (!is_transposed) {
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += kBlockSize) {
      const int row = width.quotient(item), quad = item - row * quads;
      uint32 words[Channels];
      load_quad<kReading>(window, row, quad, has_alpha, words);
      const SharedAddress place = lines.stepped(row, pitch).stepped(quad, 4 * Channels);
#pragma unroll
      for (int c = 0; c < Channels; ++c) place.store(words[c], c);
    }
    return;
  }
#pragma unroll 1
  for (int item = threadIdx.x; item < items; item += kBlockSize) {
    const int band = width.quotient(item), quad = item - band * quads;
    uint32 words[4][Channels];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      load_quad<kReading>(window, min(4 * band + i, window.rows - 1), quad, has_alpha, words[i]);
#pragma unroll
    for (int c = 0; c < Channels; ++c) transpose_bytes(words[0][c], words[1][c], words[2][c], words[3][c]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const SharedAddress place = lines.stepped(4 * quad + i, pitch).stepped(band, 4 * Channels);
#pragma unroll
      for (int c = 0; c < Channels; ++c) place.store(words[i][c], c);
    }
  }
}

// `pitch` is the bytes from one line to the next.
template <int Channels>
__device__ inline void stage(const Window& window, Reading reading, bool is_transposed, bool has_alpha,
                             SharedAddress lines, int pitch) {
  if (reading == Reading::kPlanar) {
    stage_by<Reading::kPlanar, Channels>(window, is_transposed, has_alpha, lines, pitch);
  } else if (Channels > 1 && reading == Reading::kInterleaved) {
    stage_by<Reading::kInterleaved, Channels>(window, is_transposed, has_alpha, lines, pitch);
  } else {
    stage_by<Reading::kByByte, Channels>(window, is_transposed, has_alpha, lines, pitch);
  }
}
