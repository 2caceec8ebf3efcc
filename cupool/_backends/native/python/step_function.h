// A step as a function that Python calls on arrays.
#pragma once

#include "python/python_objects.h"
#include "runtime/step.h"

namespace cupool {

// (function, bytes of tables, bytes of scratch, name of the method). The function owns the step.
PyObject* wrap(std::unique_ptr<Step> step);

}  // namespace cupool
