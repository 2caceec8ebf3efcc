// Python takes longer to check a call's arguments than Pillow takes over a small image, so plain ones are read here.
// _ops/pillow.py makes any others plain or refuses them. It and _tables/pillow.py state the rules that this repeats.
#include "python/picture_arguments.h"

#include <cmath>
#include <string_view>

#include "python/pillow_rows.h"

namespace cupool {
namespace {

constexpr Index kMostPixels = Index(1) << 37;  // ELEMENT_LIMIT in _base/limits.py, for four channels
// A tile holds the taps of a whole output. Longer runs are left to a plan, which weighs them a piece at a time.
constexpr double kLongestPictureRun = 1 << 17;
// By Pillow's numbers.
constexpr const char* kFilterNames[] = {"NEAREST", "LANCZOS", "BILINEAR", "BICUBIC",
                                        "BOX",     "HAMMING", "MKS2013",  "MKS2021"};
constexpr Index kNearest = 0, kBicubic = 3, kFirstOfPillow13 = 6;

struct Mode {
  std::string_view name;
  PixelType type;
  Index channels, bytes;  // in Pillow's memory, where any pixel of several channels has four
};

const Mode* mode_named(std::string_view name) {
  using P = PixelType;
  static constexpr Mode kModes[] = {{"RGB", P::kBytes, 4, 1},    {"L", P::kBytes, 1, 1},
                                    {"RGBA", P::kBytes, 4, 1},   {"P", P::kBytes, 1, 1},
                                    {"1", P::kBytes, 1, 1},      {"F", P::kFloat, 1, 4},
                                    {"I", P::kInt32, 1, 4},      {"LA", P::kBytes, 4, 1},
                                    {"La", P::kBytes, 4, 1},     {"PA", P::kBytes, 4, 1},
                                    {"YCbCr", P::kBytes, 4, 1},  {"HSV", P::kBytes, 4, 1},
                                    {"LAB", P::kBytes, 4, 1},    {"RGBa", P::kBytes, 4, 1},
                                    {"RGBX", P::kBytes, 4, 1},   {"CMYK", P::kBytes, 4, 1},
                                    {"I;16", P::kUint16, 1, 2},  {"I;16L", P::kUint16, 1, 2},
                                    {"I;16N", P::kUint16, 1, 2}, {"I;16B", P::kSwappedUint16, 1, 2}};
  const auto found = std::find_if(kModes, std::end(kModes), [&](const Mode& mode) { return mode.name == name; });
  return found == std::end(kModes) ? nullptr : found;
}

std::string_view text(PyObject* object) {
  return PyUnicode_Check(object) && PyUnicode_IS_ASCII(object)
             ? std::string_view(static_cast<const char*>(PyUnicode_DATA(object)), PyUnicode_GET_LENGTH(object))
             : "";
}

// Or -1, unless it is an int from 0 to below 2**31.
Index natural(PyObject* object) {
  int overflow;
  const long value = PyLong_Check(object) && !PyBool_Check(object) ? PyLong_AsLongAndOverflow(object, &overflow) : -1;
  return value >= 0 && value <= INT32_MAX ? value : -1;
}

// Of a tuple or a list of so many, or null.
PyObject** entries(PyObject* object, Index count) {
  const bool is_plain = PyTuple_Check(object) || PyList_Check(object);
  return is_plain && PySequence_Fast_GET_SIZE(object) == count ? PySequence_Fast_ITEMS(object) : nullptr;
}

Reference attribute(PyObject* object, PyObject* name) { return own(PyObject_GetAttr(object, name)); }

// One axis of the call.
struct Side {
  Index size, new_size;
  double start, stop;  // the box's edges

  // Pillow rounds the edges and their distance to float32.
  float length() const { return float(stop) - float(start); }
  bool is_valid() const {
    return size > 0 && new_size > 0 && 0 <= start && start <= stop && stop <= 0x1p32 && float(stop) <= float(size);
  }
  bool is_unchanged() const { return size == new_size && start == 0 && stop == size; }
  bool is_cropped() const { return float(start) == std::floor(float(start)) && double(length()) == new_size; }
  double run(double support) const { return std::min<double>(2 * support * length() / new_size, size); }
  Stretch stretch(bool is_crop) const {
    const bool is_copy = is_crop || (float(start) == 0 && size == new_size && double(length()) == size);
    return {0, size, new_size, 0, new_size, float(start), double(length()) / new_size, is_copy};
  }
};

ImageArray array_of(PyObject* core, const Mode& mode, Index width, Index height) {
  static PyObject* const kPointer = PyUnicode_InternFromString("ptr");
  const Index bytes = mode.channels * mode.bytes;
  char** rows = pillow_rows(attribute(core, kPointer).get(), width, height, bytes);
  const Index stride = rows ? row_stride(rows, height) : 0;
  // A mapped buffer need not be aligned.
  if (rows && (uintptr_t(rows[0]) | stride) % mode.bytes) rows = nullptr;
  return {nullptr, {1, height, width, mode.channels}, {0, stride, bytes, mode.bytes}, rows};
}

// A crop from outside the image is all zeros and, unlike a new core, has the image's palette.
Reference blank_with_palette(PyObject* core, Index width, Index height) {
  static PyObject* const kCrop = PyUnicode_InternFromString("crop");
  const Reference box = own(Py_BuildValue("nnii", -width, -height, 0, 0));
  return own(PyObject_CallMethodOneArg(core, kCrop, box.get()));
}

}  // namespace

PictureCall read_picture_call(PyObject* const* arguments) {
  static PyObject *const kMode = PyUnicode_InternFromString("mode"), *const kCopy = PyUnicode_InternFromString("copy");
  PyObject *make_core = arguments[0], *core = arguments[1], *mode_name = arguments[2], *box = arguments[6];
  PyObject **old_size = entries(arguments[3], 2), **size = entries(arguments[4], 2), **edges = entries(box, 4);
  const Mode* mode = mode_named(text(mode_name));
  Index resample = arguments[5] == Py_None ? kBicubic : natural(arguments[5]);
  const std::string_view version = text(arguments[7]);
  const Index filters = version == "13"                          ? std::size(kFilterNames)
                        : version == "12.3" || version == "11.3" ? kFirstOfPillow13
                                                                 : 0;
  if (!mode || !old_size || !size || (!edges && box != Py_None) || resample < 0 || resample >= filters) return {};
  const auto side = [&](Index axis) {
    const auto edge = [](PyObject* given) { return PyFloat_Check(given) ? PyFloat_AS_DOUBLE(given) : natural(given); };
    const Index length = natural(old_size[axis]);
    return Side{length, natural(size[axis]), edges ? edge(edges[axis]) : 0, edges ? edge(edges[axis + 2]) : length};
  };
  const Side across = side(0), down = side(1);
  if (!across.is_valid() || !down.is_valid() || across.new_size * down.new_size >= kMostPixels) return {};
  if (text(attribute(core, kMode).get()) != mode->name) return {};
  const ImageArray source = array_of(core, *mode, across.size, down.size);
  if (!source.rows) return {};

  // There is nothing to resample, and a clone is the only new image that Pillow does not clear first.
  if (across.is_unchanged() && down.is_unchanged()) return {own(PyObject_CallMethodNoArgs(core, kCopy))};
  if (mode->name == "1" || mode->name == "P") resample = kNearest;
  const bool has_alpha = resample != kNearest && (mode->name == "RGBA" || mode->name == "LA");
  const double support = filter_named(kFilterNames[resample])->support;
  if (std::max(across.run(support), down.run(support)) > kLongestPictureRun) return {};
  const bool is_crop = across.is_cropped() && down.is_cropped();
  if (is_crop && !has_alpha) resample = kNearest;

  PyObject* const blank[] = {mode_name, arguments[4]};
  Reference result = mode->name[0] == 'P' ? blank_with_palette(core, across.new_size, down.new_size)
                                          : own(PyObject_Vectorcall(make_core, blank, std::size(blank), nullptr));
  const ImageArray target = array_of(result.get(), *mode, across.new_size, down.new_size);
  if (!target.rows) return {};
  const bool vertical_first = version == "13"
                                  ? down.size - down.new_size > std::max<Index>(2 * (across.size - across.new_size), 0)
                                  : version == "12.3" && down.size > std::max(100 * across.size, down.new_size);
  return {std::move(result), PictureResize{source, target, mode->type, filter_named(kFilterNames[resample]),
                                           down.stretch(is_crop), across.stretch(is_crop), vertical_first, has_alpha}};
}

}  // namespace cupool
