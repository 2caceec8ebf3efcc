// Pillow keeps an image in blocks of rows, and `Image.getim()` gives extensions a capsule of the struct that lists the
// rows. Its Arrow interface would need no knowledge of that struct, but refuses images of more than one block, 16 MiB.
#include "python/pillow_blocks.h"

#include <cstring>

namespace cupool {
namespace {

// The most to which Pillow pads a row.
constexpr Index kLargestAlignment = 128;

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

PyObject* find_pillow_blocks(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject* capsule;
    Index width, height, pixel_bytes;
    check(PyArg_ParseTuple(arguments, "Onnn", &capsule, &width, &height, &pixel_bytes));
    char** rows = nullptr;
    for (const char* name : {"Pillow Imaging", "PIL Imaging"}) {
      if (!PyCapsule_IsValid(capsule, name)) continue;
      const void* fields = PyCapsule_GetPointer(capsule, name);
      rows = checked_rows<int>(fields, width, height, pixel_bytes);
      if (!rows) rows = checked_rows<char[7]>(fields, width, height, pixel_bytes);
    }
    const auto gap_after = [&](Index row) { return Index(uintptr_t(rows[row + 1]) - uintptr_t(rows[row])); };
    const Index row_bytes = width * pixel_bytes, stride = rows && height > 1 ? gap_after(0) : row_bytes;
    // A mapped buffer may be upside down or unaligned, and a block may have only one row.
    if (!rows || stride < row_bytes || stride > row_bytes + kLargestAlignment || stride % pixel_bytes ||
        uintptr_t(rows[0]) % pixel_bytes)
      return Py_NewRef(Py_None);

    const Reference starts = own(PyList_New(0)), addresses = own(PyList_New(0));
    for (Index row = 0; row < height; row++) {
      if (row > 0 && gap_after(row - 1) == stride) continue;
      check(PyList_Append(starts.get(), own(PyLong_FromSsize_t(row)).get()) == 0);
      check(PyList_Append(addresses.get(), own(PyLong_FromVoidPtr(rows[row])).get()) == 0);
    }
    return Py_BuildValue("(nO)O", stride, starts.get(), addresses.get());
  });
}

}  // namespace cupool
