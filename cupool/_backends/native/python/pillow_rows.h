// The memory of a PIL image.
#pragma once

#include "python/python_objects.h"

#include "ragged/images.h"

namespace cupool {

// The addresses of the rows of the image in the capsule, or null unless it is known to have these sizes.
char** pillow_rows(PyObject* capsule, Index width, Index height, Index pixel_bytes);

// That between the first two rows. A mapped buffer may be upside down.
inline Index row_stride(char* const* rows, Index height) {
  return height > 1 ? Index(uintptr_t(rows[1]) - uintptr_t(rows[0])) : 0;
}

// A function of the extension.
PyObject* find_pillow_rows(PyObject* module, PyObject* arguments);

}  // namespace cupool
