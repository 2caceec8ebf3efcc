// Instantiates every kernel for the instruction set whose file includes this one.
#pragma once

#include "kernels/maxpool/indexed_table.h"
#include "kernels/ragged/image_table.h"
#include "kernels/resample/float_line_sums.h"
#include "kernels/resample/line_sums.h"
#include "kernels/resample/pixel_sums.h"
#include "kernels/resample/plain_sums.h"
#include "kernels/resample/running_sums.h"
#include "kernels/resample/tiles.h"
#ifdef CUPOOL_CAN_PICK
#include "kernels/resample/means.h"
#include "kernels/resample/picks.h"
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
#include "kernels/resample/shifts.h"
#endif
#ifdef CUPOOL_CAN_PAIR_BYTES
#include "kernels/resample/byte_sums.h"
#endif

namespace cupool {
namespace {

// `Source` loads what `Element` stores.
template <class Element, class Work = Float32, class Source = Element>
constexpr TypedKernels typed_kernels() {
  TypedKernels kernels = {};
  kernels.sum_lines_from = sum_lines<Source, Work>;
  kernels.sum_lines_to = sum_lines<Work, Element>;
  kernels.sum_windows = sum_windows<Element>;
#ifdef CUPOOL_CAN_PICK
  if constexpr (Work::kSize == sizeof(float)) kernels.pick_columns = pick_columns<FloatPicker, Element>;
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
  if constexpr (Work::kSize == sizeof(float)) kernels.shift_columns = pick_columns<Shifter, Element>;
#endif
  kernels.load_tile = load_tile<Source>;
  kernels.sum_tile = sum_tile<Element, Work>;
  if constexpr (Element::kIsInteger) kernels.divide_line = divide_line<Element>;
  kernels.sum_each_line = sum_each_line<Source, typename Work::Work>;
  if constexpr (Element::kIsInteger) kernels.sum_each_line_exactly = sum_each_line<Source, double>;
  kernels.sum_channels = sum_channels<Source>;
  return kernels;
}

template <class Element>
constexpr WorkKernels work_kernels() {
  using Work = typename Element::Work;
  return {Element::kLanes, add_to_totals<Work>, round_totals<Work>, dot<Element>, sum_running<Work>};
}

// Evaluated by the compiler: code that ran at import would run on any processor.
constexpr Kernels kernel_table(const char* name) {
  Kernels kernels = {};
  kernels.name = name;
  kernels.indexed = &kIndexedKernels;
  kernels.typed[kFloat16] = typed_kernels<Float16>();
  kernels.typed[kBfloat16] = typed_kernels<Bfloat16>();
  kernels.typed[kFloat32] = typed_kernels<Float32>();
  kernels.typed[kFloat32].sum_lines_from = kernels.typed[kFloat32].sum_lines_to = sum_float_lines;
  kernels.typed[kFloat64] = typed_kernels<Float64, Float64>();
  kernels.typed[kUint8] = typed_kernels<Uint8>();
  kernels.typed[kUint16] = typed_kernels<Uint16>();
  kernels.typed[kInt16] = typed_kernels<Int16>();
  kernels.typed[kSnappedUint8] = typed_kernels<SnappedUint8, Float32, Uint8>();
  kernels.images = kImageKernels;
  kernels.floats = work_kernels<Float32>();
  kernels.doubles = work_kernels<Float64>();
  kernels.round_means = round_means;
  kernels.sum_pixels = sum_pixels;
#ifdef CUPOOL_CAN_PICK
  kernels.picking = kPicking;
  kernels.pick_and_blend = pick_and_blend<FloatPicker, Float32>;
  kernels.shuffle_lines = shuffle_lines;
  kernels.halve_bytes[0] = halve_bytes<1>;
  kernels.halve_bytes[1] = halve_bytes<2>;
  kernels.halve_bytes[2] = halve_bytes<3>;
  kernels.halve_bytes[3] = halve_bytes<4>;
  kernels.halve_floats[0] = halve_floats<1>;
  kernels.halve_floats[1] = halve_floats<2>;
  kernels.halve_floats[2] = halve_floats<3>;
  kernels.halve_floats[3] = halve_floats<4>;
#endif
#ifdef CUPOOL_CAN_MASK_LOADS
  kernels.shift_and_blend = pick_and_blend<Shifter, Float32>;
#endif
#ifdef CUPOOL_CAN_PAIR_BYTES
  kernels.bytes = {kVectorBytes,
                   sum_byte_lines,
                   pick_columns<BytePicker, Float32>,
                   pick_and_blend<BytePicker, Uint8>,
                   pick_and_blend<BytePicker, SnappedUint8>,
                   kBytePicking};
#endif
  return kernels;
}

}  // namespace
}  // namespace cupool
