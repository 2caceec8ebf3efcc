// Two tap tables on dense lines, the rows' first: for a source that is the larger array.
//
// A block takes its band a chunk of lines at a time. In the rows' pass a thread owns 16 bytes of one line, and adds up
// its taps straight from global memory into shared memory. In the columns' pass it owns one element of Lines lines
// or, with IsWide, a vector of one pixel's sums; either way they share their weights.

#include "common/any_alignment.cuh"
#include "resample/tiles.cuh"

struct VerticalFirstParameters {
  Tiling tiling;
  FastDivmod32 packs;       // in a line of a tile's inputs
  FastDivmod32 line_items;  // threads across a line of a tile's outputs
  int64 source_extent[2];   // in bytes from the first element
  int start_multiple;       // a tile's inputs start at one, if that aligns the packs of all lines
  int chunk_lines;
  int shared_pitch;  // in bytes, from one bundle of lines to the next
  int shared_pixel;  // and from one pixel to the next
  // With IsWide, a stack may have only some of each pixel's channels. These are the bytes of the others.
  int source_gap;
  int target_gap;
};

// The sums between the two passes, in shared memory. A thread of the rows' pass stores N of them.
//
// Where lines share their weights, they make bundles whose sums are interleaved, so that one vector has an element of
// each. Otherwise a bundle is one line. If N sums are then several vectors, a vector is left free after every 32 sums,
// so that the stores of neighbouring threads meet no bank conflict.
template <class Value, int N, int Lines>
struct SharedSums {
  static constexpr int kInVector = 16 / sizeof(Value), kBundle = Lines > 1 ? kInVector : 1;
  static constexpr int kStride = kBundle * sizeof(Value);  // from element to element
  int pitch;

  __device__ SharedAddress line(uint32 number) const {
    return SharedAddress::start().stepped(number / kBundle, pitch).stepped(number % kBundle, sizeof(Value));
  }

  // Of the element that would lie `offset` bytes into a line if that had no free vectors.
  __device__ static SharedAddress at(SharedAddress line, int offset) {
    return Lines == 1 && N > kInVector ? (line + offset).stepped(offset >> 7, 16) : line + offset;
  }

  // Neighbouring sums of one line.
  template <int Length>
  __device__ static void store(SharedAddress first, const Pack<Value, Length>& sums) {
    constexpr int kInStore = Lines > 1 ? 1 : Length < kInVector ? Length : kInVector;
    const auto stores = same_bits<Pack<Pack<Value, kInStore>, Length / kInStore>>(sums);
#pragma unroll
    for (int i = 0; i < Length / kInStore; ++i) first.store(stores.at[i], i * kBundle);
  }
};

template <class Source, class Target, int Lines, bool IsWide>
class VerticalFirst {
  using Value = Sum<Source>;
  static constexpr int N = 16 / sizeof(Source);
  using Shared = SharedSums<Value, N, Lines>;
  static_assert(Lines == 1 || !IsWide);

 public:
  __device__ VerticalFirst(const Source* source, Target* target, const VerticalFirstParameters& p)
      : p_(p),
        tiling_(p.tiling),
        tile_(p.tiling, blockIdx.x),
        shared_{p.shared_pitch},
        extent_{uint64(source) + p.source_extent[0], uint64(source) + p.source_extent[1]},
        source_(GlobalAddress::of(source) + tile_.source_offset),
        target_(GlobalAddress::of(target) + tile_.target_offset),
        line_length_(tiling_.columns.inputs * channels()),
        in_start_(tiling_.columns.first_input<Value>(tile_.first_column) * channels() & -p.start_multiple) {}

  __device__ void run() const {
    // An access that divides a line's length as well as its address never reaches past the line.
    const uint32 address_bits =
        uint32(source_.bits) | tiling_.source_pitch | line_length_ * sizeof(Source) | (IsWide ? p_.source_gap : 0);

    for (int first_line = tile_.first_line;;) {
      const int lines = min(p_.chunk_lines, tile_.line_stop - first_line);
      if (tiling_.prefetches.value) {
        prefetch(tiling_, source_.stepped(in_start_, sizeof(Source)),
                 input_lines<Value>(tiling_, first_line, first_line + lines - 1),
                 (in_stop() - in_start_) * sizeof(Source));
      }
      if (address_bits % 16 == 0) {
        apply_rows_aligned<N>(first_line, lines);
      } else if (address_bits % 8 == 0 || sizeof(Source) == 8) {
        apply_rows_aligned<N / 2>(first_line, lines);
      } else if constexpr (sizeof(Source) == 4) {
        const bool has_whole_warps = !IsWide && p_.packs.value % kWarpSize == 0 && line_length_ >= kWarpSize * N;
        has_whole_warps ? apply_rows_by_warps(first_line, lines) : apply_rows_aligned<1>(first_line, lines);
      } else if constexpr (sizeof(Source) < 4) {
        apply_rows_straddling(first_line, lines);
      }
      __syncthreads();  // The sums of the rows are complete.
      apply_columns(target_.stepped(first_line, tiling_.target_pitch), lines);
      if ((first_line += lines) == tile_.line_stop) break;
      __syncthreads();  // The next chunk may overwrite them.
    }
  }

 private:
  __device__ int channels() const { return tiling_.channels.value; }

  // The end of the tile's packs in a line, in elements.
  __device__ int in_stop() const { return min(in_start_ + p_.packs.value * N, line_length_); }

  // Of an element from its line's start, in bytes.
  __device__ int source_offset(int element) const {
    if constexpr (!IsWide) return element * sizeof(Source);
    int pixel = element;
    tiling_.channels.divmod(pixel);
    return element * sizeof(Source) + pixel * p_.source_gap;
  }

  template <int Length>
  __device__ void apply_rows_aligned(int first_line, int lines) const {
    using Access = Vec<Source, Length>;
    apply_rows<Length>(
        first_line, lines, [](GlobalAddress first) { return first.load<Access>(); },
        [](const Access& fetched, uint32) { return fetched; });
  }

  // Narrow elements are too many to load one by one. The vectors around them may reach into the neighbouring lines,
  // but never out of the array.
  __device__ void apply_rows_straddling(int first_line, int lines) const {
    const InputLines inputs = input_lines<Value>(tiling_, first_line, first_line + lines - 1);
    const uint64 top = source_.stepped(inputs.start, tiling_.source_pitch).bits;
    const uint64 bottom = source_.stepped(inputs.stop - 1, tiling_.source_pitch).bits;
    const bool is_inside = extent_.holds(min(top, bottom) + (source_offset(in_start_) - 16),
                                         max(top, bottom) + (source_offset(in_stop() - 1) + 32));
    apply_rows<N>(
        first_line, lines,
        [&](GlobalAddress first) { return is_inside ? load_around(first) : extent_.load_around(first); },
        [](const Straddle& fetched, uint32 address) { return fetched.shifted(address); });
  }

  // A thread's N elements are parts of Length neighbours. Several parts are spread evenly over the line, so that each
  // load of a warp is one run. select(fetch(address), the low bits of the address) is the part there.
  template <int Length, class Fetch, class Select>
  __device__ void apply_rows(int first_line, int lines, Fetch fetch, Select select) const {
    constexpr int kParts = N / Length;
    // Whole vectors go to the lines of a bundle in turn, which spreads a warp's stores over more banks.
    constexpr int kInTurn = kParts == 1 ? Shared::kBundle : 1;
    const int pitch = tiling_.source_pitch, last_part = in_start_ + (line_length_ - 1 - in_start_ & -Length);
    for_each_item<kInTurn>(lines + Lines - 1 & -Lines, p_.packs, [&](int in_chunk, int pack) {
      const auto start_of = [&](int part) { return (pack + part * p_.packs.value) * Length; };
      Pack<Value, N> sums{};  // The columns' pass reads whole groups of lines.
      if (in_chunk < lines) {
        const Line line(tiling_, first_line + in_chunk);
        const GlobalAddress top = source_.stepped(line.plane_start, pitch);
        GlobalAddress parts[kParts];
#pragma unroll
        for (int i = 0; i < kParts; ++i)
          parts[i] = top.stepped(source_offset(min(in_start_ + start_of(i), last_part)), 1);
        const auto fetch_parts = [&](int y, int k) {
          Pack<decltype(fetch(top)), kParts> fetched;
#pragma unroll
          for (int i = 0; i < kParts; ++i) fetched.at[i] = fetch(parts[i].stepped(y + k, pitch));
          return fetched;
        };
        const auto unpack = [&](const auto& fetched, uint32 y, int k) {
          Pack<Pack<Value, Length>, kParts> values;
#pragma unroll
          for (int i = 0; i < kParts; ++i) {
            values.at[i] = widen_vec<Source, Length>(select(fetched.at[i], uint32(parts[i].bits) + (y + k) * pitch));
          }
          return same_bits<Pack<Value, N>>(values);
        };
        sums = tiling_.rows.apply_fetched<Value, N>(line.row, [](int y) { return y; }, fetch_parts, unpack);
      }
      const auto of_parts = same_bits<Pack<Pack<Value, Length>, kParts>>(sums);
#pragma unroll
      for (int i = 0; i < kParts; ++i)
        Shared::store(Shared::at(shared_.line(in_chunk), start_of(i) * Shared::kStride), of_parts.at[i]);
    });
  }

  // The same for single elements, where a warp has 32 N neighbours of one line: a thread's then lie at fixed offsets
  // from one address. A warp that would pass the line's end moves back, and drops the sums that are not its own.
  __device__ void apply_rows_by_warps(int first_line, int lines) const {
    const int pitch = tiling_.source_pitch, last_start = line_length_ - kWarpSize * N - in_start_;
    for_each_item(lines + Lines - 1 & -Lines, p_.packs, [&](int in_chunk, int pack) {
      const int own_start = (pack & -kWarpSize) * N, first = min(own_start, last_start) + (pack & kWarpSize - 1);
      Pack<Value, N> sums{};
      if (in_chunk < lines) {
        const Line line(tiling_, first_line + in_chunk);
        const GlobalAddress top = source_.stepped(line.plane_start, pitch).stepped(in_start_ + first, sizeof(Source));
        const auto fetch = [&](GlobalAddress input, int k) {
          if (k > 0) input = input.stepped(k, pitch);
          Pack<Source, N> fetched;
#pragma unroll
          for (int i = 0; i < N; ++i) fetched.at[i] = (input + i * kWarpSize * sizeof(Source)).template load<Source>();
          return fetched;
        };
        sums = tiling_.rows.apply_fetched<Value, N>(
            line.row, [&](int y) { return top.stepped(y, pitch); }, fetch,
            [](const Pack<Source, N>& fetched, GlobalAddress, int) { return fetched; });
      }
      const SharedAddress place = Shared::at(shared_.line(in_chunk), first * Shared::kStride);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (first + i * kWarpSize >= own_start) place.store(sums.at[i], i * kWarpSize * Shared::kBundle);
      }
    });
  }

  __device__ void apply_columns(GlobalAddress outputs, int lines) const {
    constexpr int kLength = IsWide ? Shared::kInVector : 1, kLoads = Lines / Shared::kBundle;
    using Sums = Pack<Value, Lines * kLength>;
    using Loaded = Pack<Value, Shared::kBundle * kLength>;
    for_each_item(uint32(lines + Lines - 1) / Lines, p_.line_items, [&](int group, int item) {
      int column = item * kLength;
      const int channel = tiling_.channels.divmod(column);
      if (column >= tile_.columns) return;
      column += tile_.first_column;
      const SharedAddress top = SharedAddress::start().stepped(group * kLoads, shared_.pitch);
      const auto locate = [&](int x) { return x * p_.shared_pixel + (channel - in_start_) * Shared::kStride; };
      const Sums sums = tiling_.columns.apply<Value, Lines * kLength>(column, locate, [&](int offset, int k) {
        const SharedAddress first = Shared::at(top, offset + k * p_.shared_pixel);
        Pack<Loaded, kLoads> values;
#pragma unroll
        for (int i = 0; i < kLoads; ++i) values.at[i] = first.stepped(i, shared_.pitch).template load<Loaded>();
        return same_bits<Sums>(values);
      });

      const auto results = rounded<Target>(restored<Source>(sums, tiling_.gain));
      const int offset = (column * channels() + channel) * sizeof(Target) + (IsWide ? column * p_.target_gap : 0);
      const GlobalAddress first = outputs.stepped(group * Lines, tiling_.target_pitch).stepped(offset, 1);
      if constexpr (IsWide) {
        first.store(results, first.is_multiple_of(sizeof results));
      } else if (Lines == 1 || (group + 1) * Lines <= lines) {
#pragma unroll
        for (int i = 0; i < Lines; ++i) (i ? first.stepped(i, tiling_.target_pitch) : first).store(results.at[i]);
      } else {
#pragma unroll
        for (int i = 0; i + 1 < Lines; ++i) {
          if (i < lines - group * Lines) first.stepped(i, tiling_.target_pitch).store(results.at[i]);
        }
      }
    });
  }

  const VerticalFirstParameters& p_;
  const Tiling& tiling_;
  const Tile tile_;
  const Shared shared_;
  const Extent extent_;
  const GlobalAddress source_, target_;  // of the stack's first line
  const int line_length_;                // of the source, in elements
  const int in_start_;                   // the element at which the tile's inputs start in a line
};

template <class Source, class Target, int Lines, bool IsWide>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocksFor<Source>)
    vertical_first(const Source* source, Target* target, const VerticalFirstParameters p) {
  VerticalFirst<Source, Target, Lines, IsWide>(source, target, p).run();
}
