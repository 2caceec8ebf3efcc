// Both passes over a tile of an 8-bit image, in shared memory. A block owns a tile, of whatever image.
//
// In each pass a warp owns an output and a lane owns a line, or two, so weights are broadcast and lines, an odd number
// of words apart, meet no bank conflict at any ratio. Four taps cost three dot products: one with the weights' low
// bytes and two with the rest. The first pass writes its results transposed, which makes the second the same routine.
// The source comes a chunk of lines at a time, so a large ratio does not shrink the tile to nothing.
//
// Float weights become integers of 30 fraction bits for the first pass, where four taps then cost four dot products.
#include "ragged/image_staging.cuh"

constexpr int kWarps = kBlockSize / 32;

// The part of an axis that a block owns.
struct Part {
  int start, outputs;
  int first, inputs;
  int groups;  // of four taps

  __device__ Part(Tables tables, const ImageAxis& axis, int tile)
      : start(tile * axis.tile), groups((axis.longest + 3) / 4) {
    outputs = min(axis.tile, axis.outputs - start);
    first = __ldg(axis.first(tables) + start);
    inputs = __ldg(axis.first(tables) + start + outputs - 1) + __ldg(axis.count(tables) + start + outputs - 1) - first;
  }
};

struct TapGroup {
  uint32 high_front, high_back, low;
  uint32 place;  // bytes to the quad of the run's first tap, times 256, plus bits to that tap within its word
};

// The weights of a group as float weights give them: their high halves, which have the signs, and their low halves.
struct WideTapGroup {
  uint32 high_front, high_back, low_front, low_back;
};
constexpr int kWideFractionBits = 30;

// What a run is made of. Those of the last two start with 16 bytes that have the run's place.
enum class Groups { kNarrow, kWide, kFloats };

template <int Channels, Groups kGroups>
__device__ inline void stage_weights(Tables tables, const ImageAxis& axis, const Part& part, SharedAddress groups) {
#pragma unroll 1
  for (int item = threadIdx.x; item < part.outputs * part.groups; item += kBlockSize) {
    const int group = uint32(item) / part.outputs, i = item - group * part.outputs;
    const int* weight = axis.weights(tables) + (int64(4 * group) * axis.outputs + part.start + i);
    int w[4];
#pragma unroll
    for (int k = 0; k < 4; ++k, weight += axis.outputs) w[k] = 4 * group + k < axis.longest ? __ldg(weight) : 0;
    const int first = __ldg(axis.first(tables) + part.start + i) - part.first;
    const uint32 place = (first >> 2) * 4 * Channels * 256 + (first & 3) * 8;
    const SharedAddress run = groups.stepped(i, 16 * (part.groups + 1));
    if constexpr (kGroups == Groups::kFloats) {
      run.store(int4{w[0], w[1], w[2], w[3]}, group + 1);
      if (group == 0) run.store(first * 4 * Channels);
    } else if constexpr (kGroups == Groups::kWide) {
#pragma unroll
      for (int& each : w) each = __float2int_rn(__int_as_float(each) * (1 << kWideFractionBits));
      run.store(WideTapGroup{__byte_perm(w[0], w[1], 0x7632), __byte_perm(w[2], w[3], 0x7632),
                             __byte_perm(w[0], w[1], 0x5410), __byte_perm(w[2], w[3], 0x5410)},
                group + 1);
      if (group == 0) run.store(place);
    } else {
      const uint32 low = __byte_perm(__byte_perm(w[0], w[1], 0x40), __byte_perm(w[2], w[3], 0x40), 0x5410);
      groups.store(TapGroup{__byte_perm(w[0], w[1], 0x6521), __byte_perm(w[2], w[3], 0x6521), low, place},
                   i * part.groups + group);
    }
  }
}

// Calls `add_group` for each group of a run, with how far that is ahead of `run` and of the `quads`, counting from 1.
template <int Channels, int Lines, class AddGroup>
__device__ inline void for_each_group(int groups, SharedAddress& run, SharedAddress (&quads)[Lines],
                                      AddGroup add_group) {
  add_group(1);
#pragma unroll 1
  for (int left = groups - 1; left > 0; left -= 2) {
    add_group(2);
    if (left == 1) break;
    add_group(3);
    run = run + 32;
#pragma unroll
    for (SharedAddress& quad : quads) quad = quad + 8 * Channels;
  }
}

// One output of each of `Lines` lines, which are `spacing` bytes apart.
template <int Channels, int Lines>
__device__ inline void sum_bytes(SharedAddress run, int groups, SharedAddress line, int spacing,
                                 int (&sums)[Lines][Channels]) {
  TapGroup taps = run.load<TapGroup>();
  SharedAddress quads[Lines];
  uint32 before[Lines][Channels];
  int high[Lines][Channels];
#pragma unroll
  for (int n = 0; n < Lines; ++n) {
    quads[n] = n ? quads[n - 1] + spacing : line + (taps.place >> 8);
#pragma unroll
    for (int c = 0; c < Channels; ++c)
      before[n][c] = quads[n].template load<uint32>(c), sums[n][c] = kHalfUnit, high[n][c] = 0;
  }
  for_each_group<Channels>(groups, run, quads, [&](int ahead) {
    if (ahead > 1) {  // three words are a wavefront less than four
      const uint2 high = run.load<uint2>(2 * ahead - 2);
      taps = {high.x, high.y, run.load<uint32>(4 * ahead - 2), taps.place};
    }
#pragma unroll
    for (int n = 0; n < Lines; ++n) {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        const uint32 after = quads[n].template load<uint32>(ahead * Channels + c);
        const uint32 bytes = __funnelshift_r(before[n][c], after, taps.place);
        before[n][c] = after;
        asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sums[n][c]) : "r"(taps.low), "r"(bytes));
        asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(high[n][c]) : "r"(taps.high_front), "r"(bytes));
        asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(high[n][c]) : "r"(taps.high_back), "r"(bytes));
      }
    }
  });
#pragma unroll
  for (int n = 0; n < Lines; ++n) {
#pragma unroll
    for (int c = 0; c < Channels; ++c) asm("mad.lo.s32 %0, %1, 256, %0;" : "+r"(sums[n][c]) : "r"(high[n][c]));
  }
}

// The same with wide groups. The sum with the low halves has room for 257 taps.
template <int Channels, int Lines>
__device__ inline void sum_bytes(SharedAddress run, int groups, SharedAddress line, int spacing,
                                 float (&sums)[Lines][Channels]) {
  const uint32 place = run.load<uint32>();
  SharedAddress quads[Lines];
  uint32 before[Lines][Channels], low[Lines][Channels] = {};
  int high[Lines][Channels] = {};
#pragma unroll
  for (int n = 0; n < Lines; ++n) {
    quads[n] = n ? quads[n - 1] + spacing : line + (place >> 8);
#pragma unroll
    for (int c = 0; c < Channels; ++c) before[n][c] = quads[n].template load<uint32>(c);
  }
  for_each_group<Channels>(groups, run, quads, [&](int ahead) {
    const WideTapGroup taps = run.load<WideTapGroup>(ahead);
#pragma unroll
    for (int n = 0; n < Lines; ++n) {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        const uint32 after = quads[n].template load<uint32>(ahead * Channels + c);
        const uint32 bytes = __funnelshift_r(before[n][c], after, place);
        before[n][c] = after;
        asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(low[n][c]) : "r"(taps.low_front), "r"(bytes));
        asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(low[n][c]) : "r"(taps.low_back), "r"(bytes));
        asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(high[n][c]) : "r"(taps.high_front), "r"(bytes));
        asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(high[n][c]) : "r"(taps.high_back), "r"(bytes));
      }
    }
  });
#pragma unroll
  for (int n = 0; n < Lines; ++n) {
#pragma unroll
    for (int c = 0; c < Channels; ++c) sums[n][c] = fmaf(high[n][c], 1 << 16, low[n][c]);
  }
}

template <Store kStore>
struct FirstSum {
  using Type = int;
};
template <>
struct FirstSum<kAffine> {
  using Type = float;
};

template <class Target, Store kStore, int Channels, bool kPatches>
struct Tile {
  const ImageParameters& parameters;
  Tables tables;
  const ImageStack& stack;
  Part along, across;  // the axes of the first pass and of the second
  SharedAddress first_runs, second_runs, between, staged;
  int between_pitch, staged_pitch;
  bool has_alpha;
  uint64 first_patch;

  // The staged lines are those from `done` on, and the first `skipped` are left out. Each result is a byte of a quad,
  // or a float.
  template <int Lines>
  __device__ void first_pass(int done, int skipped = 0) const {
    constexpr int kSpacing = (kStore == kAffine ? 128 : 32) * Channels;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, position = done + skipped + lane;
    const int offset = kStore == kAffine ? position * 4 * Channels : (position >> 2) * 4 * Channels + (position & 3);
    const SharedAddress line = staged.stepped(skipped + lane, staged_pitch), results = between + offset;
#pragma unroll 1
    for (int i = warp; i < along.outputs; i += kWarps) {
      typename FirstSum<kStore>::Type sums[Lines][Channels];
      sum_bytes(first_runs.stepped(i, 16 * (along.groups + (kStore == kAffine))), along.groups, line, 32 * staged_pitch,
                sums);
      const SharedAddress place = results.stepped(i, between_pitch);
#pragma unroll
      for (int n = 0; n < Lines; ++n) {
#pragma unroll
        for (int c = 0; c < Channels; ++c) {
          if constexpr (kStore == kAffine) {
            (place + n * kSpacing).store(sums[n][c], c);
          } else {
            place.store(uint8(clipped_byte(sums[n][c])), n * kSpacing + 4 * c);
          }
        }
      }
    }
  }

  // Where output (i, j) of the tile goes, given where it would go in a target of whole images.
  __device__ uint64 placed(uint64 address, int i, int j) const {
    return kPatches ? first_patch + parameters.in_patches(stack, along.start + i, across.start + j) : address;
  }

  __device__ void store_pixel(uint64 address, const uint32 (&pixel)[Channels]) const {
    if (kStore == kBytes && parameters.channel_stride == 1) {
#pragma unroll
      for (int c = 0; c < Channels; ++c)
        parameters.store_byte<Target, kStore, kPatches>(tables, address + c, c, pixel[c]);
      return;
    }
#pragma unroll
    for (int c = 0; c < Channels; ++c)
      parameters.store_byte<Target, kStore, kPatches>(tables, address + c * parameters.channel_stride, c, pixel[c]);
  }

  // Where rows went first the lanes lie down a column, so the pixels wait as words in the staging area.
  __device__ SharedAddress waiting(int i, int j) const { return staged.stepped(i * (across.outputs | 1) + j, 4); }

  template <int Lines, bool kWaits>
  __device__ void second_pass(uint64 target) const {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (lane >= along.outputs) return;
    const int64 along_stride = stack.first_pass.target_stride, across_stride = stack.second_pass.target_stride;
    const SharedAddress line = between.stepped(lane, between_pitch);
    uint64 address = target + lane * along_stride + warp * across_stride;
#pragma unroll 1
    for (int j = warp; j < across.outputs; j += kWarps, address += kWarps * across_stride) {
      int sums[Lines][Channels];
      sum_bytes(second_runs.stepped(j, 16 * across.groups), across.groups, line, 32 * between_pitch, sums);
#pragma unroll
      for (int n = 0; n < Lines; ++n) {
        if (n > 0 && lane + 32 * n >= along.outputs) break;
        uint32 pixel[Channels], word = 0;
#pragma unroll
        for (int c = 0; c < Channels; ++c) pixel[c] = clipped_byte(sums[n][c]);
        if (Channels % 2 == 0 && has_alpha) divide_by_alpha(pixel);
        if constexpr (kWaits) {
#pragma unroll
          for (int c = 0; c < Channels; ++c)
            word = c ? __byte_perm(word, pixel[c], 0x3210 + ((4 - c) << 4 * c)) : pixel[0];
          waiting(lane + 32 * n, j).store(word);
        } else {
          store_pixel(placed(address + 32 * n * along_stride, lane + 32 * n, j), pixel);
        }
      }
    }
  }

  __device__ void store_waiting_pixels(uint64 target) const {
    const int64 along_stride = stack.first_pass.target_stride, across_stride = stack.second_pass.target_stride;
    const SmallDivisor width(across.outputs);
#pragma unroll 1
    for (int item = threadIdx.x; item < along.outputs * across.outputs; item += kBlockSize) {
      const int i = width.quotient(item), j = item - i * across.outputs;
      const uint32 word = waiting(i, j).template load<uint32>();
      uint32 pixel[Channels];
#pragma unroll
      for (int c = 0; c < Channels; ++c) pixel[c] = __byte_perm(word, 0, 0x4440 + c);
      store_pixel(placed(target + i * along_stride + j * across_stride, i, j), pixel);
    }
  }

  // Here a thread owns a pixel. It adds its taps in blocks of four, which keeps a long run accurate.
  __device__ void second_pass_on_floats(uint64 target) const {
    const int64 along_stride = stack.first_pass.target_stride, across_stride = stack.second_pass.target_stride;
    const int longest = stack.second_pass.longest;
    const SmallDivisor width(along.outputs);
#pragma unroll 1
    for (int item = threadIdx.x; item < along.outputs * across.outputs; item += kBlockSize) {
      const int j = width.quotient(item), i = item - j * along.outputs;
      SharedAddress run = second_runs.stepped(j, 16 * (across.groups + 1));
      SharedAddress taps = between.stepped(i, between_pitch) + run.load<int>();
      float totals[Channels] = {};
#pragma unroll 1
      for (int left = longest; left > 0; left -= 4, taps = taps + 16 * Channels) {
        run = run + 16;
        float sums[Channels] = {};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (k > 0 && k >= left) break;
          const float weight = run.load<float>(k);
#pragma unroll
          for (int c = 0; c < Channels; ++c) sums[c] = fmaf(weight, taps.load<float>(k * Channels + c), sums[c]);
        }
#pragma unroll
        for (int c = 0; c < Channels; ++c) totals[c] += sums[c];
      }
      const uint64 address = placed(target + i * along_stride + j * across_stride, i, j);
#pragma unroll
      for (int c = 0; c < Channels; ++c)
        parameters.store_sum<Target, kPatches>(address + c * parameters.channel_stride, c,
                                               totals[c] / (1 << kWideFractionBits));
    }
  }
};

template <class Target, Store kStore, int Channels, bool kPatches>
__global__ void __launch_bounds__(kBlockSize, 4) image_tiles(const uint8* source, uint8* batch, const uint8* scratch,
                                                             const __grid_constant__ ImageParameters parameters) {
  const Tables tables{parameters.tables ? parameters.tables : scratch};
  int block = blockIdx.x;
  const ImageStack& stack = parameters.find(tables, block);
  const ImageAxis &first_pass = stack.first_pass, &second_pass = stack.second_pass;
  const uint32 rest = uint32(block) / first_pass.tiles, image = rest / second_pass.tiles;
  const Part along(tables, first_pass, block - rest * first_pass.tiles),
      across(tables, second_pass, rest - image * second_pass.tiles);
  const bool vertical_first = kStore != kAffine && stack.vertical_first,
             has_alpha = kStore != kAffine && stack.has_alpha;
  const SharedAddress shared = SharedAddress::start();
  const Tile<Target, kStore, Channels, kPatches> tile{parameters,
                                                      tables,
                                                      stack,
                                                      along,
                                                      across,
                                                      shared,
                                                      shared + stack.second_runs_start,
                                                      shared + stack.between_start,
                                                      shared + stack.staged_start,
                                                      stack.between_pitch,
                                                      stack.staged_pitch,
                                                      has_alpha,
                                                      uint64(batch) + stack.target};

  stage_weights<Channels, kStore == kAffine ? Groups::kWide : Groups::kNarrow>(tables, first_pass, along,
                                                                               tile.first_runs);
  stage_weights<Channels, kStore == kAffine ? Groups::kFloats : Groups::kNarrow>(tables, second_pass, across,
                                                                                 tile.second_runs);
  // Taps of weight zero, and lanes past the last line, read what nothing else writes.
  for (int byte = stack.between_start + 16 * threadIdx.x, stop = stack.shared_size; byte < stop;
       byte += 16 * kBlockSize) {
    (shared + byte).store(uint4{});
  }
  __syncthreads();

  // What the loop needs of the stack is read again in each turn, since registers are too few to keep it.
  const auto window_of = [&](int first_line, int lines) {
    const int64 along_stride = first_pass.source_stride, across_stride = second_pass.source_stride;
    const uint64 corner = uint64(source) + stack.source + image * stack.image_stride + along.first * along_stride +
                          (across.first + first_line) * across_stride;
    return vertical_first
               ? Window{corner, along_stride, across_stride, stack.channel_stride, along.inputs, lines, stack.channels}
               : Window{corner, across_stride, along_stride, stack.channel_stride, lines, along.inputs, stack.channels};
  };
  const uint64 first_image = uint64(source) + stack.source;
  const Reading reading = reading_for<Channels>(window_of(0, across.inputs), first_image + stack.source_start,
                                                first_image + stack.source_stop);
#pragma unroll 1
  for (int done = 0; done < across.inputs; done += stack.chunk) {
    const int lines = min(stack.chunk, across.inputs - done);
    stage<Channels>(window_of(done, lines), reading, vertical_first, has_alpha, tile.staged, tile.staged_pitch);
    __syncthreads();
    if (Channels < 4 && lines > 32) {  // two lines of four channels would spill
      tile.template first_pass<2>(done);
    } else {
#pragma unroll 1
      for (int skipped = 0; skipped < lines; skipped += 32) tile.template first_pass<1>(done, skipped);
    }
    __syncthreads();
  }

  const uint64 target = uint64(batch) + stack.target + image * parameters.image_stride +
                        along.start * first_pass.target_stride + across.start * second_pass.target_stride;
  if constexpr (kStore == kAffine) {
    tile.second_pass_on_floats(target);
  } else if (!vertical_first) {
    along.outputs > 32 ? tile.template second_pass<2, false>(target) : tile.template second_pass<1, false>(target);
  } else {
    along.outputs > 32 ? tile.template second_pass<2, true>(target) : tile.template second_pass<1, true>(target);
    __syncthreads();
    tile.store_waiting_pixels(target);
  }
}
