// Reads a batch of images from Python, and checks that no tap leaves its image or its table.
#include "python/arguments.h"

namespace cupool {
namespace {

// No buffer stays acquired, since the caller keeps every array alive until the call returns.
ImageArray read_array(PyObject* object, int flags, Index item_size) {
  Py_buffer view;
  check(PyObject_GetBuffer(object, &view, flags) == 0);
  const bool fits = view.ndim == 4 && view.itemsize == item_size && view.len > 0;
  ImageArray array = {static_cast<char*>(view.buf), {}, {}};
  for (int axis = 0; fits && axis < 4; axis++) {
    array.sizes[axis] = view.shape[axis];
    array.strides[axis] = view.strides[axis];
  }
  PyBuffer_Release(&view);
  require(fits, "an image is empty, or has the wrong rank or type");
  return array;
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
class Tables {
 public:
  Tables(PyObject* tuple, Index stacks, Index outputs) : outputs_(outputs) {
    PyObject* slope;
    check(PyArg_Parse(tuple, "(O&O&O&O&OO&)", first_.read, &first_, count_.read, &count_, offset_.read, &offset_,
                      longest_.read, &longest_, &slope, weights_.read, &weights_));
    require(first_.size == stacks * outputs && count_.size == first_.size && offset_.size == stacks &&
                longest_.size == stacks,
            "the tables do not fit the batch");
  }

  ImageTable of(Index stack, Index inputs) const {
    const int64_t start = offset_.data[stack], taps = longest_.data[stack];
    require(start >= 0 && taps > 0 && taps <= (weights_.size - start) / outputs_, "a table leaves its weights");
    const ImageTable table = {first_.data + stack * outputs_, count_.data + stack * outputs_, weights_.data + start,
                              outputs_, taps};
    bool is_sound = table.first[0] >= 0 && stop_of(table, outputs_ - 1) <= inputs;
    for (Index i = 0; i < outputs_; i++) is_sound &= (table.count[i] >= 0) & (table.count[i] <= taps);
    for (Index i = 1; i < outputs_; i++) {
      is_sound &= (table.first[i] >= table.first[i - 1]) & (stop_of(table, i) >= stop_of(table, i - 1));
    }
    require(is_sound, "a run leaves its axis, or lies before the one before it");
    return table;
  }

 private:
  Index outputs_;
  Span<int32_t> first_, count_, weights_;
  Span<int64_t> offset_, longest_;
};

}  // namespace

void read_image_batch(PyObject* description, PyObject* sources, PyObject* target, ImageBatch& batch) {
  PyObject *stacks, *row_tuple, *column_tuple;
  Span<char> levels;
  Span<float> affine;
  check(PyArg_Parse(description, "(O!OOO&O&)", &PyTuple_Type, &stacks, &row_tuple, &column_tuple, levels.read, &levels,
                    affine.read, &affine));
  batch.target = read_array(target, PyBUF_STRIDES | PyBUF_WRITABLE, batch.target_bytes());
  const auto [images, height, width, channels] = batch.target.sizes;
  const Index count = PyTuple_GET_SIZE(stacks);
  const bool has_store = batch.target_type == kUint8 ? !levels.data && !affine.data
                         : affine.data               ? affine.size == 2 * channels
                                                     : levels.size == 256 * channels * batch.target_bytes();
  require(has_store && channels <= kMostChannels && PyTuple_GET_SIZE(sources) == count, "the batch is unsound");
  const Tables rows(row_tuple, count, height), columns(column_tuple, count, width);
  batch.levels = levels.data;
  batch.affine = affine.data;

  Index done = 0;
  for (Index n = 0; n < count; n++) {
    Index members;
    int vertical_first, has_alpha, is_flipped;
    check(PyArg_Parse(PyTuple_GET_ITEM(stacks, n), "(nppp)", &members, &vertical_first, &has_alpha, &is_flipped));
    const ImageArray source = read_array(PyTuple_GET_ITEM(sources, n), PyBUF_STRIDES, 1);
    require(source.sizes[0] == members && source.sizes[3] == channels, "a source does not fit");
    batch.stacks.push_back({source, rows.of(n, source.sizes[1]), columns.of(n, source.sizes[2]), bool(vertical_first),
                            bool(has_alpha), bool(is_flipped), done});
    done += members;
  }
  require(done == images, "the sources do not fill the target");
}

}  // namespace cupool
