// The Python extension: reads geometries and tables, and wraps each step as a function. _extension.pyi has its types.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstring>
#include <new>

#include "images.h"
#include "indexed.h"
#include "threads.h"

namespace cupool {
namespace {

// Thrown where a Python exception is set.
struct PythonError {};

void check(bool succeeded) {
  if (!succeeded) throw PythonError();
}

void require(bool condition, const char* message) {
  if (!condition) PyErr_SetString(PyExc_ValueError, message);
  check(condition);
}

template <class Body>
PyObject* guarded(const Body& body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

Reference own(PyObject* object) {
  check(object != nullptr);
  return Reference(object);
}

// A contiguous array of 8-byte numbers.
template <class Number>
class Numbers {
 public:
  explicit Numbers(PyObject* array) { check(PyObject_GetBuffer(array, &view_, PyBUF_C_CONTIGUOUS) == 0); }
  Numbers(const Numbers&) = delete;
  ~Numbers() { PyBuffer_Release(&view_); }

  const Number* data() const { return static_cast<const Number*>(view_.buf); }
  Index count() const { return view_.len / sizeof(Number); }

 private:
  Py_buffer view_;
};

// The instruction sets that this processor and its system can run, the widest last.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable = {&kPortableKernels};
#if defined(__x86_64__)
  // Every processor with these two has F16C, which not every compiler can ask for.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return usable;
  usable.push_back(&kAvx2Kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    usable.push_back(&kAvx512Kernels);
  }
#endif
  return usable;
}

const Kernels& kernels_named(const char* name) {
  static const std::vector<const Kernels*> usable = usable_kernels();
  const auto found =
      std::find_if(usable.begin(), usable.end(), [&](auto* set) { return !std::strcmp(set->name, name); });
  require(found != usable.end(), "this processor has no such instruction set");
  return **found;
}

// kTypeCount for a type that can only be gathered.
Type type_named(const char* name) {
  static const char* const kNames[kTypeCount] = {"float16", "bfloat16", "float32", "float64",
                                                 "uint8",   "uint16",   "int16"};
  int type = 0;
  while (type < kTypeCount && std::strcmp(name, kNames[type]) != 0) type++;
  return Type(type);
}

Axis read_axis(PyObject* tuple, const Geometry& geometry) {
  Axis axis;
  check(PyArg_Parse(tuple, "(nnnn)", &axis.source_size, &axis.target_size, &axis.source_stride, &axis.target_stride));
  require(axis.source_size > 0 && axis.target_size > 0, "an axis is empty");
  axis.source_stride *= axis.source_size > 1 ? geometry.source_bytes : 0;
  axis.target_stride *= axis.target_size > 1 ? geometry.target_bytes : 0;
  return axis;
}

// From (geometry, bytes of a source element, bytes of a target element).
Geometry read_geometry(PyObject* sized) {
  Geometry geometry;
  PyObject *batch, *rows, *columns, *channels;
  const char *source_type, *target_type;
  check(PyArg_Parse(sized, "((O!OOOss)nn)", &PyTuple_Type, &batch, &rows, &columns, &channels, &source_type,
                    &target_type, &geometry.source_bytes, &geometry.target_bytes));
  geometry.source_type = type_named(source_type);
  geometry.target_type = type_named(target_type);
  for (Index i = 0; i < PyTuple_GET_SIZE(batch); i++) {
    geometry.batch.push_back(read_axis(PyTuple_GET_ITEM(batch, i), geometry));
  }
  geometry.rows = read_axis(rows, geometry);
  geometry.columns = read_axis(columns, geometry);
  geometry.channels = read_axis(channels, geometry);
  return geometry;
}

Geometry read_summed_geometry(PyObject* sized) {
  Geometry geometry = read_geometry(sized);
  const Type source = geometry.source_type, target = geometry.target_type;
  require(source != kTypeCount && target != kTypeCount && work_type(source) == work_type(target) &&
              (source == target || source == kFloat32 || target == kFloat32),
          "no kernel sums between these types");
  return geometry;
}

// Holds the arrays of (first, count, offset, weights, step), and checks that no tap leaves them or the axis.
class HeldTaps {
 public:
  HeldTaps(PyObject* tuple, const Axis& axis)
      : first_(item(tuple, 0)), count_(item(tuple, 1)), offset_(item(tuple, 2)), weights_(item(tuple, 3)) {
    taps = {axis.source_size, axis.target_size, first_.data(),    count_.data(),
            offset_.data(),   weights_.data(),  weights_.count(), PyObject_IsTrue(item(tuple, 4)) == 1};
    require(first_.count() == taps.out_size && count_.count() == taps.out_size && offset_.count() == taps.out_size &&
                taps.in_size <= INT32_MAX && taps.out_size <= INT32_MAX,
            "a table does not fit its axis");
    for (Index i = 0; i < taps.out_size; i++) {
      const int64_t first = taps.first[i], count = taps.count[i], offset = taps.offset[i];
      require(count == 0 || (count > 0 && first >= 0 && count <= taps.in_size - first && offset >= 0 &&
                             (count - 1) * taps.step < taps.weight_count - offset),
              "a run leaves its axis or its weights");
    }
  }

  Taps taps;

 private:
  static PyObject* item(PyObject* tuple, Index index) {
    PyObject* found = PyTuple_GetItem(tuple, index);
    check(found != nullptr);
    return found;
  }

  Numbers<int64_t> first_, count_, offset_;
  Numbers<double> weights_;
};

void check_indices(const Numbers<int64_t>& indices, const Axis& axis) {
  const auto is_inside = [&](int64_t index) { return index >= 0 && index < axis.source_size && index <= INT32_MAX; };
  require(
      indices.count() == axis.target_size && std::all_of(indices.data(), indices.data() + indices.count(), is_inside),
      "indices do not fit their axis");
}

Stored stored_named(const char* name) {
  static const char* const kNames[kStoredCount] = {"float16", "bfloat16", "float32", "uint8", "int8",   "uint16",
                                                   "int16",   "float64",  "uint32",  "int32", "uint64", "int64"};
  const auto found =
      std::find_if(kNames, kNames + kStoredCount, [&](auto* known) { return !std::strcmp(known, name); });
  require(found != kNames + kStoredCount, "no kernel has this type");
  return Stored(found - kNames);
}

TripleAxis read_triple_axis(PyObject* tuple, Index source_bytes, Index target_bytes, Index third_bytes) {
  TripleAxis axis;
  check(PyArg_Parse(tuple, "(nnnnn)", &axis.source_size, &axis.target_size, &axis.source_stride, &axis.target_stride,
                    &axis.third_stride));
  require(axis.source_size > 0 && axis.target_size > 0, "an axis is empty");
  axis.source_stride *= axis.source_size > 1 ? source_bytes : 0;
  axis.target_stride *= axis.target_size > 1 ? target_bytes : 0;
  axis.third_stride *= std::max(axis.source_size, axis.target_size) > 1 ? third_bytes : 0;
  return axis;
}

std::vector<TripleAxis> read_triple_axes(PyObject* tuple, Index source_bytes, Index target_bytes, Index third_bytes) {
  std::vector<TripleAxis> axes;
  for (Index i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
    axes.push_back(read_triple_axis(PyTuple_GET_ITEM(tuple, i), source_bytes, target_bytes, third_bytes));
  }
  return axes;
}

IndexedGeometry read_indexed_geometry(PyObject* tuple) {
  PyObject *batch, *spatial, *channels;
  const char *type_name, *index_name;
  check(PyArg_Parse(tuple, "(O!O!Osz)", &PyTuple_Type, &batch, &PyTuple_Type, &spatial, &channels, &type_name,
                    &index_name));
  require(PyTuple_GET_SIZE(spatial) > 0, "there is no spatial axis");
  const Stored type = stored_named(type_name);
  const Index bytes = stored_bytes(type), index_bytes = index_name ? stored_bytes(stored_named(index_name)) : 0;
  return {read_triple_axes(batch, bytes, bytes, index_bytes),
          read_triple_axes(spatial, bytes, bytes, index_bytes),
          read_triple_axis(channels, bytes, bytes, index_bytes),
          type,
          bytes,
          index_bytes,
          index_name && stored_named(index_name) == Stored::kInt64};
}

// From (first, count, dilation). Checks that no tap leaves the axis.
Windows read_windows(PyObject* tuple, Index in_size, Index out_size) {
  PyObject *first_array, *count_array;
  Windows table = {{}, 1, 1};
  check(PyArg_Parse(tuple, "(OOn)", &first_array, &count_array, &table.dilation));
  const Numbers<int64_t> firsts(first_array), counts(count_array);
  require(firsts.count() == out_size && counts.count() == out_size && table.dilation > 0,
          "a table does not fit its axis");
  table.list.resize(out_size);
  for (Index i = 0; i < out_size; i++) {
    const Index first = firsts.data()[i], count = counts.data()[i];
    Index reach;
    require(count == 0 || (count > 0 && first >= 0 && !__builtin_mul_overflow(count - 1, table.dilation, &reach) &&
                           reach < in_size - first),
            "a window leaves its axis");
    table.list[i] = {count ? first : 0, count};
    table.radix = std::max(table.radix, count);
  }
  if (table.radix == 1) table.dilation = 1;
  return table;
}

Step* step_in(PyObject* capsule) { return static_cast<Step*>(PyCapsule_GetPointer(capsule, nullptr)); }

// While the interpreter exits, taking the GIL back ends a daemon thread by unwinding its stack. So nothing from here
// up to Python may have a destructor or be noexcept.
PyObject* run_without_gil(const Step& step, const Py_buffer& source, const Py_buffer& target, const Py_buffer& third,
                          const Py_buffer& scratch) {
  if (scratch.len < step.scratch_size()) return PyErr_Format(PyExc_ValueError, "the scratch is too small");
  bool is_out_of_memory = false;
  PyThreadState* state = PyEval_SaveThread();
  try {
    if (step.third() == Step::Third::kNone) {
      step.run(static_cast<char*>(source.buf), static_cast<char*>(target.buf), static_cast<char*>(scratch.buf));
    } else {
      step.run_with_third(static_cast<char*>(source.buf), static_cast<char*>(target.buf),
                          static_cast<char*>(third.buf));
    }
  } catch (const std::bad_alloc&) {
    is_out_of_memory = true;
  }
  PyEval_RestoreThread(state);
  return is_out_of_memory ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

// The start of DLPack's DLManagedTensor.
struct ExportedTensor {
  char* data;
  int32_t device_type, device_id, rank, element_type;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

// From an array, or from a DLPack capsule, which spares a small call on tensors the making of arrays.
bool get_memory(PyObject* object, Py_buffer& view, int flags) {
  if (!PyCapsule_CheckExact(object)) return PyObject_GetBuffer(object, &view, flags) == 0;
  const auto* tensor = static_cast<const ExportedTensor*>(PyCapsule_GetPointer(object, "dltensor"));
  if (tensor) view.buf = tensor->data + tensor->byte_offset;
  return tensor != nullptr;
}

PyObject* run(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  const Step& step = *step_in(capsule);
  const bool has_third = step.third() != Step::Third::kNone;
  if (count != 3 + has_third) return PyErr_Format(PyExc_TypeError, "run takes %d arrays and scratch", 2 + has_third);
  const int third_flags = PyBUF_STRIDES | (step.third() == Step::Third::kWritten ? PyBUF_WRITABLE : 0);
  // Never asks for the format, which a bfloat16 array does not have.
  Py_buffer source = {}, target = {}, third = {}, scratch = {};
  const bool has_all =
      get_memory(arguments[0], source, PyBUF_STRIDES) &&
      get_memory(arguments[1], target, PyBUF_STRIDES | PyBUF_WRITABLE) &&
      (!has_third || get_memory(arguments[2], third, third_flags)) &&
      (arguments[count - 1] == Py_None || PyObject_GetBuffer(arguments[count - 1], &scratch, PyBUF_WRITABLE) == 0);
  PyObject* result = has_all ? run_without_gil(step, source, target, third, scratch) : nullptr;
  for (Py_buffer* view : {&source, &target, &third, &scratch}) PyBuffer_Release(view);
  return result;
}

PyMethodDef run_definition = {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)), METH_FASTCALL,
                              nullptr};

PyObject* wrap(std::unique_ptr<Step> prepared) {
  // The step's object and its function's, which the plan cache should count even where there is no table.
  constexpr Index kOverhead = 1024;
  const Reference capsule = own(PyCapsule_New(prepared.get(), nullptr, [](PyObject* self) { delete step_in(self); }));
  const Step* step = prepared.release();
  const Reference function = own(PyCFunction_New(&run_definition, capsule.get()));
  return Py_BuildValue("Onns", function.get(), step->table_size() + kOverhead, step->scratch_size(), step->method());
}

PyObject* apply_tables(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *sized, *row_arrays, *column_arrays;
    check(PyArg_ParseTuple(arguments, "sOOO", &instruction_set, &sized, &row_arrays, &column_arrays));
    const Geometry geometry = read_summed_geometry(sized);
    const HeldTaps rows(row_arrays, geometry.rows), columns(column_arrays, geometry.columns);
    return wrap(prepare_apply_tables(kernels_named(instruction_set), geometry, rows.taps, columns.taps));
  });
}

PyObject* gather(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *sized, *row_array, *column_array;
    check(PyArg_ParseTuple(arguments, "sOOO", &instruction_set, &sized, &row_array, &column_array));
    const Geometry geometry = read_geometry(sized);
    const Numbers<int64_t> rows(row_array), columns(column_array);
    check_indices(rows, geometry.rows);
    check_indices(columns, geometry.columns);
    return wrap(prepare_gather(kernels_named(instruction_set), geometry, rows.data(), columns.data()));
  });
}

template <auto prepare>
PyObject* with_scale(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject* sized;
    double scale;
    check(PyArg_ParseTuple(arguments, "sOd", &instruction_set, &sized, &scale));
    return wrap(prepare(kernels_named(instruction_set), read_summed_geometry(sized), scale));
  });
}

enum class Needs { kWindows, kIndices, kBoth };

// Positions always need windows.
template <auto prepare, bool kIsSourcePooled, Needs kNeeds>
PyObject* with_indices(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *described, *arrays;
    check(PyArg_ParseTuple(arguments, "sOO!", &instruction_set, &described, &PyTuple_Type, &arrays));
    const IndexedGeometry geometry = read_indexed_geometry(described);
    const Index count = kNeeds == Needs::kIndices && geometry.is_flat ? 0 : geometry.spatial.size();
    require(PyTuple_GET_SIZE(arrays) >= count && (kNeeds == Needs::kWindows || geometry.index_bytes),
            "windows or indices are missing");
    std::vector<Windows> tables;
    for (Index i = 0; i < count; i++) {
      const Index source_size = geometry.spatial[i].source_size, target_size = geometry.spatial[i].target_size;
      tables.push_back(read_windows(PyTuple_GET_ITEM(arrays, i), kIsSourcePooled ? target_size : source_size,
                                    kIsSourcePooled ? source_size : target_size));
    }
    return wrap(prepare(*kernels_named(instruction_set).indexed, geometry, std::move(tables)));
  });
}

PyObject* map_elements(PyObject*, PyObject* arguments) {
  return guarded([&] {
    static const char* const kFunctions[] = {"power", "power_or_zero", "abs", "sign"};
    const char *instruction_set, *source_name, *target_name, *factor_name, *function;
    PyObject* axes;
    Mapping mapping;
    check(PyArg_ParseTuple(arguments, "s(O!sszsdd)", &instruction_set, &PyTuple_Type, &axes, &source_name, &target_name,
                           &factor_name, &function, &mapping.exponent, &mapping.scale));
    const auto found =
        std::find_if(kFunctions, std::end(kFunctions), [&](auto* name) { return !std::strcmp(name, function); });
    require(found != std::end(kFunctions), "no kernel has this function");
    mapping.function = Function(found - kFunctions);
    const Stored source = stored_named(source_name), target = stored_named(target_name),
                 factor = factor_name ? stored_named(factor_name) : source;
    require(compared_type(source) == compared_type(target) && compared_type(source) == compared_type(factor),
            "no kernel maps between these types");
    const Elementwise elementwise = {
        read_triple_axes(axes, stored_bytes(source), stored_bytes(target), stored_bytes(factor)),
        source,
        target,
        factor,
        factor_name != nullptr,
        mapping};
    return wrap(prepare_map_elements(*kernels_named(instruction_set).indexed, elementwise));
  });
}

// Runs at once, since such tables seldom serve twice. No destructor here needs the GIL.
PyObject* run_images(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char *instruction_set, *type;
    PyObject *description, *sources, *target;
    check(
        PyArg_ParseTuple(arguments, "sOO!Os", &instruction_set, &description, &PyTuple_Type, &sources, &target, &type));
    const Kernels& kernels = kernels_named(instruction_set);
    ImageBatch batch;
    batch.target_type = type_named(type);
    require(batch.target_type <= kFloat32 || batch.target_type == kUint8, "no kernel makes images of this type");
    check(read_image_batch(description, sources, target, batch));
    bool is_out_of_memory = false;
    PyThreadState* state = PyEval_SaveThread();
    try {
      resample_images(kernels, batch);
    } catch (const std::bad_alloc&) {
      is_out_of_memory = true;
    }
    PyEval_RestoreThread(state);
    return is_out_of_memory ? PyErr_NoMemory() : Py_NewRef(Py_None);
  });
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  return guarded([] {
    Reference names = own(PyList_New(0));
    for (const Kernels* kernels : usable_kernels()) {
      check(PyList_Append(names.get(), own(PyUnicode_FromString(kernels->name)).get()) == 0);
    }
    return names.release();
  });
}

PyObject* set_num_threads(PyObject*, PyObject* arguments) {
  int count, limits_borrowing;
  if (!PyArg_ParseTuple(arguments, "ip", &count, &limits_borrowing)) return nullptr;
  set_thread_count(count, limits_borrowing);
  Py_RETURN_NONE;
}

PyObject* borrow(PyObject*, PyObject* argument) {
  const long count = PyLong_AsLong(argument);
  if (count == -1 && PyErr_Occurred()) return nullptr;
  borrow_threads(int(count));
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {
    {"apply_tables", apply_tables, METH_VARARGS, nullptr},
    {"gather", gather, METH_VARARGS, nullptr},
    {"reduce", with_scale<prepare_reduce>, METH_VARARGS, nullptr},
    {"broadcast", with_scale<prepare_broadcast>, METH_VARARGS, nullptr},
    {"window_max", with_indices<prepare_window_max, false, Needs::kWindows>, METH_VARARGS, nullptr},
    {"route_gradient", with_indices<prepare_route_gradient, true, Needs::kBoth>, METH_VARARGS, nullptr},
    {"take", with_indices<prepare_take, false, Needs::kIndices>, METH_VARARGS, nullptr},
    {"put", with_indices<prepare_put, true, Needs::kIndices>, METH_VARARGS, nullptr},
    {"map_elements", map_elements, METH_VARARGS, nullptr},
    {"resample_images", run_images, METH_VARARGS, nullptr},
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {"set_num_threads", set_num_threads, METH_VARARGS, nullptr},
    {"borrow_threads", borrow, METH_O, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_extension", nullptr, 0, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace cupool

PyMODINIT_FUNC PyInit__extension() { return PyModuleDef_Init(&cupool::definition); }
