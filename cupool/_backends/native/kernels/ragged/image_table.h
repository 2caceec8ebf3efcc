// The kernels for 8-bit images, of the instruction set whose file includes this one.
#pragma once

#include "kernels/ragged/image_alpha.h"
#include "kernels/ragged/image_bytes.h"
#include "kernels/ragged/image_channels.h"
#include "kernels/ragged/image_floats.h"
#ifdef CUPOOL_CAN_PAIR_BYTES
#include "kernels/ragged/image_shorts.h"
#endif

namespace cupool {
namespace {

constexpr ImageKernels kImageKernels = {
    {kConversionsFrom<1>, kConversionsFrom<2>, kConversionsFrom<3>, kConversionsFrom<4>},
    {
        sum_rows_to_bytes,
        encode_pixel_weights,
        load_byte_tile,
        {sum_byte_pixels<1, true>, sum_byte_pixels<2, true>, sum_byte_pixels<3, true>, sum_byte_pixels<4, true>},
        store_byte_tile,
        multiply_by_alpha,
        divide_by_alpha,
    },
    {
        sum_rows_to_floats,
        load_float_tile,
        {sum_float_pixels<1>, sum_float_pixels<2>, sum_float_pixels<3>, sum_float_pixels<4>},
        {store_float_tile<Float16>, store_float_tile<Bfloat16>, store_float_tile<Float32>, nullptr,
         store_float_tile<Uint8>},
    },
#ifdef CUPOOL_CAN_PAIR_BYTES
    {sum_rows_to_shorts,
     sum_moments_to_shorts,
     {load_short_tile<1>, load_short_tile<2>, load_short_tile<3>, load_short_tile<4>},
     {sum_byte_pixels<1, false>, sum_byte_pixels<2, false>, sum_byte_pixels<3, false>, sum_byte_pixels<4, false>}},
#else
    {},
#endif
};

}  // namespace
}  // namespace cupool
