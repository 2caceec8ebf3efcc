// Pillow keeps an image in blocks of rows, and `Image.getim()` gives extensions a capsule of the struct that lists the
// rows. Its Arrow interface would need no knowledge of that struct, but refuses images of more than one block, 16 MiB.
#include "python/pillow_rows.h"

#include <cstring>

namespace cupool {
namespace {

// The first fields of Pillow's `ImagingMemoryInstance`. The mode is a name before Pillow 12, and then a number.
template <class Mode>
struct PillowImage {
  Mode mode;
  int type, depth, bands, width, height;
  void* palette;
  char **narrow_rows, **wide_rows, **rows;
  void *block, *blocks;
  int pixel_bytes, row_bytes;
};

// Null unless every field that can be checked is as expected, so a Pillow with another struct is never followed.
template <class Mode>
char** checked_rows(const void* fields, Index width, Index height, Index pixel_bytes) {
  PillowImage<Mode> image;
  std::memcpy(&image, fields, sizeof image);
  const bool fits = width > 0 && height > 0 && image.width == width && image.height == height &&
                    image.pixel_bytes == pixel_bytes && image.row_bytes == width * pixel_bytes &&
                    image.rows == (pixel_bytes == 4 ? image.wide_rows : image.narrow_rows);
  return fits ? image.rows : nullptr;
}

}  // namespace

char** pillow_rows(PyObject* capsule, Index width, Index height, Index pixel_bytes) {
  for (const char* name : {"Pillow Imaging", "PIL Imaging"}) {
    if (!PyCapsule_IsValid(capsule, name)) continue;
    const void* fields = PyCapsule_GetPointer(capsule, name);
    char** rows = checked_rows<int>(fields, width, height, pixel_bytes);
    return rows ? rows : checked_rows<char[7]>(fields, width, height, pixel_bytes);
  }
  return nullptr;
}

PyObject* find_pillow_rows(PyObject*, PyObject* arguments) {
  PyObject* capsule;
  Index width, height, pixel_bytes;
  if (!PyArg_ParseTuple(arguments, "Onnn", &capsule, &width, &height, &pixel_bytes)) return nullptr;
  char** rows = pillow_rows(capsule, width, height, pixel_bytes);
  if (!rows) Py_RETURN_NONE;
  const Index stride = row_stride(rows, height);
  for (Index row = 2; row < height; row++) {
    if (row_stride(rows + row - 1, 2) != stride) return Py_BuildValue("Nn", PyLong_FromVoidPtr(rows), kRowsByAddress);
  }
  return Py_BuildValue("Nn", PyLong_FromVoidPtr(rows[0]), stride);
}

}  // namespace cupool
