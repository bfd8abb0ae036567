#include "bindings/fingerprint.hpp"

#include <algorithm>
#include <vector>

namespace layerwatt::python {
namespace {

namespace nb = nanobind;

class Fingerprint {
 public:
  std::uint64_t of(nb::handle module) {
    visit(module);
    return hash_;
  }

 private:
  void mix(std::uint64_t value) {
    hash_ = (hash_ ^ value) * 0x9E3779B97F4A7C15U;
    hash_ ^= hash_ >> 29U;
  }

  /// Asking the module itself would go through its `__getattr__`, which is slow.
  static nb::handle find(nb::handle state, nb::handle name) {
    return PyDict_GetItem(state.ptr(), name.ptr());
  }

  /// A scripted module's tables are no dicts, and count as empty.
  template <typename Visitor>
  static void for_each_in(nb::handle found, const Visitor& visit) {
    if (!found || !nb::isinstance<nb::dict>(found) || PyDict_GET_SIZE(found.ptr()) == 0) return;
    const nb::object table = nb::borrow(found);
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(table.ptr(), &place, nullptr, &value) != 0;) {
      if (value != Py_None) visit(nb::borrow(value));
    }
  }

  /// Its class is asked once for the two members, which spares a search of each parameter's dict.
  void add_parameter(const nb::object& parameter) {
    if (!parameter.type().is(kind_)) {
      kind_ = nb::borrow(parameter.type());
      requires_grad_ = kind_.attr("requires_grad");
      numel_ = kind_.attr("numel");
    }
    const descrgetfunc get = Py_TYPE(requires_grad_.ptr())->tp_descr_get;
    const nb::object trained =
        get == nullptr ? requires_grad_
                       : nb::steal(get(requires_grad_.ptr(), parameter.ptr(), kind_.ptr()));
    if (!trained) throw nb::python_error{};
    mix(trained.is(Py_True) ? 3 : 4);
    try {
      mix(nb::cast<std::uint64_t>(numel_(parameter)));
    } catch (const nb::python_error& error) {  // A lazy parameter has no size yet.
      if (!error.matches(PyExc_ValueError)) throw;
    }
  }

  void visit(nb::handle module) {
    // The names live as long as the interpreter.
    static const nb::handle training = PyUnicode_InternFromString("training");
    static const nb::handle modules = PyUnicode_InternFromString("_modules");
    static const nb::handle parameters = PyUnicode_InternFromString("_parameters");

    const nb::object state = nb::steal(PyObject_GenericGetDict(module.ptr(), nullptr));
    if (!state) throw nb::python_error{};
    const nb::handle mode = find(state, training);
    const nb::object is_training =
        mode ? nb::borrow(mode) : nb::getattr(module, training, nb::none());
    mix(is_training.is(Py_True) ? 1 : 2);
    for_each_in(find(state, parameters), [&](const nb::object& one) { add_parameter(one); });
    path_.push_back(module.ptr());
    for_each_in(find(state, modules), [&](const nb::object& child) {
      mix(reinterpret_cast<std::uintptr_t>(child.ptr()));
      if (std::ranges::find(path_, child.ptr()) == path_.end()) visit(child);
    });
    path_.pop_back();
  }

  std::uint64_t hash_ = 0;
  nb::object kind_;
  nb::object requires_grad_;
  nb::object numel_;
  std::vector<PyObject*> path_;
};

}  // namespace

std::uint64_t fingerprint(nb::handle module) { return Fingerprint{}.of(module); }

}  // namespace layerwatt::python
