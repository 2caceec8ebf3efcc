// Two tap tables on dense lines, the columns' first: for a target that is the larger array.
//
// A block takes its band a chunk of lines at a time. In the columns' pass a thread owns one output element of
// kLinesPerThread input lines, and adds up its taps from global into shared memory. In the rows' pass it owns N
// elements of one output line.

#include "resample/tiles.cuh"

// A thread of the columns' pass applies its taps to this many lines, which share the cost of finding them.
constexpr int kLinesPerThread = 8;

// How the outputs of the rows' pass reach the target.
enum Stores {
  // Lines start on a vector, and a thread's N neighbours are one.
  kVectors,
  // A thread's elements are spread evenly over the line, so that each store of a warp is a run of single elements.
  kSpread,
  // For lines that are too short or elements that are too narrow for that. The outputs are staged in shared memory,
  // laid out as in the target, and the block copies them out in aligned vectors.
  kStaged,
};

struct HorizontalFirstParameters {
  Tiling tiling;
  FastDivmod32 packs;         // in a line of a tile
  FastDivmod32 line_items;    // elements in those
  FastDivmod32 span_vectors;  // the most whole vectors in a span of staged outputs
  int chunk_lines;
  int sums_pitch;  // in bytes, like the next three
  int slab_size;
  int staging_start;
  int staging_pitch;  // starts each line at the same place in a vector as the target does
  int is_one_span;    // a chunk's lines follow each other in the target
};

// The sums between the two passes, in shared memory, as packs of N.
//
// A pack of more than 16 bytes lies in as many slabs as it has vectors, so that the vectors of neighbouring threads are
// neighbours too and meet no bank conflict. A pack of any length but a power of two needs no such help.
template <class Value, int N>
struct SharedSums {
  static constexpr int kInSlab = N & (N - 1) ? N : 16 / sizeof(Value);
  static constexpr int kSlabPartSize = kInSlab * sizeof(Value);
  static constexpr int kSlabs = N / kInSlab;
  using SlabPart = Pack<Value, kInSlab>;

  SharedAddress start;
  int slab_size;

  __device__ SharedAddress element(uint32 number) const {
    if constexpr (kSlabs == 1) return start.stepped(number, sizeof(Value));
    return start.stepped(number / N, kSlabPartSize)
        .stepped(number / kInSlab % kSlabs, slab_size)
        .stepped(number % kInSlab, sizeof(Value));
  }

  __device__ Pack<Value, N> read(SharedAddress pack) const {
    Pack<SlabPart, kSlabs> parts;
    if constexpr (N & (N - 1)) {
      constexpr int kInAccess = N & -N;
      Pack<Pack<Value, kInAccess>, N / kInAccess> accesses;
#pragma unroll
      for (int i = 0; i < N / kInAccess; ++i) accesses.at[i] = pack.load<Pack<Value, kInAccess>>(i);
      parts.at[0] = same_bits<SlabPart>(accesses);
    } else {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) parts.at[slab] = (pack + slab * slab_size).template load<SlabPart>();
    }
    return same_bits<Pack<Value, N>>(parts);
  }
};

// PixelLength is the number of channels where that is one of the few usual ones, or 0.
template <class Source, class Target, int N, Stores How, int PixelLength>
class HorizontalFirst {
  using Value = Sum<Source>;

 public:
  __device__ HorizontalFirst(const Source* source, Target* target, const HorizontalFirstParameters& p)
      : p_(p),
        tiling_(p.tiling),
        tile_(p.tiling, blockIdx.x, How == kSpread),
        sums_{SharedAddress::start(), p.slab_size},
        length_(tile_.columns * channels()),
        source_(GlobalAddress::of(source) + tile_.source_offset),
        target_((GlobalAddress::of(target) + tile_.target_offset)
                    .stepped(tile_.first_column * channels(), sizeof(Target))) {}

  __device__ void run() const {
    for (int first_line = tile_.first_line;;) {
      const int lines = min(p_.chunk_lines, tile_.line_stop - first_line);
      const InputLines inputs = input_lines<Value>(tiling_, first_line, first_line + lines - 1);
      if (tiling_.prefetches.value) prefetch_inputs(inputs);
      apply_columns(inputs);
      __syncthreads();  // The sums of the columns are complete.
      finish_chunk(target_.stepped(first_line, tiling_.target_pitch), first_line, lines, inputs.start);
      if ((first_line += lines) == tile_.line_stop) break;
      if (How != kStaged) __syncthreads();  // The next chunk may overwrite them.
    }
  }

 private:
  __device__ int channels() const { return PixelLength ? PixelLength : tiling_.channels.value; }

  // With kSpread, where a line's last run starts. It may repeat the end of the one before, which spares a test.
  __device__ int last_run() const { return length_ - p_.packs.value; }

  __device__ void prefetch_inputs(InputLines inputs) const {
    const int pixel_size = channels() * sizeof(Source);
    const int first = tiling_.columns.first_input<Value>(tile_.first_column);
    const int stop = tiling_.columns.input_stop(tile_.first_column + tile_.columns - 1);
    prefetch(tiling_, source_.stepped(first, pixel_size), inputs, (stop - first) * pixel_size);
  }

  // The rows' pass and the stores.
  __device__ void finish_chunk(GlobalAddress outputs, int first_line, int lines, int first_input) const {
    if constexpr (How == kStaged) {
      const SharedAddress staged{sums_.start.bits + p_.staging_start + uint32(outputs.bits) % 16};
      apply_rows(first_line, lines, first_input, [&](int line, int pack, int count, const Pack<Value, N>& sums) {
        const SharedAddress place = staged.stepped(line, p_.staging_pitch).stepped(pack, N * sizeof(Target));
        const auto stage = [&](int count) {
#pragma unroll
          for (int i = 0; i < N; ++i) {
            Target value;
            round_into(value, sums.at[i]);
            if (i == 0 || i < count) place.store(value, i);
          }
        };
        p_.is_one_span ? stage(count) : stage(N);  // Separate lines have room for whole packs.
      });
      __syncthreads();  // The outputs are complete, and the next chunk may overwrite the sums.
      copy_out(staged, outputs, p_.is_one_span ? 1 : lines, (p_.is_one_span ? lines : 1) * length_ * sizeof(Target));
    } else if constexpr (How == kSpread) {
      apply_rows(first_line, lines, first_input, [&](int line, int pack, int, const Pack<Value, N>& sums) {
        const Pack<Target, N> results = rounded<Target>(sums);
        const GlobalAddress first = outputs.stepped(line, tiling_.target_pitch).stepped(pack, sizeof(Target));
        GlobalAddress place = first;
#pragma unroll
        for (int i = 0; i + 1 < N; ++i) {  // The line has at least N * N elements, so only the last run is moved back.
          place.store(results.at[i]);
          place = place.stepped(p_.packs.value, sizeof(Target));
        }
        first.stepped(last_run(), sizeof(Target)).store(results.at[N - 1]);
      });
    } else {
      const int whole = outputs.is_multiple_of(16) ? N : length_ + 1;  // the least count that makes a vector
      apply_rows(first_line, lines, first_input, [&](int line, int pack, int count, const Pack<Value, N>& sums) {
        outputs.stepped(line, tiling_.target_pitch)
            .stepped(pack, 16)
            .store(rounded<Target>(sums), count >= whole, count);
      });
    }
  }

  __device__ void apply_columns(InputLines inputs) const {
    const int last_line = inputs.stop - inputs.start - 1, groups = uint32(last_line) / kLinesPerThread + 1;
    const GlobalAddress top = source_.stepped(inputs.start, tiling_.source_pitch);
    // There is room for whole groups, so a repeated line has a place of its own.
    const auto apply = [&](int group, int element, int in_packs) {
      const auto sums = column_sums(top, element, group, groups, last_line);
      SharedAddress place = sums_.element(in_packs).stepped(group, p_.sums_pitch);
#pragma unroll
      for (int i = 0; i < kLinesPerThread; ++i) {
        if (i > 0) place = place.stepped(groups, p_.sums_pitch);
        place.store(sums.at[i]);
      }
    };
    if constexpr (How == kSpread) {
      for_each_item(groups * N, p_.packs, [&](uint32 run, int pack) {
        apply(run / N, min(int(run % N) * p_.packs.value, last_run()) + pack, pack * N + run % N);
      });
    } else {
      for_each_item(groups, p_.line_items, [&](int group, int element) {
        // The last element is repeated to fill its pack.
        if (element < length_ + N) apply(group, min(element, length_ - 1), element);
      });
    }
  }

  // A thread's lines lie `groups` apart, so that the accesses of a warp are neighbours even where lines are short. The
  // last line is repeated to fill its group, which spares a test at each access.
  __device__ Pack<Value, kLinesPerThread> column_sums(GlobalAddress top, int element, int group, int groups,
                                                      int last_line) const {
    const int pixel_size = channels() * sizeof(Source);
    int column = element;
    if (PixelLength != 1) top = top.stepped(tiling_.channels.divmod(column), sizeof(Source));
    GlobalAddress inputs[kLinesPerThread];
#pragma unroll
    for (int i = 0; i < kLinesPerThread; ++i) {
      inputs[i] = top.stepped(i ? min(group + i * groups, last_line) : group, tiling_.source_pitch);
    }
    int reached = 0;  // the column of `inputs`
    const auto move_to = [&](int x) {
#pragma unroll
      for (GlobalAddress& input : inputs) input = input.stepped(x - reached, pixel_size);
      reached = x;
    };
    // With a PixelLength, the taps of a group lie at fixed offsets from one address in each line.
    const auto locate = [&](int x) {
      if (PixelLength) move_to(x);
      return x;
    };
    return tiling_.columns.apply<Value, kLinesPerThread>(tile_.first_column + column, locate, [&](int x, int k) {
      if (!PixelLength) move_to(x + k);
      Pack<Source, kLinesPerThread> values;
#pragma unroll
      for (int i = 0; i < kLinesPerThread; ++i) {
        values.at[i] = (inputs[i] + k * PixelLength * sizeof(Source)).template load<Source>();
      }
      return widen(values);
    });
  }

  // Calls finish(line in the chunk, pack, elements from its first to the line's end, sums).
  template <class Finish>
  __device__ void apply_rows(int first_line, int lines, int first_input, Finish finish) const {
    const int pitch = p_.sums_pitch;
    for_each_item(lines, p_.packs, [&](int in_chunk, int pack) {
      const int count = length_ - pack * N;
      if (How != kSpread && count <= 0) return;
      const Line line(tiling_, first_line + in_chunk);
      const SharedAddress top =
          sums_.start.stepped(pack, sums_.kSlabPartSize).stepped(line.plane_start - first_input, pitch);
      const auto locate = [&](int y) { return top.rebased(y, pitch); };
      const auto read = [&](SharedAddress first, int k) { return sums_.read(first.stepped(k, pitch)); };
      finish(in_chunk, pack, count,
             restored<Source>(tiling_.rows.apply<Value, N>(line.row, locate, read), tiling_.gain));
    });
  }

  // Copies `spans` runs of `size` bytes: their whole vectors, then the elements before and after those.
  __device__ void copy_out(SharedAddress staged, GlobalAddress outputs, int spans, int size) const {
    for_each_item(spans, p_.span_vectors, [&](int span, int vector) {
      const SharedAddress from = staged.stepped(span, p_.staging_pitch);
      const int offset = (-from.bits & 15) + 16 * vector;
      if (offset > size - 16) return;
      outputs.stepped(span, tiling_.target_pitch).stepped(offset, 1).store((from + offset).template load<uint4>());
    });
    constexpr int kInVector = 16 / sizeof(Target);
    const bool is_tail = threadIdx.x & kInVector;
#pragma unroll 1
    for (int span = threadIdx.x / (2 * kInVector); span < spans; span += blockDim.x / (2 * kInVector)) {
      const SharedAddress from = staged.stepped(span, p_.staging_pitch);
      const int head = min(int(-from.bits & 15), size);
      const int offset = threadIdx.x % kInVector * sizeof(Target) + (is_tail ? head + ((size - head) & -16) : 0);
      if (offset >= (is_tail ? size : head)) continue;
      outputs.stepped(span, tiling_.target_pitch).stepped(offset, 1).store((from + offset).template load<Target>());
    }
  }

  const HorizontalFirstParameters& p_;
  const Tiling& tiling_;
  const Tile tile_;
  const SharedSums<Value, N> sums_;
  const int length_;                     // elements in a line of the tile
  const GlobalAddress source_, target_;  // in the stack's first line: its start, and the tile's
};

template <class Source, class Target, int N, Stores How, int PixelLength>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocksFor<Source>)
    horizontal_first(const Source* source, Target* target, const HorizontalFirstParameters p) {
  HorizontalFirst<Source, Target, N, How, PixelLength>(source, target, p).run();
}
