// Reads a batch of images from Python, and checks that no tap leaves its image or its table.
#include "python/arguments.h"

#include <cstring>

namespace cupool {
namespace {

// No buffer stays acquired, since the caller keeps every array alive until the call returns.
char* address_of(PyObject* memory, int flags) {
  if (PyLong_Check(memory)) {
    void* address = PyLong_AsVoidPtr(memory);
    check(!PyErr_Occurred());
    return static_cast<char*>(address);
  }
  Py_buffer view;
  check(PyObject_GetBuffer(memory, &view, flags) == 0);
  char* address = static_cast<char*>(view.buf);
  PyBuffer_Release(&view);
  return address;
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

Reference item(PyObject* sequence, Index number) { return own(PySequence_GetItem(sequence, number)); }

// One table of a RaggedTaps.
ImageTable read_table(const Reference& place, Span<int32_t> words, Index weight_words, Index inputs) {
  Index start, outputs, longest;
  double slope;
  check(PyArg_Parse(place.get(), "(nnnd)", &start, &outputs, &longest, &slope));
  require(start >= 0 && outputs > 0 && longest > 0 && longest <= ((words.size - start) / outputs - 2) / weight_words,
          "a table leaves its array");
  const int32_t* first = words.data + start;
  const ImageTable table = {first, first + outputs, first + 2 * outputs, outputs, longest};
  bool is_sound = first[0] >= 0 && stop_of(table, outputs - 1) <= inputs;
  for (Index i = 0; i < outputs; i++) is_sound &= (table.count[i] >= 0) & (table.count[i] <= longest);
  for (Index i = 1; i < outputs; i++) {
    is_sound &= (first[i] >= first[i - 1]) & (stop_of(table, i) >= stop_of(table, i - 1));
  }
  require(is_sound, "a run leaves its axis, or lies before the one before it");
  return table;
}

}  // namespace

ImageBatch read_image_batch(PyObject* description, PyObject* sources, PyObject* target) {
  ImageBatch batch;
  PyObject *stacks, *tables, *patches;
  const char *weight_type, *target_type;
  double gain;
  int has_one_source;
  Span<int32_t> words;
  Span<char> levels, fill;
  Span<float> affine;
  auto& [images, height, width, channels] = batch.target.sizes;
  Index* strides = batch.target.strides;
  check(PyArg_Parse(description, "(O(O&Osd)(nnnn)(nnnn)psO&O&O&O)", &stacks, words.read, &words, &tables, &weight_type,
                    &gain, &images, &height, &width, &channels, strides, strides + 1, strides + 2, strides + 3,
                    &has_one_source, &target_type, levels.read, &levels, affine.read, &affine, fill.read, &fill,
                    &patches));
  auto& [patch, merge, repeat, repeat_stride] = batch.patches;
  check(patches == Py_None || PyArg_Parse(patches, "(nnnn)", &patch, &merge, &repeat, &repeat_stride));
  batch.target.data = address_of(target, PyBUF_STRIDES | PyBUF_WRITABLE);
  batch.target_type = type_named(target_type);
  batch.target_bytes = stored_bytes(stored_named(target_type));
  const bool is_wide = !std::strcmp(weight_type, "float64");
  batch.pixels = !is_wide ? PixelType::kBytes : batch.target_bytes == 2 ? PixelType::kUint16 : PixelType::kInt32;
  batch.levels = levels.data, batch.fill = fill.data, batch.affine = affine.data;
  const bool has_store =
      is_wide       ? batch.target_bytes == 2 || batch.target_bytes == 4
      : affine.data ? affine.size == 2 * channels && (batch.target_type <= kFloat32 || batch.target_type == kUint8)
      : levels.data ? levels.size == 256 * channels * batch.target_bytes && batch.target_bytes <= 4
                    : batch.target_type == kUint8 && !patch;
  require(has_store && channels <= kMostChannels && (!fill.data || fill.size == channels * batch.target_bytes),
          "no kernel makes such images");

  for (Index& stride : batch.target.strides) stride *= batch.target_bytes;
  if (patch) repeat_stride *= batch.target_bytes;
  const Index count = PySequence_Size(stacks), source_bytes = is_wide ? batch.target_bytes : 1;
  Index done = 0;
  for (Index n = 0; n < count; n++) {
    ImageArray source;
    Index offset, top, left, *sizes = source.sizes;
    int vertical_first, has_alpha, is_flipped;
    strides = source.strides;
    check(PyArg_Parse(item(stacks, n).get(), "((nnnn)(nnnn)nppp(nn))", sizes, sizes + 1, sizes + 2, sizes + 3, strides,
                      strides + 1, strides + 2, strides + 3, &offset, &vertical_first, &has_alpha, &is_flipped, &top,
                      &left));
    source.data = address_of(has_one_source ? sources : item(sources, n).get(), PyBUF_STRIDES) + offset;
    if (strides[1] == kRowsByAddress) {
      source.rows = reinterpret_cast<char* const*>(source.data);
      strides[1] = sizes[2] * strides[2];
    }
    for (Index& stride : source.strides) stride *= source_bytes;
    const ImageTable rows = read_table(item(tables, 2 * n), words, 1 + is_wide, sizes[1]);
    const ImageTable columns = read_table(item(tables, 2 * n + 1), words, 1 + is_wide, sizes[2]);
    const bool fits = patch ? merge > 0 && rows.outputs % (patch * merge) == 0 && columns.outputs % (patch * merge) == 0
                            : top >= 0 && left >= 0 && (top + rows.outputs <= height || top == height) &&
                                  left + columns.outputs <= width;
    require(fits && sizes[3] >= 1 && sizes[3] <= kMostChannels, "a stack does not fit the target");
    batch.stacks.push_back(
        {source, rows, columns, bool(vertical_first), bool(has_alpha), bool(is_flipped), top, left, done});
    done += patch ? rows.outputs / patch * (columns.outputs / patch) : sizes[0];
  }
  require(done == images, "the sources do not fill the target");
  return batch;
}

}  // namespace cupool
