// Pillow's multiplication and division of colours by their alpha.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

typedef uint16_t Halves __attribute__((vector_size(kVectorBytes)));

// Each 16-bit half holds one channel at a time, since no product outgrows it.
void multiply_by_alpha(char* line, Index length, Index channels) {
  const auto scaled = [](Halves values, Halves alphas) CUPOOL_INLINE_LAMBDA {
    const Halves product = values * alphas + 128;
    return (product + (product >> 8)) >> 8;
  };
  for (Index done = 0; done < length; done += kVectorBytes) {
    const Halves pixels = read<Halves>(line + done), even = pixels & 0xFF, odd = pixels >> 8;
    if (channels == 2) {
      write(line + done, scaled(even, odd) | odd << 8);
    } else {
      const Bits alpha = Bits(pixels) >> 24;
      write(line + done, scaled(even, Halves(alpha | alpha << 16)) | scaled(odd, Halves(alpha | 0xFF0000)) << 8);
    }
  }
}

// A quotient of such small integers is too far from the next integer for its rounding to reach it.
void divide_by_alpha(char* line, Index length, Index channels) {
  const auto divided = [](Bits pixels, int part, int alpha_part) CUPOOL_INLINE_LAMBDA {
    const Ints value = Ints(pixels >> 8 * part & 0xFF), alpha = Ints(pixels >> 8 * alpha_part & 0xFF);
    const Floats quotient = to_floats(value) * 255.0f / to_floats(alpha | ((alpha == 0) & 255));
    const Ints whole = __builtin_convertvector(quotient, Ints);
    return Bits((whole | (whole > 255)) & 0xFF) << 8 * part;
  };
  for (Index done = 0; done < length; done += kVectorBytes) {
    const Bits pixels = read<Bits>(line + done);
    write(line + done, channels == 2 ? divided(pixels, 0, 1) | divided(pixels, 2, 3) | (pixels & 0xFF00FF00)
                                     : divided(pixels, 0, 3) | divided(pixels, 1, 3) | divided(pixels, 2, 3) |
                                           (pixels & 0xFF000000));
  }
}

}  // namespace
}  // namespace cupool
