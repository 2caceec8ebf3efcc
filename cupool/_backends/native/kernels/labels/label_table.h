// Instantiates the kernels of label_kernels.h for the instruction set whose file includes this one.
#pragma once

#include "kernels/labels/argmax.h"
#include "kernels/labels/vote_by_pairs.h"

namespace cupool {
namespace {

constexpr LabelKernels label_kernel_table() {
  LabelKernels kernels = {};
  kernels.vote_by_pairs = vote_by_pairs;
  kernels.argmax[int(Stored::kFloat16)] = argmax_of_lines<int16_t, 0x7C00>;
  kernels.argmax[int(Stored::kBfloat16)] = argmax_of_lines<int16_t, 0x7F80>;
  kernels.argmax[int(Stored::kFloat32)] = argmax_of_lines<int32_t, 0x7F800000>;
  kernels.argmax[int(Stored::kFloat64)] = argmax_of_lines<int64_t, int64_t(0x7FF) << 52>;
  kernels.argmax[int(Stored::kUint8)] = argmax_of_lines<uint8_t>;
  kernels.argmax[int(Stored::kInt8)] = argmax_of_lines<int8_t>;
  kernels.argmax[int(Stored::kUint16)] = argmax_of_lines<uint16_t>;
  kernels.argmax[int(Stored::kInt16)] = argmax_of_lines<int16_t>;
  kernels.argmax[int(Stored::kUint32)] = argmax_of_lines<uint32_t>;
  kernels.argmax[int(Stored::kInt32)] = argmax_of_lines<int32_t>;
  kernels.argmax[int(Stored::kUint64)] = argmax_of_lines<uint64_t>;
  kernels.argmax[int(Stored::kInt64)] = argmax_of_lines<int64_t>;
  return kernels;
}

constexpr LabelKernels kLabelKernels = label_kernel_table();

}  // namespace
}  // namespace cupool
