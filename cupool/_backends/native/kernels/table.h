// Instantiates every kernel for the instruction set whose file includes this one.
#pragma once

#include "kernels/labels/label_table.h"
#include "kernels/maxpool/indexed_table.h"
#include "kernels/ragged/image_table.h"
#include "kernels/resample/division.h"
#include "kernels/resample/float_line_sums.h"
#include "kernels/resample/line_sums.h"
#include "kernels/resample/pixel_sums.h"
#include "kernels/resample/reductions.h"
#include "kernels/resample/reversed_pixels.h"
#include "kernels/resample/rolling_sums.h"
#include "kernels/resample/running_sums.h"
#include "kernels/resample/sliding_sums.h"
#include "kernels/resample/strip_sums.h"
#include "kernels/resample/tiles.h"
#include "kernels/resample/valid_sums.h"
#ifdef CUPOOL_CAN_SHUFFLE
#include "kernels/resample/downsample_2x2.h"
#include "kernels/resample/shuffles.h"
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
#include "kernels/resample/masked_loads.h"
#endif
#ifdef CUPOOL_CAN_PAIR_BYTES
#include "kernels/resample/byte_boxes.h"
#include "kernels/resample/byte_sums.h"
#endif

namespace cupool {
namespace {

// `Source` loads what `Element` stores.
template <class Element, class Accumulator = Float32, class Source = Element>
constexpr TypedKernels typed_kernels() {
  TypedKernels kernels = {};
  kernels.sum_lines_from = sum_lines<Source, Accumulator>;
  kernels.sum_lines_to = sum_lines<Accumulator, Element>;
  kernels.sum_valid_lines = sum_valid_lines<Source>;
  kernels.sum_windows = sum_windows<Element>;
  kernels.sum_reversed_windows = sum_reversed_windows<Element>;
#ifdef CUPOOL_CAN_SHUFFLE
  if constexpr (Accumulator::kSize == sizeof(float)) kernels.shuffle_columns = sum_in_steps<FloatShuffler, Element>;
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
  if constexpr (Accumulator::kSize == sizeof(float)) kernels.masked_load_columns = sum_in_steps<MaskedLoader, Element>;
#endif
  kernels.load_tile = load_tile<Source>;
  kernels.sum_tile = sum_tile<Element, Accumulator>;
  kernels.slide_line = slide_line<Source>;
  kernels.roll_lines = roll_lines<Source>;
  kernels.join_scans = join_scans<Element, Scanned::kFloats>;
  if constexpr (Element::kIsInteger) kernels.divide_line = divide_line<Element, false>;
  if constexpr (Element::kIsInteger) kernels.divide_wide_line = divide_line<Element, true>;
  kernels.sum_each_line = sum_each_line<Source, typename Accumulator::Accumulator>;
  if constexpr (Element::kIsInteger) kernels.sum_each_line_exactly = sum_each_line<Source, double>;
  kernels.sum_channels = sum_channels<Source>;
  return kernels;
}

template <class Element>
constexpr AccumulatorKernels accumulator_kernels() {
  using Accumulator = typename Element::Accumulator;
  return {Element::kLanes,          add_to_totals<Accumulator>, round_totals<Accumulator>, dot<Element>,
          sum_running<Accumulator>, scan_tile<Element>,         kStripKernels<Accumulator>};
}

// Evaluated by the compiler: code that ran at import would run on any processor.
constexpr Kernels kernel_table(const char* name, const Kernels* narrower = nullptr) {
  Kernels kernels = {};
  kernels.name = name;
  kernels.narrower = narrower;
  kernels.indexed = &kIndexedKernels;
  kernels.labels = &kLabelKernels;
  kernels.typed[kFloat16] = typed_kernels<Float16>();
  kernels.typed[kBfloat16] = typed_kernels<Bfloat16>();
  kernels.typed[kFloat32] = typed_kernels<Float32>();
  kernels.typed[kFloat32].sum_lines_from = kernels.typed[kFloat32].sum_lines_to = sum_float_lines;
  kernels.typed[kFloat64] = typed_kernels<Float64, Float64>();
  kernels.typed[kFloat64].divide_line = divide_line_to_doubles;
  kernels.typed[kUint8] = typed_kernels<Uint8>();
  kernels.typed[kUint8].sum_lines_to = sum_float_lines_to_bytes;
  kernels.typed[kUint16] = typed_kernels<Uint16>();
  kernels.typed[kInt16] = typed_kernels<Int16>();
  kernels.typed[kSnappedUint8] = typed_kernels<SnappedUint8, Float32, Uint8>();
  kernels.images = kImageKernels;
  kernels.floats = accumulator_kernels<Float32>();
  kernels.doubles = accumulator_kernels<Float64>();
  kernels.round_means = round_means;
  kernels.scan_tile_of_integers = scan_tile_of_integers;
  kernels.join_integer_scans = join_scans<Float32, Scanned::kIntegers>;
  kernels.join_wide_integer_scans = join_scans<Float32, Scanned::kWideIntegers>;
  kernels.sum_pixels = sum_pixels;
#ifdef CUPOOL_CAN_SHUFFLE
  kernels.segments = kFloatSegments;
  kernels.shuffle_and_blend = sum_in_steps_and_blend<FloatShuffler, Float32>;
  kernels.gather_lines = gather_lines;
  kernels.copy_segments = copy_segments;
  kernels.gather_segments = gather_segments;
  kernels.reverse_pixels = reverse_pixels;
  add_downsampling<uint8_t>(kernels.typed[kUint8]);
  add_downsampling<uint16_t>(kernels.typed[kUint16]);
  add_downsampling<int16_t>(kernels.typed[kInt16]);
  add_downsampling<float>(kernels.typed[kFloat32]);
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
  kernels.masked_load_and_blend = sum_in_steps_and_blend<MaskedLoader, Float32>;
#endif
#ifdef CUPOOL_CAN_PAIR_BYTES
  kernels.bytes = {kVectorBytes,
                   sum_byte_lines,
                   sum_in_steps<ByteShuffler, Float32>,
                   sum_in_steps_and_blend<ByteShuffler, Uint8>,
                   sum_in_steps_and_blend<ByteShuffler, SnappedUint8>,
                   kByteSegments,
                   add_byte_lines,
                   store_byte_means};
#endif
  return kernels;
}

}  // namespace
}  // namespace cupool
