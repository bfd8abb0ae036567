#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>

namespace layerwatt::python {

namespace nb = nanobind;

/// A built-in function of `Count` arguments that calls `Body(state, arguments)` for its result.
///
/// It is for what runs once for each layer. Between torch's operators, code is seldom in the
/// processor's caches, and nanobind's dispatch would cost as much as the work.
template <auto Body, Py_ssize_t Count, typename State>
nb::object quick_function(std::shared_ptr<State> state) {
  using Owner = std::shared_ptr<State>;
  constexpr auto kCall = [](PyObject* self, PyObject* const* arguments,
                            Py_ssize_t count) -> PyObject* {
    if (count != Count) return PyErr_Format(PyExc_TypeError, "Give %zd arguments.", Count);
    try {
      return Body(**static_cast<Owner*>(PyCapsule_GetPointer(self, nullptr)), arguments)
          .release()
          .ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef definition{"layerwatt",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+kCall)),
                                METH_FASTCALL, nullptr};
  const nb::capsule owner{new Owner{std::move(state)},
                          [](void* owned) noexcept { delete static_cast<Owner*>(owned); }};
  nb::object function = nb::steal(PyCFunction_New(&definition, owner.ptr()));
  if (!function) throw nb::python_error{};
  return function;
}

}  // namespace layerwatt::python
