// Asks torch on which CUDA device and stream a call's work is queued.
#pragma once

#include <nanobind/nanobind.h>

#include <bitset>

#include "capture/device_spans.hpp"

namespace layerwatt::python {

/// It is the C++ side of `cuda.CudaProbe`. Once a device is known, a span calls only torch's
/// built-in functions, and so runs no Python.
class CudaProbe final : public capture::DeviceProbe {
 public:
  explicit CudaProbe(nanobind::object probe);
  /// Lets go of Python's objects.
  void close();

  bool active() override;
  std::optional<DevicePlace> locate(capture::Caller caller) override;
  /// Autograd's workers ask for it too, and do not have the GIL.
  std::optional<capture::DeviceMemory> memory(int device) override;
  void* let_go() override;
  void take_back(void* held) override;

 private:
  template <typename Answer, typename... Arguments>
  std::optional<Answer> ask(const char* method, Arguments... arguments);
  [[nodiscard]] std::optional<int> device_of(PyObject* value) const;
  [[nodiscard]] std::optional<int> device_of(capture::Caller caller) const;

  nanobind::object probe_;
  nanobind::object tensor_type_;
  nanobind::object device_of_;
  nanobind::object stream_of_;
  nanobind::object memory_of_;
  std::optional<int> last_;
  std::bitset<kMaxDevices> used_;
};

}  // namespace layerwatt::python
