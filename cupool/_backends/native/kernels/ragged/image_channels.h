// Makes a line of pixels dense, and converts it among L, LA, RGB and RGBA as Pillow does.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

template <int kFrom, int kTo>
CUPOOL_INLINE void convert_spaced(const uint8_t* __restrict source, Index column, Index channel,
                                  uint8_t* __restrict line, Index count) {
  for (Index x = 0; x < count; x++, source += column, line += kTo) {
    const uint32_t red = source[0], green = source[kFrom > 2 ? channel : 0], blue = source[kFrom > 2 ? 2 * channel : 0];
    if constexpr (kTo > 2) {
      line[0] = red, line[1] = green, line[2] = blue;
    } else {
      line[0] = kFrom > 2 ? (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16 : red;
    }
    if constexpr (kTo % 2 == 0) line[kTo - 1] = kFrom % 2 ? 255 : source[(kFrom - 1) * channel];
  }
}

// With constant strides the compiler makes vector loops: for BGR seen as RGB, for planes, and for dense pixels.
template <int kFrom, int kTo>
void convert_pixels(const char* source, Index column, Index channel, char* line, Index count) {
  const auto convert = [&](Index column, Index channel) CUPOOL_INLINE_LAMBDA {
    convert_spaced<kFrom, kTo>(reinterpret_cast<const uint8_t*>(source), column, channel,
                               reinterpret_cast<uint8_t*>(line), count);
  };
  if (kFrom == 3 && column == 3 && channel == -1) return convert(3, -1);
  column == 1 ? convert(1, channel) : column == kFrom && channel == 1 ? convert(kFrom, 1) : convert(column, channel);
}

template <int kFrom>
constexpr PixelConversions kConversionsFrom = {
    {convert_pixels<kFrom, 1>, convert_pixels<kFrom, 2>, convert_pixels<kFrom, 3>, convert_pixels<kFrom, 4>}};

}  // namespace
}  // namespace cupool
