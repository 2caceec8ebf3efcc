// filter_tables.h as functions of the extension. Each gives a tuple with the bytes of the table's arrays, or None.
#pragma once

#include "python/python_objects.h"

namespace cupool {

PyObject* build_filtered_taps(PyObject* module, PyObject* arguments);
PyObject* weigh_distances(PyObject* module, PyObject* arguments);
PyObject* build_ragged_taps(PyObject* module, PyObject* arguments);

}  // namespace cupool
