// The memory of a PIL image, as a function of the extension.
#pragma once

#include "python/python_objects.h"

namespace cupool {

PyObject* find_pillow_blocks(PyObject* module, PyObject* arguments);

}  // namespace cupool
