// The interface to a device's timing events, and its CUDA implementation.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"

namespace layerwatt {

/// One device's timing events. No call waits for the device.
class DeviceClock {
 public:
  using Stamp = void*;
  using Stream = std::uintptr_t;
  enum class State : std::uint8_t { reached, pending, failed };

  virtual ~DeviceClock() = default;

  /// Queues `stamp` behind the stream's work, making it first if it is null. False if it could not
  /// be queued, as while the stream is being captured into a graph.
  virtual bool record(Stamp& stamp, Stream stream) noexcept = 0;
  /// The same on a stream that has no other work, so that it is reached at once.
  virtual bool record_aside(Stamp& stamp) noexcept = 0;
  virtual State state(Stamp stamp) noexcept = 0;
  /// Between two stamps that were reached. Its precision falls with its size.
  virtual std::optional<Nanos> elapsed(Stamp from, Stamp to) noexcept = 0;
  virtual void destroy(Stamp stamp) noexcept = 0;
  /// Bracket a series of the four calls above, on a thread that is not the job's.
  virtual void begin_reading() noexcept {}
  virtual void end_reading() noexcept {}
};

/// Where work is queued.
struct DevicePlace {
  int device = 0;
  DeviceClock::Stream stream = 0;
};

/// The clock of a CUDA device that the job is already using. Throws Error if there is none.
std::unique_ptr<DeviceClock> cuda_clock(int ordinal);
/// As NVML writes it; for a MIG slice, that of its GPU. Throws Error.
std::string cuda_uuid(int ordinal);

}  // namespace layerwatt
