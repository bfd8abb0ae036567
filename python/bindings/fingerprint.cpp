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

  /// A scripted module's tables are no dicts, and count as empty.
  static nb::list values_in(nb::handle module, nb::handle table) {
    const nb::object found = module.attr(table);
    return nb::isinstance<nb::dict>(found) ? nb::borrow<nb::dict>(found).values() : nb::list{};
  }

  void visit(nb::handle module) {
    // The names live as long as the interpreter.
    static const nb::handle training = PyUnicode_InternFromString("training");
    static const nb::handle modules = PyUnicode_InternFromString("_modules");
    static const nb::handle parameters = PyUnicode_InternFromString("_parameters");
    static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
    static const nb::handle numel = PyUnicode_InternFromString("numel");

    mix(nb::getattr(module, training, nb::none()).is(Py_True) ? 1 : 2);
    for (const nb::handle parameter : values_in(module, parameters)) {
      if (parameter.is_none()) continue;
      mix(nb::object{parameter.attr(requires_grad)}.is(Py_True) ? 3 : 4);
      try {
        mix(nb::cast<std::uint64_t>(parameter.attr(numel)()));
      } catch (const nb::python_error& error) {  // A lazy parameter has no size yet.
        if (!error.matches(PyExc_ValueError)) throw;
      }
    }
    path_.push_back(module.ptr());
    for (const nb::handle child : values_in(module, modules)) {
      mix(reinterpret_cast<std::uintptr_t>(child.ptr()));
      if (!child.is_none() && std::ranges::find(path_, child.ptr()) == path_.end()) visit(child);
    }
    path_.pop_back();
  }

  std::uint64_t hash_ = 0;
  std::vector<PyObject*> path_;
};

}  // namespace

std::uint64_t fingerprint(nb::handle module) { return Fingerprint{}.of(module); }

}  // namespace layerwatt::python
