#include "python/step_function.h"

#include "runtime/threads.h"

namespace cupool {
namespace {

Step* step_in(PyObject* capsule) { return static_cast<Step*>(PyCapsule_GetPointer(capsule, nullptr)); }

// While the interpreter exits, taking the GIL back ends a daemon thread by unwinding its stack. So nothing from here
// up to Python may have a destructor or be noexcept.
PyObject* run_without_gil(const Step& step, const Py_buffer& source, const Py_buffer& target, const Py_buffer& aux,
                          const Py_buffer& scratch, int borrowed_threads) {
  const bool is_address = scratch.buf && !scratch.obj;
  if (!is_address && scratch.len < step.scratch_size())
    return PyErr_Format(PyExc_ValueError, "the scratch is too small");
  bool is_out_of_memory = false;
  PyThreadState* state = PyEval_SaveThread();
  borrow_threads(borrowed_threads);
  try {
    step.run(static_cast<char*>(source.buf), static_cast<char*>(target.buf), static_cast<char*>(aux.buf),
             static_cast<char*>(scratch.buf));
  } catch (const std::bad_alloc&) {
    is_out_of_memory = true;
  }
  borrow_threads(0);
  PyEval_RestoreThread(state);
  return is_out_of_memory ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

// From an array, or from an address, which spares a small call on tensors the making of arrays.
bool get_memory(PyObject* object, Py_buffer& view, int flags) {
  if (!PyLong_CheckExact(object)) return PyObject_GetBuffer(object, &view, flags) == 0;
  view.buf = PyLong_AsVoidPtr(object);
  return !PyErr_Occurred();
}

PyObject* run(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  const Step& step = *step_in(capsule);
  const bool has_aux = step.aux() != Step::Aux::kNone;
  if (count != 4 + has_aux) return PyErr_Format(PyExc_TypeError, "run takes %d arguments", 4 + has_aux);
  const long threads = PyLong_AsLong(arguments[3 + has_aux]);
  if (threads == -1 && PyErr_Occurred()) return nullptr;
  const int aux_flags = PyBUF_STRIDES | (step.aux() == Step::Aux::kWritten ? PyBUF_WRITABLE : 0);
  // Never asks for the format, which a bfloat16 array does not have.
  Py_buffer source = {}, target = {}, aux = {}, scratch = {};
  const bool has_all =
      get_memory(arguments[0], source, PyBUF_STRIDES) &&
      get_memory(arguments[1], target, PyBUF_STRIDES | PyBUF_WRITABLE) &&
      (!has_aux || get_memory(arguments[2], aux, aux_flags)) &&
      (arguments[2 + has_aux] == Py_None || get_memory(arguments[2 + has_aux], scratch, PyBUF_WRITABLE));
  PyObject* result = has_all ? run_without_gil(step, source, target, aux, scratch, int(threads)) : nullptr;
  for (Py_buffer* view : {&source, &target, &aux, &scratch}) PyBuffer_Release(view);
  return result;
}

PyMethodDef run_definition = {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)), METH_FASTCALL,
                              nullptr};

}  // namespace

PyObject* wrap(std::unique_ptr<Step> prepared) {
  // The step's object and its function's, which the plan cache should count even where there is no table.
  constexpr Index kOverhead = 1024;
  const Reference capsule = own(PyCapsule_New(prepared.get(), nullptr, [](PyObject* self) { delete step_in(self); }));
  const Step* step = prepared.release();
  const Reference function = own(PyCFunction_New(&run_definition, capsule.get()));
  return Py_BuildValue("Onns", function.get(), step->table_size() + kOverhead, step->scratch_size(), step->method());
}

}  // namespace cupool
