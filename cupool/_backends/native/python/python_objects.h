// Python's errors, references and buffers, as C++ code uses them.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <memory>
#include <new>
#include <stdexcept>

#include "kernels/kernels.h"

namespace cupool {

// Thrown where a Python exception is set.
struct PythonError {};

inline void check(bool succeeded) {
  if (!succeeded) throw PythonError();
}

inline void require(bool condition, const char* message) {
  if (!condition) PyErr_SetString(PyExc_ValueError, message);
  check(condition);
}

template <class Body>
PyObject* guarded(const Body& body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

inline Reference own(PyObject* object) {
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

}  // namespace cupool
