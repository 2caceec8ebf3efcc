#include "python/table_functions.h"

#include <algorithm>
#include <cstring>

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

Stretch read_stretch(PyObject* tuple) {
  Stretch s;
  int is_copy;
  check(PyArg_Parse(tuple, "(nnnnnddp)", &s.origin, &s.in_size, &s.out_size, &s.skipped, &s.outputs, &s.start, &s.step,
                    &is_copy));
  s.is_copy = is_copy;
  require(s.in_size > 0 && s.in_size <= INT32_MAX && std::abs(s.origin) <= INT32_MAX && s.out_size <= INT32_MAX &&
              s.outputs > 0 && s.skipped >= 0 && s.skipped <= s.out_size - s.outputs && s.start >= 0 && s.step >= 0,
          "a stretch leaves its axis");
  return s;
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
    require(filter.kind == Filter::Kind::kPlain && filter.weigh && sampling.in_size > 0 && sampling.out_size > 0,
            "no table has these");
    const auto taps = filtered_taps(filter, sampling);
    if (!taps) return Py_NewRef(Py_None);
    const Index longest = *std::max_element(taps->count.begin(), taps->count.end());
    return Py_BuildValue("OOOOin", as_bytes(taps->first).get(), as_bytes(taps->count).get(),
                         as_bytes(taps->offset).get(), as_bytes(taps->weights).get(), 1, longest);
  });
}

PyObject* weigh_distances(PyObject*, PyObject* arguments) {
  return guarded([&] {
    const char* name;
    PyObject* given;
    check(PyArg_ParseTuple(arguments, "sO", &name, &given));
    const Filter& filter = known_filter(name);
    require(filter.weigh != nullptr, "the filter has no weights");
    const Numbers<double> distances(given);
    const Index count = distances.count();
    Reference weights = own(PyByteArray_FromStringAndSize(nullptr, count * sizeof(double)));
    double* values = reinterpret_cast<double*>(PyByteArray_AsString(weights.get()));
    std::copy_n(distances.data(), count, values);
    filter.weigh(values, count);
    return weights.release();
  });
}

PyObject* build_ragged_taps(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject* given;
    const char *name, *weight_type;
    int antialias;
    check(PyArg_ParseTuple(arguments, "Osps", &given, &name, &antialias, &weight_type));
    std::vector<Stretch> stretches;
    for (Index n = 0, count = PySequence_Size(given); n < count; n++) {
      stretches.push_back(read_stretch(own(PySequence_GetItem(given, n)).get()));
    }
    check(!PyErr_Occurred());
    const Filter& filter = known_filter(name);
    if (!are_small(filter, stretches)) return Py_NewRef(Py_None);
    const WeightType type = !std::strcmp(weight_type, "int32")     ? WeightType::kInteger
                            : !std::strcmp(weight_type, "float32") ? WeightType::kFloat
                                                                   : WeightType::kDouble;
    const RaggedTaps taps = ragged_taps(filter, stretches, antialias, type);
    const Reference tables = own(PyList_New(stretches.size()));
    for (size_t n = 0; n < stretches.size(); n++) {
      const auto [start, longest] = taps.tables[n];
      PyList_SET_ITEM(tables.get(), n,
                      own(Py_BuildValue("nnnd", start, stretches[n].outputs, longest, stretches[n].step)).release());
    }
    return PyTuple_Pack(2, as_bytes(taps.words).get(), tables.get());
  });
}

}  // namespace cupool
