// The extension's functions. _extension.pyi has their types.
#include "python/arguments.h"

#include <cstring>
#include <list>
#include <utility>

#include "coefficients/interior.h"
#include "labels/labels.h"
#include "python/picture_arguments.h"
#include "python/pillow_rows.h"
#include "python/step_function.h"
#include "python/table_functions.h"
#include "resample/masked_sums.h"
#include "runtime/overflow.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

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

PyObject* resample_without_table(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char *instruction_set, *name;
    PyObject *sized, *coefficients;
    Interior interior;
    int rounds_to_float, is_transposed, is_signed = false;
    double tie = 0;
    Index begin, end;
    check(PyArg_ParseTuple(arguments, "sO((ddd)ddpzOn)pnn|pd", &instruction_set, &sized, &interior.start,
                           &interior.step, &interior.unit, &interior.radius, &interior.width, &rounds_to_float, &name,
                           &coefficients, &interior.pieces, &is_transposed, &begin, &end, &is_signed, &tie));
    const Numbers<double> polynomials(coefficients);
    interior.polynomials.assign(polynomials.data(), polynomials.data() + polynomials.count());
    interior.filter = name ? filter_named(name) : nullptr;
    interior.rounds_to_float = rounds_to_float;
    require((!name || (interior.filter && interior.filter->weigh)) && interior.step > 0 && interior.unit > 0 &&
                interior.radius > 0 && interior.pieces > 0 && polynomials.count() % interior.pieces == 0,
            "no table has these");
    if (tie > 0) {
      return wrap(prepare_vote_without_table(*kernels_named(instruction_set).labels, read_geometry(sized),
                                             std::move(interior), begin, end, is_signed, tie));
    }
    return wrap(prepare_without_table(kernels_named(instruction_set), read_geometry(sized), std::move(interior),
                                      is_transposed, begin, end));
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
    const char* forced = nullptr;
    check(PyArg_ParseTuple(arguments, kNeeds == Needs::kWindows ? "sOO!|z" : "sOO!", &instruction_set, &described,
                           &PyTuple_Type, &arrays, &forced));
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
    const Kernels& kernels = kernels_named(instruction_set);
    if constexpr (kNeeds == Needs::kWindows) {
      return wrap(prepare(kernels, geometry, std::move(tables), forced));
    } else {
      return wrap(prepare(*kernels.indexed, geometry, std::move(tables)));
    }
  });
}

PyObject* vote(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *described, *arrays;
    Index bytes;
    int is_signed;
    double tie;
    check(PyArg_ParseTuple(arguments, "sO!O!npd", &instruction_set, &PyTuple_Type, &described, &PyTuple_Type, &arrays,
                           &bytes, &is_signed, &tie));
    const Index rank = PyTuple_GET_SIZE(described);
    require(rank > 0 && rank == PyTuple_GET_SIZE(arrays), "the tables do not fit the axes");
    std::vector<Axis> axes;
    std::list<HeldTaps> held;
    std::vector<const Taps*> tables;
    for (Index i = 0; i < rank; i++) {
      axes.push_back(read_axis(PyTuple_GET_ITEM(described, i), bytes, bytes));
      PyObject* table = PyTuple_GET_ITEM(arrays, i);
      tables.push_back(table == Py_None ? nullptr : &held.emplace_back(table, axes[i]).taps);
    }
    return wrap(prepare_vote(*kernels_named(instruction_set).labels, axes, tables, bytes, is_signed, tie));
  });
}

PyObject* argmax(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char *instruction_set, *type;
    PyObject* sized;
    check(PyArg_ParseTuple(arguments, "sOs", &instruction_set, &sized, &type));
    return wrap(prepare_argmax(*kernels_named(instruction_set).labels, read_geometry(sized), stored_named(type)));
  });
}

PyObject* map_elements(PyObject*, PyObject* arguments) {
  return guarded([&] {
    static const char* const kFunctions[] = {"power", "power_or_zero", "abs", "sign"};
    const char *instruction_set, *source_name, *target_name, *factor_name, *function;
    PyObject* axes;
    Mapping mapping;
    Guard& guard = mapping.guard;
    check(PyArg_ParseTuple(arguments, "s(O!sszsdd(dddd))", &instruction_set, &PyTuple_Type, &axes, &source_name,
                           &target_name, &factor_name, &function, &mapping.exponent, &mapping.scale, &guard.floor,
                           &guard.least_source, &guard.least_result, &guard.greatest_result));
    const auto found =
        std::find_if(kFunctions, std::end(kFunctions), [&](auto* name) { return !std::strcmp(name, function); });
    require(found != std::end(kFunctions), "no kernel has this function");
    mapping.function = Function(found - kFunctions);
    const Stored source = stored_named(source_name), target = stored_named(target_name),
                 factor = factor_name ? stored_named(factor_name) : source;
    require(compared_type(source) == compared_type(target) && compared_type(source) == compared_type(factor),
            "no kernel maps between these types");
    const Elementwise elementwise = {
        read_aux_axes(axes, stored_bytes(source), stored_bytes(target), stored_bytes(factor)),
        source,
        target,
        factor,
        factor_name != nullptr,
        mapping};
    return wrap(prepare_map_elements(*kernels_named(instruction_set).indexed, elementwise));
  });
}

PyObject* convert_elements(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *axes, *described;
    check(PyArg_ParseTuple(arguments, "sO!O", &instruction_set, &PyTuple_Type, &axes, &described));
    const Converting job = read_converting(described);
    return wrap(prepare_convert_elements(*kernels_named(instruction_set).indexed,
                                         read_aux_axes(axes, job.source_bytes, job.target_bytes, job.aux_bytes), job));
  });
}

PyObject* masked_sums(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *sized, *arrays[3], *described;
    double nodata;
    check(PyArg_ParseTuple(arguments, "sO(OOO)dO", &instruction_set, &sized, &arrays[0], &arrays[1], &arrays[2],
                           &nodata, &described));
    const Geometry geometry = read_geometry(sized);
    const Converting finish = read_converting(described);
    require(!geometry.batch.empty() && geometry.source_type != kTypeCount && has_dense_source_rows(geometry) &&
                finish.source_bytes == accumulator_bytes(geometry.source_type) &&
                finish.aux_bytes == finish.source_bytes && finish.target_bytes == geometry.target_bytes,
            "no kernel has these masked sums");
    const HeldTaps layers(arrays[0], geometry.batch.back()), rows(arrays[1], geometry.rows),
        columns(arrays[2], geometry.columns);
    return wrap(prepare_masked_sums(kernels_named(instruction_set), geometry, layers.taps, rows.taps, columns.taps,
                                    nodata, finish));
  });
}

// Whether `body` had the memory that it needed. If not, an exception is set.
template <class Body>
bool without_gil(int threads, const Body& body) {
  bool is_out_of_memory = false;
  PyThreadState* state = PyEval_SaveThread();
  borrow_threads(threads);
  try {
    body();
  } catch (const std::bad_alloc&) {
    is_out_of_memory = true;
  }
  borrow_threads(0);
  PyEval_RestoreThread(state);
  if (is_out_of_memory) PyErr_NoMemory();
  return !is_out_of_memory;
}

// Runs at once, since such tables seldom serve twice. No destructor here needs the GIL.
PyObject* run_images(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* instruction_set;
    PyObject *description, *sources, *target, *scratch;
    int threads;
    check(PyArg_ParseTuple(arguments, "sOOOOi", &instruction_set, &description, &sources, &target, &scratch, &threads));
    const Kernels& kernels = kernels_named(instruction_set);
    const ImageBatch batch = read_image_batch(description, sources, target);
    return without_gil(threads, [&] { resample_images(kernels, batch); }) ? Py_NewRef(Py_None) : nullptr;
  });
}

PyObject* run_picture(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    require(count == 9, "resize_picture takes 9 arguments");
    const char* instruction_set = PyUnicode_AsUTF8(arguments[0]);
    check(instruction_set);
    const Kernels& kernels = kernels_named(instruction_set);
    PictureCall call = read_picture_call(arguments + 1);
    // No destructor here may need the GIL either.
    PyObject* result = call.result ? call.result.release() : Py_NewRef(Py_None);
    if (call.job && !without_gil(0, [&] { resize_picture(kernels, *call.job); })) Py_CLEAR(result);
    return result;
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

PyObject* take_range_flag(PyObject*, PyObject*) { return PyBool_FromLong(std::exchange(has_left_range, false)); }

PyMethodDef functions[] = {
    {"apply_tables", apply_tables, METH_VARARGS, nullptr},
    {"resample_without_table", resample_without_table, METH_VARARGS, nullptr},
    {"gather", gather, METH_VARARGS, nullptr},
    {"reduce", with_scale<prepare_reduce>, METH_VARARGS, nullptr},
    {"broadcast", with_scale<prepare_broadcast>, METH_VARARGS, nullptr},
    {"window_max", with_indices<prepare_window_max, false, Needs::kWindows>, METH_VARARGS, nullptr},
    {"max_pool_backward", with_indices<prepare_max_pool_backward, true, Needs::kBoth>, METH_VARARGS, nullptr},
    {"take", with_indices<prepare_take, false, Needs::kIndices>, METH_VARARGS, nullptr},
    {"put", with_indices<prepare_put, true, Needs::kIndices>, METH_VARARGS, nullptr},
    {"vote", vote, METH_VARARGS, nullptr},
    {"argmax", argmax, METH_VARARGS, nullptr},
    {"map_elements", map_elements, METH_VARARGS, nullptr},
    {"convert_elements", convert_elements, METH_VARARGS, nullptr},
    {"masked_sums", masked_sums, METH_VARARGS, nullptr},
    {"resample_images", run_images, METH_VARARGS, nullptr},
    {"filtered_taps", build_filtered_taps, METH_VARARGS, nullptr},
    {"weigh", weigh_distances, METH_VARARGS, nullptr},
    {"ragged_taps", build_ragged_taps, METH_VARARGS, nullptr},
    {"pillow_rows", find_pillow_rows, METH_VARARGS, nullptr},
    {"resize_picture", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run_picture)), METH_FASTCALL,
     nullptr},
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {"take_range_flag", take_range_flag, METH_NOARGS, nullptr},
    {"set_num_threads", set_num_threads, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_extension", nullptr, 0, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace cupool

PyMODINIT_FUNC PyInit__extension() {
  cupool::widest_kernels = cupool::usable_kernels().back();
  return PyModuleDef_Init(&cupool::definition);
}
