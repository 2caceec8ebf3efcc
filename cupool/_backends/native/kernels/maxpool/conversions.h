// Lines to and from their compared type, and transposed.
#pragma once

#include "kernels/elements.h"
#include "kernels/maxpool/indexed_kernels.h"

namespace cupool {
namespace {

template <class From, class To>
void convert_vectors(const char* source, char* target, Index length) {
  if (length < From::kLanes) return store_few<To>(target, load_few<From>(source, length), length);
  const Index last = length - From::kLanes;
  Index at = 0;
  for (; at + From::kLanes < last; at += 2 * From::kLanes) {
    const Floats two[] = {From::load(source + at * From::kSize),
                          From::load(source + (at + From::kLanes) * From::kSize)};
    store_vectors<To, 2>(target + at * To::kSize, two);
  }
  if (at < last) To::store(target + at * To::kSize, From::load(source + at * From::kSize));
  To::store(target + last * To::kSize, From::load(source + last * From::kSize));
}

template <class From, class To>
void convert_scalars(const char* __restrict source, char* __restrict target, Index length) {
  for (Index at = 0; at < length; at++) write(target + at * sizeof(To), To(read<From>(source + at * sizeof(From))));
}

// Takes unsigned integers to signed ones in the same order, and back.
template <class Unsigned>
void flip_signs(const char* __restrict source, char* __restrict target, Index length) {
  constexpr Index kSize = sizeof(Unsigned);
  for (Index at = 0; at < length * kSize; at += kSize)
    write(target + at, read<Unsigned>(source + at) ^ Unsigned(1) << (8 * kSize - 1));
}

template <class Element>
constexpr Conversion kByVectors = {convert_vectors<Element, Float32>, convert_vectors<Float32, Element>};
template <class Scalar, class Wide>
constexpr Conversion kByScalars = {convert_scalars<Scalar, Wide>, convert_scalars<Wide, Scalar>};

// The last square along each side overlaps its neighbour.
void transpose_lines(const char* source, Index source_stride, char* target, Index target_stride, Index lines,
                     Index length) {
  constexpr Index kSide = Float32::kLanes;
  for (Index line = 0;; line = lesser(line + kSide, lines - kSide)) {
    for (Index at = 0;; at = lesser(at + kSide, length - kSide)) {
      Floats square[kSide];
      CUPOOL_UNROLL
      for (Index i = 0; i < kSide; i++)
        square[i] = read<Floats>(source + (line + i) * source_stride + at * Float32::kSize);
      transpose(square);
      CUPOOL_UNROLL
      for (Index i = 0; i < kSide; i++) write(target + (at + i) * target_stride + line * Float32::kSize, square[i]);
      if (at == length - kSide) break;
    }
    if (line == lines - kSide) break;
  }
}

}  // namespace
}  // namespace cupool
