#include "bindings/tensors.hpp"

#include <array>

namespace layerwatt::python {
namespace {

// A result may refer to anything, such as a whole data set. The search stops short of that.
constexpr int kDepth = 6;
constexpr int kObjectDepth = 4;
constexpr int kMostItems = 4096;

bool is_instance(PyObject* object, nb::handle type) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type.ptr()));
}

bool is_empty_dict(PyObject* object) {
  return object != nullptr && PyDict_Check(object) && PyDict_GET_SIZE(object) == 0;
}

/// Asking the object itself could run its `__getattr__`.
nb::object attributes_of(PyObject* object) {
  nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
  if (!attributes) PyErr_Clear();
  return attributes;
}

}  // namespace

void Tensors::collect(PyObject* value, std::vector<nb::object>& found) const {
  int budget = kMostItems;
  collect(value, kDepth, budget, found);
}

void Tensors::collect(PyObject* value, int depth, int& budget,
                      std::vector<nb::object>& found) const {
  if (is_instance(value, torch_.tensor)) {
    // A jagged tensor has no size of its own, and keeps its elements in another.
    const nb::object state =
        as_plain_tensor(value) != nullptr ? nb::object{} : attributes_of(value);
    PyObject* const inner = state ? PyDict_GetItemString(state.ptr(), "_values") : nullptr;
    found.push_back(
        nb::borrow(inner != nullptr && is_instance(inner, torch_.tensor) ? inner : value));
  } else if (depth == 0 || --budget < 0) {
    return;
  } else if (PyTuple_Check(value) || PyList_Check(value)) {
    for (Py_ssize_t index = 0; budget > 0 && index < PySequence_Fast_GET_SIZE(value); ++index) {
      collect(PySequence_Fast_GET_ITEM(value, index), depth - 1, budget, found);
    }
  } else if (PyDict_Check(value)) {
    PyObject* item = nullptr;
    for (Py_ssize_t place = 0; budget > 0 && PyDict_Next(value, &place, nullptr, &item) != 0;) {
      collect(item, depth - 1, budget, found);
    }
  } else if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) != 0 && !PyType_Check(value) &&
             !is_instance(value, torch_.module)) {
    if (const nb::object attributes = attributes_of(value)) {
      collect(attributes.ptr(), std::min(depth, kObjectDepth), budget, found);
    }
  }
}

const void* Tensors::storage_of(PyObject* object) const {
  void* const tensor = as_tensor(object);
  const void* const storage = tensor != nullptr ? engine_->reserve(tensor).address : nullptr;
  if (storage != nullptr) engine_->release(storage);
  return storage;
}

std::uint64_t Tensors::signature(PyObject* value) const {
  const nb::handle type{reinterpret_cast<PyObject*>(Py_TYPE(value))};
  const bool is_ordinary = type.is(torch_.tensor) || type.is(torch_.parameter);
  return is_ordinary ? engine_->signature(tensor_in(value)) : 0;
}

std::uint64_t Tensors::key_of(const Binding& binding, PyObject* module,
                              std::span<PyObject* const> arguments, bool has_keywords) const {
  // The names live as long as the interpreter.
  static PyObject* const forward = PyUnicode_InternFromString("forward");
  static PyObject* const compiled_call = PyUnicode_InternFromString("_compiled_call_impl");
  static PyObject* const parameters = PyUnicode_InternFromString("_parameters");
  static PyObject* const weight = PyUnicode_InternFromString("weight");
  static PyObject* const bias = PyUnicode_InternFromString("bias");
  static const std::array hook_tables{PyUnicode_InternFromString("_forward_hooks"),
                                      PyUnicode_InternFromString("_forward_pre_hooks"),
                                      PyUnicode_InternFromString("_backward_hooks"),
                                      PyUnicode_InternFromString("_backward_pre_hooks")};

  if (Py_TYPE(module) != binding.type) return 0;
  const nb::object state = attributes_of(module);
  if (!state) return 0;
  for (PyObject* const name : {forward, compiled_call}) {
    if (PyDict_GetItem(state.ptr(), name) != nullptr) return 0;
  }
  for (PyObject* const name : hook_tables) {
    if (!is_empty_dict(PyDict_GetItem(state.ptr(), name))) return 0;
  }
  for (const nb::handle hooks : torch_.global_hooks) {
    if (!is_empty_dict(hooks.ptr())) return 0;
  }
  std::uint64_t key = capture::mix(reinterpret_cast<std::uintptr_t>(binding.type), 0);
  if (binding.stock == Stock::container) return key | 1U;

  if (arguments.size() != 1 || has_keywords) return 0;
  const std::uint64_t input = signature(arguments.front());
  if (input == 0) return 0;
  key = capture::mix(key, input);
  if (binding.stock == Stock::function) return key | 1U;

  // Pruning and sharding take a weight out of this table, and set an attribute in its place.
  PyObject* const table = PyDict_GetItem(state.ptr(), parameters);
  if (table == nullptr || !PyDict_Check(table)) return 0;
  for (PyObject* const name : {weight, bias}) {
    PyObject* const value = PyDict_GetItem(table, name);
    if (value == nullptr || PyDict_GetItem(state.ptr(), name) != nullptr) return 0;
    const std::uint64_t part = value == Py_None ? 2 : signature(value);
    if (part == 0) return 0;
    key = capture::mix(key, part);
  }
  return key | 1U;
}

}  // namespace layerwatt::python
