#include "base/error.hpp"
#include "bindings/bind.hpp"

namespace layerwatt::python {
namespace {

/// An Error becomes the OSError for its errno, such as FileExistsError, or else a ValueError.
void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (error.code() == 0) {
      PyErr_SetString(PyExc_ValueError, error.what());
      return;
    }
    const nb::object exception = nb::handle{PyExc_OSError}(error.code(), error.what());
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

}  // namespace layerwatt::python

NB_MODULE(_core, module) {
  using namespace layerwatt::python;
  nb::set_leak_warnings(false);  // A job may exit with a profile still open.
  nb::register_exception_translator(translate);
  module.attr("version") = LAYERWATT_VERSION;
  bind_series(module);
  bind_results(module);
  bind_session(module);
  bind_capture(module);
  bind_count(module);
  bind_graph(module);
  bind_bench(module);
  bind_tune(module);
}
