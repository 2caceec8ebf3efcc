#include "python/table_functions.h"

#include <algorithm>

#include "coefficients/filter_tables.h"

namespace cupool {
namespace {

const Filter& known_filter(const char* name) {
  const Filter* filter = filter_named(name);
  require(filter != nullptr, "there is no such filter");
  return *filter;
}

template <class Number>
Reference as_bytes(const std::vector<Number>& numbers) {
  return own(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)));
}

Stretch read_stretch(PyObject* tuple, Index outputs) {
  Stretch stretch;
  Index out_size;
  int is_copy;
  check(PyArg_Parse(tuple, "(nnnnddp)", &stretch.origin, &stretch.in_size, &out_size, &stretch.skipped, &stretch.start,
                    &stretch.step, &is_copy));
  stretch.is_copy = is_copy;
  require(stretch.origin >= 0 && stretch.in_size > 0 && stretch.in_size <= INT32_MAX - stretch.origin &&
              stretch.skipped >= 0 && stretch.skipped <= out_size - outputs && stretch.start >= 0 && stretch.step >= 0,
          "a stretch leaves its axis");
  return stretch;
}

}  // namespace

PyObject* build_filtered_taps(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* name;
    Sampling sampling;
    int clamps;
    check(PyArg_ParseTuple(arguments, "snn(ddd)dp", &name, &sampling.in_size, &sampling.out_size, &sampling.start,
                           &sampling.step, &sampling.unit, &sampling.width, &clamps));
    sampling.clamps = clamps;
    const Filter& filter = known_filter(name);
    require(filter.kind == Filter::Kind::kPlain && sampling.in_size > 0 && sampling.out_size > 0, "no table has these");
    const auto taps = filtered_taps(filter, sampling);
    if (!taps) return Py_NewRef(Py_None);
    const Index longest = *std::max_element(taps->count.begin(), taps->count.end());
    return Py_BuildValue("OOOOin", as_bytes(taps->first).get(), as_bytes(taps->count).get(),
                         as_bytes(taps->offset).get(), as_bytes(taps->weights).get(), 1, longest);
  });
}

PyObject* build_ragged_taps(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* name;
    PyObject* given;
    Index outputs;
    check(PyArg_ParseTuple(arguments, "sO!n", &name, &PyTuple_Type, &given, &outputs));
    require(outputs > 0, "an axis is empty");
    std::vector<Stretch> stretches;
    for (Index n = 0; n < PyTuple_GET_SIZE(given); n++)
      stretches.push_back(read_stretch(PyTuple_GET_ITEM(given, n), outputs));
    const auto taps = ragged_taps(known_filter(name), stretches, outputs);
    if (!taps) return Py_NewRef(Py_None);
    return PyTuple_Pack(6, as_bytes(taps->first).get(), as_bytes(taps->count).get(), as_bytes(taps->offset).get(),
                        as_bytes(taps->longest).get(), as_bytes(taps->slope).get(), as_bytes(taps->weights).get());
  });
}

}  // namespace cupool
