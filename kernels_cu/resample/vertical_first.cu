// Two tap tables on dense lines, the rows' first: for a source that is the larger array.
//
// A block takes its band a chunk of lines at a time. In the rows' pass a thread owns 16 bytes of one line, and adds up
// its taps straight from global memory, whatever their alignment, into shared memory. In the columns' pass it owns one
// element of kLinesPerThread lines or, with IsWide, a vector of one pixel's sums; either way they share their weights.
// A block has fewer than kBlockSize threads only if it still has one for each item of both passes.

#include "common/any_alignment.cuh"
#include "resample/tiles.cuh"

struct VerticalFirstParameters {
  Tiling tiling;
  FastDivmod32 packs;       // in a line of a tile's inputs
  FastDivmod32 line_items;  // threads across a line of a tile's outputs
  int64 source_extent[2];   // in bytes from the first element
  int start_multiple;       // a tile's inputs start at one, if that aligns the packs of all lines
  int chunk_lines;
  int shared_pitch;  // in bytes
};

// Where the sum of an element lies in a line of shared memory, in bytes. If a thread's pack of sums is several vectors,
// a vector is left free after every 32 sums, so that the stores of neighbouring threads meet no bank conflict.
template <class Value, int N>
__device__ inline SharedAddress shared_address(SharedAddress line, uint32 element) {
  line = line.stepped(element, sizeof(Value));
  return N * sizeof(Value) > 16 ? line.stepped(element / 32, 16) : line;
}

template <class Source, class Target, bool IsWide>
class VerticalFirst {
  using Value = Sum<Source>;
  static constexpr int N = 16 / sizeof(Source);

 public:
  __device__ VerticalFirst(const Source* source, Target* target, const VerticalFirstParameters& p)
      : p_(p),
        tiling_(p.tiling),
        tile_(p.tiling, blockIdx.x),
        extent_{uint64(source) + p.source_extent[0], uint64(source) + p.source_extent[1]} {
    const int channels = tiling_.channels.value;
    in_start_ = tiling_.columns.first_input<Value>(tile_.first_column) * channels & -p.start_multiple;
    const int in_stop = tiling_.columns.input_stop(tile_.first_column + tile_.columns - 1) * channels;
    in_packs_ = uint32(in_stop - in_start_ + N - 1) / N;
    source_ = (GlobalAddress::of(source) + tile_.source_offset).stepped(in_start_, sizeof(Source));
    target_ = (GlobalAddress::of(target) + tile_.target_offset).stepped(tile_.first_column * channels, sizeof(Target));
  }

  __device__ void run() const {
    // The last pack of a line may reach into the next line, but never out of the array.
    const uint32 address_bits = uint32(source_.bits) | tiling_.source_pitch;
    const bool is_inside = band_is_inside(address_bits % 8 ? 16 : 0);

    for (int first_line = tile_.first_line; first_line < tile_.line_stop; first_line += p_.chunk_lines) {
      const int lines = min(p_.chunk_lines, tile_.line_stop - first_line);
      if (tiling_.prefetches.value) {
        prefetch(tiling_, source_, input_lines<Value>(tiling_, first_line, first_line + lines - 1), 16 * in_packs_);
      }
      const auto whole = [](uint4 vector, uint32) { return vector; };
      if (is_inside && address_bits % 16 == 0) {
        apply_rows(first_line, lines, [](GlobalAddress first) { return first.load<uint4>(); }, whole);
      } else if (is_inside && address_bits % 8 == 0) {
        const auto halves = [](GlobalAddress first) {
          if (first.is_multiple_of(16)) return first.load<uint4>();
          return same_bits<uint4>(Pack<uint2, 2>{first.load<uint2>(), (first + 8).template load<uint2>()});
        };
        apply_rows(first_line, lines, halves, whole);
      } else {
        const auto around = [&](GlobalAddress first) {
          return is_inside ? load_around(first) : extent_.load_around(first);
        };
        const auto shifted = [](const Straddle& vectors, uint32 address) { return vectors.shifted<Source>(address); };
        apply_rows(first_line, lines, around, shifted);
      }
      __syncthreads();  // the sums of the rows are complete
      apply_columns(target_.stepped(first_line, tiling_.target_pitch), lines);
      __syncthreads();  // and the next chunk may overwrite them
    }
  }

 private:
  // Whether the array holds the packs of all input lines of the band, and `margin` bytes around them.
  __device__ bool band_is_inside(int margin) const {
    const InputLines inputs = input_lines<Value>(tiling_, tile_.first_line, tile_.line_stop - 1);
    const uint64 first = source_.stepped(inputs.start, tiling_.source_pitch).bits;
    const uint64 last = source_.stepped(inputs.stop - 1, tiling_.source_pitch).bits;
    return extent_.holds(min(first, last) - margin, max(first, last) + (16 * in_packs_ + margin));
  }

  // select(fetch(address), the low bits of the address) are the 16 bytes there.
  template <class Fetch, class Select>
  __device__ void apply_rows(int first_line, int lines, Fetch fetch, Select select) const {
    const int items = lines * p_.packs.value, pitch = tiling_.source_pitch;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += kBlockSize) {
      int in_chunk = item;
      const int pack = p_.packs.divmod(in_chunk);
      if (pack >= in_packs_) continue;
      const Line line(tiling_, first_line + in_chunk);
      const GlobalAddress top = source_.stepped(pack, 16).stepped(line.plane_start, pitch);
      const auto sums = tiling_.rows.apply_fetched<Value, N>(
          line.row, [&](int y) { return fetch(top.stepped(y, pitch)); },
          [&](const auto& fetched, uint32 y) {
            return widen_vec<Source, N>(select(fetched, uint32(top.bits) + y * pitch));
          });
      const SharedAddress place =
          shared_address<Value, N>(SharedAddress::start().stepped(in_chunk, p_.shared_pitch), pack * N);
      const auto vectors = same_bits<Pack<uint4, sizeof sums / 16>>(sums);
#pragma unroll
      for (int i = 0; i < sizeof sums / 16; ++i) place.store(vectors.at[i], i);
    }
  }

  __device__ void apply_columns(GlobalAddress outputs, int lines) const {
    constexpr int kLength = IsWide ? 16 / sizeof(Value) : 1;
    const int groups = IsWide ? lines : LineGroup::count(lines), items = groups * p_.line_items.value;
    const int pitch = p_.shared_pitch;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += kBlockSize) {
      int group = item;
      const int element = p_.line_items.divmod(group) * kLength;
      int column = element;
      const int before_input = tiling_.channels.divmod(column) - in_start_;
      if (column >= tile_.columns) continue;
      column += tile_.first_column;
      const GlobalAddress output = outputs.stepped(element, sizeof(Target));
      const auto input = [&](int x) {
        return shared_address<Value, N>(SharedAddress::start(), x * tiling_.channels.value + before_input);
      };

      if constexpr (IsWide) {
        const auto read = [&](int x) { return input(x).stepped(group, pitch).template load<Pack<Value, kLength>>(); };
        const auto pack =
            rounded<Target>(restored<Source>(tiling_.columns.apply<Value, kLength>(column, read), tiling_.gain));
        const GlobalAddress place = output.stepped(group, tiling_.target_pitch);
        place.store(pack, place.is_multiple_of(sizeof pack));
      } else {
        const LineGroup own(group, groups, lines - 1);
        const auto sums = tiling_.columns.apply<Value, kLinesPerThread>(column, [&](int x) {
          const SharedAddress first = input(x);
          Pack<Value, kLinesPerThread> values;
#pragma unroll
          for (int i = 0; i < kLinesPerThread; ++i)
            values.at[i] = first.stepped(own.at[i], pitch).template load<Value>();
          return values;
        });
        const auto results = restored<Source>(sums, tiling_.gain);
#pragma unroll
        for (int i = 0; i < kLinesPerThread; ++i) {
          Target value;
          round_into(value, results.at[i]);
          output.stepped(own.at[i], tiling_.target_pitch).store(value);
        }
      }
    }
  }

  const VerticalFirstParameters& p_;
  const Tiling& tiling_;
  const Tile tile_;
  const Extent extent_;
  int in_start_, in_packs_;        // of the tile's inputs in a line: the first element, and the count of packs
  GlobalAddress source_, target_;  // of the tile in its stack's first line
};

template <class Source, class Target, bool IsWide>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocksFor<Source>)
    vertical_first(const Source* source, Target* target, const VerticalFirstParameters p) {
  VerticalFirst<Source, Target, IsWide>(source, target, p).run();
}
