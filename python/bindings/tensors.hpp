// Finds torch's tensors among Python's objects, without calling Python code.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>
#include <vector>

#include "bindings/module_table.hpp"

namespace layerwatt::python {

namespace nb = nanobind;

/// What the Python package has found out about the installed torch.
struct TorchObjects {
  nb::type_object tensor;
  nb::type_object parameter;
  nb::type_object module;
  std::size_t tensor_offset = 0;  ///< Where a tensor's object has the address of its C++ half.
  nb::tuple global_hooks;         ///< The dicts of the hooks that every module runs.
};

class Tensors {
 public:
  Tensors(TorchObjects torch, capture::Engine& engine)
      : torch_{std::move(torch)}, engine_{&engine} {}

  /// The engine's tensor, or null if the object is no tensor.
  [[nodiscard]] void* as_tensor(PyObject* object) const {
    auto* const type = reinterpret_cast<PyTypeObject*>(torch_.tensor.ptr());
    return PyObject_TypeCheck(object, type) ? tensor_in(object) : nullptr;
  }
  /// The address of the tensor's storage, or null.
  [[nodiscard]] const void* storage_of(PyObject* object) const;
  /// Adds the tensors in a result: also those in its containers and its plain objects.
  void collect(PyObject* value, std::vector<nb::object>& found) const;
  /// Equal for calls that must do the same work, and 0 if this one may do anything.
  [[nodiscard]] std::uint64_t key_of(const Binding& binding, PyObject* module,
                                     std::span<PyObject* const> arguments, bool has_keywords) const;
  /// The same, but null for a subclass.
  [[nodiscard]] void* as_plain_tensor(PyObject* object) const {
    return reinterpret_cast<PyObject*>(Py_TYPE(object)) == torch_.tensor.ptr() ? tensor_in(object)
                                                                               : nullptr;
  }

 private:
  void collect(PyObject* value, int depth, int& budget, std::vector<nb::object>& found) const;
  [[nodiscard]] void* tensor_in(PyObject* object) const {
    return *reinterpret_cast<void**>(reinterpret_cast<char*>(object) + torch_.tensor_offset);
  }
  /// 0 unless it is an ordinary tensor or parameter.
  [[nodiscard]] std::uint64_t signature(PyObject* value) const;

  TorchObjects torch_;
  capture::Engine* engine_;
};

}  // namespace layerwatt::python
