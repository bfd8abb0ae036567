#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "session/devices.hpp"

namespace layerwatt::python {

namespace nb = nanobind;

struct DeviceMemory {
  std::uint64_t allocated = 0;
  std::uint64_t peak = 0;  ///< Since the job last reset it; the profiler never does.
};

/// A span's twin on a device.
struct DeviceSpan {
  DeviceRecorder* recorder = nullptr;
  DeviceRecorder::Lane lane = 0;
  int device = 0;
  std::optional<DeviceMemory> memory;  ///< At its start, in the few calls that are probed.
};

/// Mirrors spans on the CUDA device and stream that do their work. Every method needs the GIL.
class DeviceMarks {
 public:
  /// `probe` has `active()`, `locate(module, arguments)` and `memory(device)`, none of which
  /// raises.
  void watch(SessionDevices& devices, nb::object probe);
  /// Throws Error if the device cannot be timed.
  void add(int ordinal);
  void close();

  /// `module` and `arguments` may be null.
  DeviceSpan enter(Site site, const void* owner, bool outermost, nb::handle module,
                   nb::handle arguments) {
    if (!probe_ || !(active_ || outermost)) return {};
    return locate(site, owner, module, arguments);
  }
  [[gnu::noinline]] void exit(Site site, const DeviceSpan& span);
  void mark(EventKind kind, std::uint32_t value);

 private:
  [[gnu::noinline]] DeviceSpan locate(Site site, const void* owner, nb::handle module,
                                      nb::handle arguments);
  [[nodiscard]] std::optional<DeviceMemory> read_memory(int device) const;

  SessionDevices* devices_ = nullptr;
  nb::object probe_;
  bool active_ = false;
  std::map<int, DeviceRecorder*> recorders_;
  std::vector<std::uint64_t> calls_;  // By site index.
};

}  // namespace layerwatt::python
