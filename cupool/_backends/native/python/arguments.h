// Reads geometries and tables from Python, and checks that no tap leaves its array. A failure throws PythonError.
#pragma once

#include "python/python_objects.h"

#include "ragged/images.h"
#include "runtime/indexed.h"

namespace cupool {

// kTypeCount for a type that can only be gathered.
Type type_named(const char* name);
Stored stored_named(const char* name);

Axis read_axis(PyObject* tuple, Index source_bytes, Index target_bytes);
// From (geometry, bytes of a source element, bytes of a target element).
Geometry read_geometry(PyObject* sized);
// The same, of types that a kernel sums between.
Geometry read_summed_geometry(PyObject* sized);
std::vector<AuxAxis> read_aux_axes(PyObject* tuple, Index source_bytes, Index target_bytes, Index aux_bytes);
// From (source type, target type, aux type or None, function, the bytes of the constant, whether ties round away).
Converting read_converting(PyObject* tuple);
IndexedGeometry read_indexed_geometry(PyObject* tuple);

// Holds the arrays of (first, count, offset, weights, step).
class HeldTaps {
 public:
  HeldTaps(PyObject* tuple, const Axis& axis);

  Taps taps;

 private:
  Numbers<int64_t> first_, count_, offset_;
  Numbers<double> weights_;
};

void check_indices(const Numbers<int64_t>& indices, const Axis& axis);
// From (first, count, dilation).
Windows read_windows(PyObject* tuple, Index in_size, Index out_size);

// From an ImageBatch and the memory of a call.
ImageBatch read_image_batch(PyObject* description, PyObject* sources, PyObject* target);

}  // namespace cupool
