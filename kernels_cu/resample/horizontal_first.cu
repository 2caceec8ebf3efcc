// Two tap tables on dense lines, the columns' first: for a target that is the larger array.
//
// A block takes its band a chunk of lines at a time. In the columns' pass a thread owns one output element of
// kLinesPerThread input lines, and adds up its taps from global into shared memory. In the rows' pass it owns N
// elements of one output line, and stores them as one vector. Where lines do not start on a vector, N is not a vector's
// length: the outputs are then staged in shared memory, laid out as in the target, and the block copies them out in
// aligned vectors.

#include "resample/tiles.cuh"

struct HorizontalFirstParameters {
  Tiling tiling;
  FastDivmod32 packs;         // in a line of a tile
  FastDivmod32 line_items;    // elements in it
  FastDivmod32 span_vectors;  // the most whole vectors in a span of staged outputs
  int chunk_lines;
  int input_lines;  // that shared memory has room for
  int slab_size;
  int staging_start;  // in bytes, like the next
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

template <class Source, class Target, int N>
class HorizontalFirst {
  using Value = Sum<Source>;
  static constexpr bool kIsStaged = N * sizeof(Target) != 16;

 public:
  __device__ HorizontalFirst(const Source* source, Target* target, const HorizontalFirstParameters& p)
      : p_(p),
        tiling_(p.tiling),
        tile_(p.tiling, blockIdx.x),
        sums_{SharedAddress::start(), p.slab_size},
        length_(tile_.columns * tiling_.channels.value),
        source_(GlobalAddress::of(source) + tile_.source_offset),
        target_((GlobalAddress::of(target) + tile_.target_offset)
                    .stepped(tile_.first_column * tiling_.channels.value, sizeof(Target))) {}

  __device__ void run() const {
    if (length_ % N) fill_up_last_packs();
    for (int first_line = tile_.first_line; first_line < tile_.line_stop; first_line += p_.chunk_lines) {
      const int lines = min(p_.chunk_lines, tile_.line_stop - first_line);
      const InputLines inputs = input_lines<Value>(tiling_, first_line, first_line + lines - 1);
      if (tiling_.prefetches.value) prefetch_inputs(inputs);
      apply_columns(inputs);
      __syncthreads();  // the sums of the columns are complete
      finish_chunk(target_.stepped(first_line, tiling_.target_pitch), first_line, lines, inputs.start);
    }
  }

 private:
  __device__ void prefetch_inputs(InputLines inputs) const {
    const int pixel_size = tiling_.channels.value * sizeof(Source);
    const int first = tiling_.columns.first_input<Value>(tile_.first_column);
    const int stop = tiling_.columns.input_stop(tile_.first_column + tile_.columns - 1);
    prefetch(tiling_, source_.stepped(first, pixel_size), inputs, (stop - first) * pixel_size);
  }

  // The rows' pass and the stores. The sums in shared memory are free again once it returns.
  __device__ void finish_chunk(GlobalAddress outputs, int first_line, int lines, int first_input) const {
    if constexpr (kIsStaged) {
      const SharedAddress staged{sums_.start.bits + p_.staging_start + uint32(outputs.bits) % 16};
      apply_rows(first_line, lines, first_input, [&](int line, int pack, int count, const Pack<Value, N>& sums) {
        const SharedAddress place = staged.stepped(line, p_.staging_pitch).stepped(pack, N * sizeof(Target));
#pragma unroll
        for (int i = 0; i < N; ++i) {
          Target value;
          round_into(value, sums.at[i]);
          if (i == 0 || i < count) place.store(value, i);
        }
      });
      __syncthreads();
      copy_out(staged, outputs, p_.is_one_span ? 1 : lines, (p_.is_one_span ? lines : 1) * length_ * sizeof(Target));
    } else {
      const int whole = outputs.is_multiple_of(16) ? N : length_ + 1;  // the least count that makes a vector
      apply_rows(first_line, lines, first_input, [&](int line, int pack, int count, const Pack<Value, N>& sums) {
        outputs.stepped(line, tiling_.target_pitch)
            .stepped(pack, 16)
            .store(rounded<Target>(sums), count >= whole, count);
      });
      __syncthreads();
    }
  }

  // The rows' pass reads whole packs.
  __device__ void fill_up_last_packs() const {
#pragma unroll 1
    for (int line = threadIdx.x; line < p_.input_lines; line += blockDim.x) {
#pragma unroll 1
      for (uint32 element = length_; element % N; ++element) {
        sums_.element(element).stepped(line, p_.packs.value * sums_.kSlabPartSize).store(Value(0));
      }
    }
  }

  __device__ void apply_columns(InputLines inputs) const {
    const int last_line = inputs.stop - inputs.start - 1, groups = LineGroup::count(last_line + 1);
    const int items = groups * p_.line_items.value, pitch = p_.packs.value * sums_.kSlabPartSize;
    const int pixel_size = tiling_.channels.value * int(sizeof(Source));
    const GlobalAddress top = source_.stepped(inputs.start, tiling_.source_pitch);
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      int group = item;
      const int element = p_.line_items.divmod(group);
      if (element >= length_) continue;
      int column = element;
      const GlobalAddress channel = top.stepped(tiling_.channels.divmod(column), sizeof(Source));
      const LineGroup own(group, groups, last_line);
      const auto sums = tiling_.columns.apply<Value, kLinesPerThread>(tile_.first_column + column, [&](int x) {
        const GlobalAddress first = channel.stepped(x, pixel_size);
        Pack<Source, kLinesPerThread> values;
#pragma unroll
        for (int i = 0; i < kLinesPerThread; ++i) {
          values.at[i] = first.stepped(own.at[i], tiling_.source_pitch).template load<Source>();
        }
        return widen(values);
      });
      // There is room for whole groups, so a repeated line has a place of its own.
      SharedAddress place = sums_.element(element).stepped(group, pitch);
#pragma unroll
      for (int i = 0; i < kLinesPerThread; ++i) {
        if (i > 0) place = place.stepped(groups, pitch);
        place.store(sums.at[i]);
      }
    }
  }

  // Calls finish(line in the chunk, pack, elements from its first to the line's end, sums).
  template <class Finish>
  __device__ void apply_rows(int first_line, int lines, int first_input, Finish finish) const {
    const int items = lines * p_.packs.value, pitch = p_.packs.value * sums_.kSlabPartSize;
    const SharedAddress line_zero = sums_.start.stepped(-first_input, pitch);
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      int in_chunk = item;
      const int pack = p_.packs.divmod(in_chunk), count = length_ - pack * N;
      if (count <= 0) continue;
      const Line line(tiling_, first_line + in_chunk);
      const SharedAddress top = line_zero.stepped(line.plane_start, pitch).stepped(pack, sums_.kSlabPartSize);
      const auto read = [&](int y) { return sums_.read(top.stepped(y, pitch)); };
      finish(in_chunk, pack, count, restored<Source>(tiling_.rows.apply<Value, N>(line.row, read), tiling_.gain));
    }
  }

  // Copies `spans` runs of `size` bytes: their whole vectors, then the elements before and after those.
  __device__ void copy_out(SharedAddress staged, GlobalAddress outputs, int spans, int size) const {
    const int items = spans * p_.span_vectors.value;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      int span = item;
      const int vector = p_.span_vectors.divmod(span);
      const SharedAddress from = staged.stepped(span, p_.staging_pitch);
      const int offset = (-from.bits & 15) + 16 * vector;
      if (offset > size - 16) continue;
      outputs.stepped(span, tiling_.target_pitch).stepped(offset, 1).store((from + offset).template load<uint4>());
    }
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

template <class Source, class Target, int N>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocksFor<Source>)
    horizontal_first(const Source* source, Target* target, const HorizontalFirstParameters p) {
  HorizontalFirst<Source, Target, N>(source, target, p).run();
}
