// `pil.resize` of a PIL image.
#pragma once

#include "python/python_objects.h"

#include <optional>

#include "ragged/pictures.h"

namespace cupool {

struct PictureCall {
  Reference result;                  // Pillow's core of the new image, or null where the call is left to Python
  std::optional<PictureResize> job;  // what fills it, unless it is a copy
};

// From the arguments of `resize_picture` in _extension.pyi that follow the instruction set.
PictureCall read_picture_call(PyObject* const* arguments);

}  // namespace cupool
