#include "bindings/cuda_probe.hpp"

#include <span>

#include "bindings/bind.hpp"

namespace layerwatt::python {
namespace {

/// Nothing if the function raises or gives no whole number. Ctrl-C is raised later.
std::optional<long long> number_from(const nb::object& function, PyObject* argument) {
  const nb::object result = nb::steal(PyObject_CallOneArg(function.ptr(), argument));
  const long long number = result ? PyLong_AsLongLong(result.ptr()) : -1;
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) PyErr_SetInterrupt();
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

CudaProbe::CudaProbe(nb::object probe)
    : probe_{std::move(probe)},
      tensor_type_{probe_.attr("tensor_type")},
      device_of_{probe_.attr("device_of")},
      stream_of_{probe_.attr("stream_of")},
      memory_of_{probe_.attr("memory_of")} {}

void CudaProbe::close() {
  for (nb::object* const one : {&probe_, &tensor_type_, &device_of_, &stream_of_, &memory_of_}) {
    one->reset();
  }
}

template <typename Answer, typename... Arguments>
std::optional<Answer> CudaProbe::ask(const char* method, Arguments... arguments) {
  const nb::object probe = probe_;  // Python may let another thread close the capture.
  if (!probe) return std::nullopt;
  return nb::cast<std::optional<Answer>>(probe.attr(method)(arguments...));
}

bool CudaProbe::active() { return ask<bool>("active").value_or(false); }

std::optional<int> CudaProbe::device_of(PyObject* value) const {
  if (!probe_ || !PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()))) {
    return std::nullopt;
  }
  const auto device = number_from(device_of_, value);
  return device >= 0 && device < static_cast<long long>(kMaxDevices)
             ? std::optional{static_cast<int>(*device)}
             : std::nullopt;
}

/// By its own parameters, or else its arguments.
std::optional<int> CudaProbe::device_of(capture::Caller caller) const {
  static PyObject* const parameters = PyUnicode_InternFromString("_parameters");
  if (caller.module == nullptr) return std::nullopt;
  const nb::object state =
      nb::steal(PyObject_GenericGetDict(static_cast<PyObject*>(caller.module), nullptr));
  if (!state) PyErr_Clear();
  const nb::object table = nb::borrow(state ? PyDict_GetItem(state.ptr(), parameters) : nullptr);
  PyObject* weight = nullptr;
  for (Py_ssize_t place = 0; table && PyDict_Check(table.ptr()) &&
                             PyDict_Next(table.ptr(), &place, nullptr, &weight) != 0;) {
    if (const auto device = device_of(weight)) return device;
  }
  for (void* const argument : std::span{caller.arguments, caller.count}) {
    if (const auto device = device_of(static_cast<PyObject*>(argument))) return device;
  }
  return std::nullopt;
}

std::optional<DevicePlace> CudaProbe::locate(capture::Caller caller) {
  std::optional<int> device = device_of(caller);
  if (!device) device = last_;
  if (device && !used_.test(static_cast<std::size_t>(*device))) {
    used_.set(static_cast<std::size_t>(*device));
    ask<bool>("use", *device);
  }
  if (!device) device = ask<int>("last_device");
  last_ = device;
  if (!device || !probe_) return std::nullopt;
  const auto stream = number_from(stream_of_, nb::int_{*device}.ptr());
  return stream ? std::optional<DevicePlace>{{*device, static_cast<DeviceClock::Stream>(*stream)}}
                : std::nullopt;
}

std::optional<capture::DeviceMemory> CudaProbe::memory(int device) {
  std::optional<capture::DeviceMemory> memory;
  outlive_python([&] {
    const nb::gil_scoped_acquire gil;
    const nb::object memory_of = memory_of_;  // Another thread may close the capture.
    if (!memory_of) return;
    try {
      const nb::object bytes = memory_of(device)["allocated_bytes"]["all"];
      memory = {device, nb::cast<std::uint64_t>(bytes["current"]),
                nb::cast<std::uint64_t>(bytes["peak"])};
    } catch (const nb::python_error& error) {  // An allocator of the user's keeps no figures.
      if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // It is raised later.
    }
  });
  return memory;
}

void* CudaProbe::let_go() { return PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr; }

void CudaProbe::take_back(void* held) {
  outlive_python([&] { PyEval_RestoreThread(static_cast<PyThreadState*>(held)); });
}

}  // namespace layerwatt::python
