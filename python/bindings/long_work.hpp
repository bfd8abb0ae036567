#pragma once

#include <nanobind/nanobind.h>

#include "model/progress.hpp"

namespace layerwatt::python {

/// Around a call that may take long: other threads run, a terminal shows progress, and Ctrl-C
/// works.
class LongWork {
 private:
  static void check_signals() {
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error{};
  }

  nanobind::gil_scoped_release release_;
  ProgressLine progress_{check_signals};
};

}  // namespace layerwatt::python
