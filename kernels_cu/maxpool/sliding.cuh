// What the kernels for short windows that slide evenly share: the windows' shape, and who works where.
//
// Work is counted in places: an output going forward, and a cell of Stride by Stride inputs going backward, or a run of
// either where a vector holds several. A block owns a tile of places and a slice of their channels, or several whole
// planes. A thread owns a pack of channels in one column of the tile and walks down a strip of its rows, keeping in
// registers what neighbouring windows share. Offsets between planes have 64 bits, and those within a plane 32.
#pragma once

#include "common/staging.cuh"
#include "maxpool/indexed.cuh"

// Blocks that must fit in a multiprocessor's registers: 32 warps hide the latency of memory. Longer windows need more
// registers, and have more loads in flight to make up for it.
template <int Taps>
constexpr int kSlidingBlocks = Taps <= 3 ? 4 : 2;

template <int Taps, int Stride>
struct Slide {
  static_assert(Taps >= Stride);
  static constexpr int kTaps = Taps;
  static constexpr int kStride = Stride;
  static constexpr int kOverlap = Taps - Stride;
  static constexpr int kDepth = (Taps + Stride - 1) / Stride;  // windows over one cell
};

struct Range {
  int start, stop;

  __device__ int size() const { return stop - start; }
};

struct SlidingAxis {
  FastDivmod tiles;
  int tile_places;
  int first_place;
  int place_stop;
  int before;  // padding
  int pooled_size;
  int unpooled_size;
  int pooled_stride;
  int unpooled_stride;
  int index_stride;

  // Takes this axis's digit from a block's number.
  __device__ Range tile(int& block) const {
    const int start = first_place + tiles.divmod(block) * tile_places;
    return {start, min(start + tile_places, place_stop)};
  }

  // The inputs of some places, each of which has `reach` of them. The last place has all the rest.
  __device__ Range inputs(Range places, int stride, int reach) const {
    const int stop = min((places.stop - 1) * stride - before + reach, unpooled_size);
    return {max(places.start * stride - before, 0), places.stop == place_stop ? unpooled_size : stop};
  }

  __device__ int clamped(int input) const { return min(max(input, 0), unpooled_size - 1); }
};

struct Sliding {
  IndexedAxis outer_planes;
  IndexedAxis inner_planes;
  IndexedAxis channels;
  SlidingAxis rows;
  SlidingAxis columns;
  Staging staging;
  FastDivmod slices;
  // The digits of a thread's number, from the lowest. What is left is its plane in the tile.
  FastDivmod slice_packs;
  FastDivmod tile_columns;
  FastDivmod strips;
  int strip_rows;
  int tile_planes;
  int planes;
  int flat_row;  // what one row adds to a flat index

  __device__ Spot<int64> of_plane(int plane) const {
    Spot<int64> spot;
    spot.move(inner_planes, inner_planes.pooled_size.divmod(plane));
    if (plane) spot.move(outer_planes, plane);
    return spot;
  }
};

// A block's tile, and a thread's share of it.
struct Share {
  Range tile_planes, tile_rows, tile_columns;
  int plane, column, channel;
  Range rows;
  bool has_work;

  __device__ Share(const Sliding& s, int pack) {
    int block = blockIdx.x, thread = threadIdx.x;
    channel = (s.slices.divmod(block) * int(s.slice_packs.value) + s.slice_packs.divmod(thread)) * pack;
    tile_columns = s.columns.tile(block);
    column = tile_columns.start + s.tile_columns.divmod(thread);
    tile_rows = s.rows.tile(block);
    rows.start = tile_rows.start + s.strips.divmod(thread) * s.strip_rows;
    rows.stop = min(rows.start + s.strip_rows, tile_rows.stop);
    tile_planes = {block * s.tile_planes, min((block + 1) * s.tile_planes, s.planes)};
    plane = tile_planes.start + thread;
    has_work = plane < tile_planes.stop && rows.size() > 0 && column < tile_columns.stop &&
               channel < int(s.channels.pooled_size.value);
  }

  // Where the thread's channels start in its plane.
  __device__ Spot<int64> start(const Sliding& s) const {
    Spot<int> in_plane;
    in_plane.move(s.channels, channel);
    const Spot<int64> spot = s.of_plane(plane);
    return {spot.pooled + in_plane.pooled, spot.unpooled + in_plane.unpooled, spot.index + in_plane.index};
  }
};

// A tile's unpooled elements in shared memory. Several planes make a tile only if they follow each other as rows do.
template <class T>
struct StagedTile : Stage<T> {
  // In bytes.
  int width, pitch;
  int origin;  // of the thread's channel in its plane

  __device__ StagedTile(const Sliding& s, const Share& share, T* array, Range rows, Range columns)
      : Stage<T>(s.staging,
                 array + s.of_plane(share.tile_planes.start).unpooled +
                     (rows.start * s.rows.unpooled_stride + columns.start * s.columns.unpooled_stride),
                 s.rows.unpooled_stride, share.tile_planes.size() * rows.size(),
                 columns.size() * s.columns.unpooled_stride),
        width(s.columns.unpooled_stride * sizeof(T)),
        pitch(s.staging.pitch * sizeof(T)) {
    const uint32 first_row = (share.plane - share.tile_planes.start) * rows.size() - rows.start;
    origin = first_row * pitch - uint32(columns.start) * width + (this->phase + share.channel) * sizeof(T);
  }

  // The terms may wrap around, but not their sum.
  __device__ Vec<T, 1>& at(uint32 y, uint32 x) const {
    return *reinterpret_cast<Vec<T, 1>*>(reinterpret_cast<char*>(stage_vectors) + (y * pitch + (origin + x * width)));
  }
};

// One multiply-add, since a stride in bytes has 32 bits. Left alone, the compiler rebuilds `start` for every row.
template <class T>
__device__ inline T* rows_down(T* start, int rows, int stride) {
  uint64 moved;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(moved)
      : "r"(rows), "r"(stride * int(sizeof(T))), "l"(__cvta_generic_to_global(start)));
  return static_cast<T*>(__cvta_global_to_generic(moved));
}

// The type of the indices is void where there are none, uint8 for positions and int64 for flat ones.
template <class Number>
constexpr int kSizeOf = sizeof(Number);
template <>
constexpr int kSizeOf<void> = 0;

// A pack at an aligned address, in as many vectors as it takes.
template <class T, int N>
constexpr int kInVector = sizeof(T) * N > 16 ? 16 / sizeof(T) : N;

template <int N, class T>
__device__ inline Pack<T, N> load_aligned(const T* first) {
  using Fetched = Vec<T, kInVector<T, N>>;
  Pack<Fetched, N / kInVector<T, N>> vectors;
#pragma unroll
  for (int i = 0; i < N / kInVector<T, N>; ++i) vectors.at[i] = __ldg(reinterpret_cast<const Fetched*>(first) + i);
  return same_bits<Pack<T, N>>(vectors);
}

template <class T, int N>
__device__ inline void store_aligned(T* first, const Pack<T, N>& pack) {
  using Stored = Vec<T, kInVector<T, N>>;
  const auto vectors = same_bits<Pack<Stored, N / kInVector<T, N>>>(pack);
#pragma unroll
  for (int i = 0; i < N / kInVector<T, N>; ++i) __stwb(reinterpret_cast<Stored*>(first) + i, vectors.at[i]);
}
