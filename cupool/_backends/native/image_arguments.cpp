// Reads a batch of images from Python, and checks that no tap leaves its image or its table.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "images.h"

namespace cupool {
namespace {

bool holds(bool condition, const char* message) {
  if (!condition) PyErr_SetString(PyExc_ValueError, message);
  return condition;
}

// No buffer stays acquired, since the caller keeps every array alive until the call returns.
bool read_array(PyObject* object, int flags, Index item_size, ImageArray& array) {
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, flags) != 0) return false;
  const bool fits = view.ndim == 4 && view.itemsize == item_size && view.len > 0;
  array.data = static_cast<char*>(view.buf);
  for (int axis = 0; fits && axis < 4; axis++) {
    array.sizes[axis] = view.shape[axis];
    array.strides[axis] = view.strides[axis];
  }
  PyBuffer_Release(&view);
  return holds(fits, "an image is empty, or has the wrong rank or type");
}

template <class Number>
struct Span {
  const Number* data = nullptr;
  Index size = 0;

  // A converter for PyArg_Parse. None is empty.
  static int read(PyObject* object, void* span) {
    if (object == Py_None) return 1;
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_C_CONTIGUOUS) != 0) return 0;
    *static_cast<Span*>(span) = {static_cast<const Number*>(view.buf), Index(view.len / sizeof(Number))};
    PyBuffer_Release(&view);
    return 1;
  }
};

// A RaggedTaps.
struct Tables {
  Span<int32_t> first, count, weights;
  Span<int64_t> offset, longest;

  bool read(PyObject* tuple, Index stacks, Index outputs) {
    PyObject* slope;
    return PyArg_Parse(tuple, "(O&O&O&O&OO&)", first.read, &first, count.read, &count, offset.read, &offset,
                       longest.read, &longest, &slope, weights.read, &weights) &&
           holds(first.size == stacks * outputs && count.size == first.size && offset.size == stacks &&
                     longest.size == stacks,
                 "the tables do not fit the batch");
  }

  bool choose(Index stack, Index inputs, Index outputs, ImageTable& table) const {
    const int64_t start = offset.data[stack], taps = longest.data[stack];
    if (!holds(start >= 0 && taps > 0 && taps <= (weights.size - start) / outputs, "a table leaves its weights")) {
      return false;
    }
    table = {first.data + stack * outputs, count.data + stack * outputs, weights.data + start, outputs, taps};
    bool is_sound = table.first[0] >= 0 && table.stop(outputs - 1) <= inputs;
    for (Index i = 0; i < outputs; i++) is_sound &= (table.count[i] >= 0) & (table.count[i] <= taps);
    for (Index i = 1; i < outputs; i++) {
      is_sound &= (table.first[i] >= table.first[i - 1]) & (table.stop(i) >= table.stop(i - 1));
    }
    return holds(is_sound, "a run leaves its axis, or lies before the one before it");
  }
};

}  // namespace

bool read_image_batch(PyObject* description, PyObject* sources, PyObject* target, ImageBatch& batch) {
  PyObject *stacks, *row_tuple, *column_tuple;
  Span<char> levels;
  Span<float> affine;
  if (!PyArg_Parse(description, "(O!OOO&O&)", &PyTuple_Type, &stacks, &row_tuple, &column_tuple, levels.read, &levels,
                   affine.read, &affine) ||
      !read_array(target, PyBUF_STRIDES | PyBUF_WRITABLE, batch.target_bytes(), batch.target)) {
    return false;
  }
  const auto [images, height, width, channels] = batch.target.sizes;
  const Index count = PyTuple_GET_SIZE(stacks);
  const bool has_store = batch.target_type == kUint8 ? !levels.data && !affine.data
                         : affine.data               ? affine.size == 2 * channels
                                                     : levels.size == 256 * channels * batch.target_bytes();
  Tables rows, columns;
  if (!holds(has_store && channels <= kMostChannels && PyTuple_GET_SIZE(sources) == count, "the batch is unsound") ||
      !rows.read(row_tuple, count, height) || !columns.read(column_tuple, count, width)) {
    return false;
  }
  batch.levels = levels.data;
  batch.affine = affine.data;

  Index done = 0;
  batch.stacks.resize(count);
  for (Index n = 0; n < count; n++) {
    ImageStack& stack = batch.stacks[n];
    Index members;
    int rows_first, has_alpha, is_flipped;
    if (!PyArg_Parse(PyTuple_GET_ITEM(stacks, n), "(nppp)", &members, &rows_first, &has_alpha, &is_flipped) ||
        !read_array(PyTuple_GET_ITEM(sources, n), PyBUF_STRIDES, 1, stack.source) ||
        !holds(stack.source.sizes[0] == members && stack.source.sizes[3] == channels, "a source does not fit") ||
        !rows.choose(n, stack.source.sizes[1], height, stack.rows) ||
        !columns.choose(n, stack.source.sizes[2], width, stack.columns)) {
      return false;
    }
    stack.rows_first = rows_first, stack.has_alpha = has_alpha, stack.is_flipped = is_flipped;
    stack.first_image = done;
    done += members;
  }
  return holds(done == images, "the sources do not fill the target");
}

}  // namespace cupool
