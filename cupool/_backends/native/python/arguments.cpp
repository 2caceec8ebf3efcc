#include "python/arguments.h"

#include <cstring>

#include "resample/exact_means.h"

namespace cupool {
namespace {

PyObject* item(PyObject* tuple, Index index) {
  PyObject* found = PyTuple_GetItem(tuple, index);
  check(found != nullptr);
  return found;
}

AuxAxis read_aux_axis(PyObject* tuple, Index source_bytes, Index target_bytes, Index aux_bytes) {
  AuxAxis axis;
  check(PyArg_Parse(tuple, "(nnnnn)", &axis.source_size, &axis.target_size, &axis.source_stride, &axis.target_stride,
                    &axis.aux_stride));
  require(axis.source_size > 0 && axis.target_size > 0, "an axis is empty");
  axis.source_stride *= axis.source_size > 1 ? source_bytes : 0;
  axis.target_stride *= axis.target_size > 1 ? target_bytes : 0;
  axis.aux_stride *= std::max(axis.source_size, axis.target_size) > 1 ? aux_bytes : 0;
  return axis;
}

}  // namespace

Type type_named(const char* name) {
  static const char* const kNames[] = {"float16", "bfloat16", "float32", "float64", "uint8", "uint16", "int16"};
  const auto found = std::find_if(kNames, std::end(kNames), [&](auto* known) { return !std::strcmp(known, name); });
  return found == std::end(kNames) ? kTypeCount : Type(found - kNames);
}

Axis read_axis(PyObject* tuple, Index source_bytes, Index target_bytes) {
  Axis axis;
  check(PyArg_Parse(tuple, "(nnnn)", &axis.source_size, &axis.target_size, &axis.source_stride, &axis.target_stride));
  require(axis.source_size > 0 && axis.target_size > 0, "an axis is empty");
  axis.source_stride *= axis.source_size > 1 ? source_bytes : 0;
  axis.target_stride *= axis.target_size > 1 ? target_bytes : 0;
  return axis;
}

Geometry read_geometry(PyObject* sized) {
  Geometry geometry;
  PyObject *batch, *rows, *columns, *channels;
  const char *source_type, *target_type;
  check(PyArg_Parse(sized, "((O!OOOss)nn)", &PyTuple_Type, &batch, &rows, &columns, &channels, &source_type,
                    &target_type, &geometry.source_bytes, &geometry.target_bytes));
  geometry.source_type = type_named(source_type);
  geometry.target_type = type_named(target_type);
  const auto read = [&](PyObject* axis) { return read_axis(axis, geometry.source_bytes, geometry.target_bytes); };
  for (Index i = 0; i < PyTuple_GET_SIZE(batch); i++) geometry.batch.push_back(read(PyTuple_GET_ITEM(batch, i)));
  geometry.rows = read(rows);
  geometry.columns = read(columns);
  geometry.channels = read(channels);
  return geometry;
}

Geometry read_summed_geometry(PyObject* sized) {
  Geometry geometry = read_geometry(sized);
  const Type source = geometry.source_type, target = geometry.target_type;
  const bool is_in_float =
      accumulator_type(source) == accumulator_type(target) && (source == kFloat32 || target == kFloat32);
  require(source != kTypeCount && target != kTypeCount && (source == target || is_in_float || is_wide_mean(geometry)),
          "no kernel sums between these types");
  return geometry;
}

HeldTaps::HeldTaps(PyObject* tuple, const Axis& axis)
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

std::vector<AuxAxis> read_aux_axes(PyObject* tuple, Index source_bytes, Index target_bytes, Index aux_bytes) {
  std::vector<AuxAxis> axes;
  for (Index i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
    axes.push_back(read_aux_axis(PyTuple_GET_ITEM(tuple, i), source_bytes, target_bytes, aux_bytes));
  }
  return axes;
}

Converting read_converting(PyObject* tuple) {
  static const char* const kFunctions[] = {"copy", "quotient", "differs", "fill"};
  const char *source, *target, *aux, *function, *constant;
  Py_ssize_t constant_bytes;
  int rounds_away;
  check(PyArg_Parse(tuple, "(sszsy#p)", &source, &target, &aux, &function, &constant, &constant_bytes, &rounds_away));
  const auto found =
      std::find_if(kFunctions, std::end(kFunctions), [&](auto* name) { return !std::strcmp(name, function); });
  Converting job = {Converted(found - kFunctions), stored_named(source), stored_named(target),
                    stored_named(aux ? aux : source)};
  require(found != std::end(kFunctions) && constant_bytes <= Index(sizeof job.constant) &&
              (job.function != Converted::kQuotient || aux) &&
              (job.function != Converted::kDiffers || job.target_type == Stored::kUint8),
          "no kernel has this conversion");
  job.source_bytes = stored_bytes(job.source_type);
  job.target_bytes = stored_bytes(job.target_type);
  job.aux_bytes = aux ? stored_bytes(job.aux_type) : 0;
  std::memcpy(job.constant, constant, constant_bytes);
  job.rounds_away = rounds_away;
  return job;
}

IndexedGeometry read_indexed_geometry(PyObject* tuple) {
  PyObject *batch, *spatial, *channels;
  const char *type_name, *index_name;
  check(PyArg_Parse(tuple, "(O!O!Osz)", &PyTuple_Type, &batch, &PyTuple_Type, &spatial, &channels, &type_name,
                    &index_name));
  require(PyTuple_GET_SIZE(spatial) > 0, "there is no spatial axis");
  const Stored type = stored_named(type_name);
  const Index bytes = stored_bytes(type), index_bytes = index_name ? stored_bytes(stored_named(index_name)) : 0;
  return {read_aux_axes(batch, bytes, bytes, index_bytes),
          read_aux_axes(spatial, bytes, bytes, index_bytes),
          read_aux_axis(channels, bytes, bytes, index_bytes),
          type,
          bytes,
          index_bytes,
          index_name && stored_named(index_name) == Stored::kInt64};
}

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

}  // namespace cupool
