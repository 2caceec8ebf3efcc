// C functions that CuPy can call in place of its own, and that forward to Python functions.
//
// A ctypes callback would print an exception and carry on. These leave it set and return Cython's error value, so it
// reaches the code that called CuPy.
#include <array>
#include <cstring>
#include <utility>

#include "machine.h"

// Declared here, from the stable ABI, so that building needs no Python headers.
extern "C" {
struct PyObject;
int Py_IsInitialized();
PyObject* Py_BuildValue(const char*, ...);
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* PyTuple_New(std::intptr_t);
int PyTuple_SetItem(PyObject*, std::intptr_t, PyObject*);
PyObject* PyObject_CallObject(PyObject*, PyObject*);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
}

namespace {

constexpr int kMaxEntryPoints = 160;
constexpr int kMaxArguments = 11;  // of launchKernel

// Types are written as for Py_BuildValue: O an object, i an int, I an unsigned int, L a 64-bit integer and f a float.
struct EntryPoint {
  PyObject* function;
  char result;
  char arguments[kMaxArguments + 1];
};

EntryPoint entry_points[kMaxEntryPoints];
int entry_point_count = 0;

PyObject* to_python(char type, s64 word) {
  if (type == 'O') return Py_BuildValue("O", reinterpret_cast<PyObject*>(word));
  return Py_BuildValue("L", static_cast<long long>(type == 'i'   ? static_cast<s32>(word)
                                                   : type == 'I' ? s64{static_cast<u32>(word)}
                                                                 : word));
}

PyObject* call(const EntryPoint& entry, const s64* words) {
  // Destructors still call in while the interpreter shuts down, when the Python side may be gone.
  if (!Py_IsInitialized()) return Py_BuildValue("i", 0);
  const int count = std::strlen(entry.arguments);
  PyObject* arguments = PyTuple_New(count);
  for (int index = 0; index < count; ++index) {
    PyTuple_SetItem(arguments, index, to_python(entry.arguments[index], words[index]));
  }
  PyObject* result = PyObject_CallObject(entry.function, arguments);
  Py_DecRef(arguments);
  return result;
}

__attribute__((noinline)) s64 call_for_word(const EntryPoint& entry, const s64* words) {
  PyObject* result = call(entry, words);
  if (entry.result == 'O') return reinterpret_cast<s64>(result);
  if (!result) return entry.result == 'L' ? 0 : -1;
  const s64 value = PyLong_AsLongLong(result);
  Py_DecRef(result);
  return value;
}

// On x86-64 and AArch64 Linux every integer or pointer argument takes one word, and a function may declare more of them
// than it is given. So one signature serves for all.
template <int kIndex>
s64 enter(s64 a, s64 b, s64 c, s64 d, s64 e, s64 f, s64 g, s64 h, s64 i, s64 j, s64 k) {
  const s64 words[kMaxArguments] = {a, b, c, d, e, f, g, h, i, j, k};
  return call_for_word(entry_points[kIndex], words);
}

// A float comes back in another register. Only eventElapsedTime returns one.
EntryPoint float_entry_point;

float enter_for_float(s64 a, s64 b) {
  const s64 words[] = {a, b};
  PyObject* result = call(float_entry_point, words);
  if (!result) return 0;
  const double value = PyFloat_AsDouble(result);
  Py_DecRef(result);
  return static_cast<float>(value);
}

template <int... kIndex>
constexpr auto list_functions(std::integer_sequence<int, kIndex...>) {
  return std::array{enter<kIndex>...};
}

}  // namespace

// Null when there is no room for another.
EXPORT void* create_entry_point(PyObject* function, char result, const char* arguments) {
  static constexpr auto kFunctions = list_functions(std::make_integer_sequence<int, kMaxEntryPoints>{});
  if (entry_point_count == kMaxEntryPoints || std::strlen(arguments) > kMaxArguments) return nullptr;
  EntryPoint& entry = result == 'f' ? float_entry_point : entry_points[entry_point_count];
  Py_IncRef(function);
  entry.function = function;
  entry.result = result;
  std::strcpy(entry.arguments, arguments);
  return result == 'f' ? reinterpret_cast<void*>(enter_for_float)
                       : reinterpret_cast<void*>(kFunctions[entry_point_count++]);
}
