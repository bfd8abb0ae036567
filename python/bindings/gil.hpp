// Releases and takes Python's global interpreter lock safely, also while the interpreter exits.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

#include "base/progress.hpp"

namespace layerwatt::python {

/// Runs `work`, which may wait for the GIL. An interpreter that is exiting ends a daemon thread
/// there by unwinding it, which would abort the process in C++. Such a thread sleeps here instead.
template <typename Work>
[[gnu::noinline]] void outlive_python(const Work& work) {
  struct Trap {
    int exceptions = std::uncaught_exceptions();
    bool passed = false;

    ~Trap() {
      while (!passed && std::uncaught_exceptions() == exceptions) ::pause();
    }
  } trap;
  work();
  trap.passed = true;
}

/// Lets other threads run Python.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() { take(); }

  /// Throws what a signal's handler raises, such as KeyboardInterrupt.
  void check_signals() {
    take();
    std::exception_ptr raised;
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error{});
    PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  }

 private:
  void take() {
    outlive_python([this] { PyEval_RestoreThread(thread_); });
  }

  PyThreadState* thread_ = PyEval_SaveThread();
};

/// Around a call that may take long: other threads run, a terminal shows progress, and Ctrl-C
/// works.
class LongWork {
 private:
  GilReleased released_;
  ProgressLine progress_{[this] { released_.check_signals(); }};
};

}  // namespace layerwatt::python
