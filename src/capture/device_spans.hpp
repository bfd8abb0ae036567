// Mirrors spans on the CUDA device and stream that do their work.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "session/devices.hpp"

namespace layerwatt::capture {

struct DeviceMemory {
  int device = 0;
  std::uint64_t allocated = 0;
  std::uint64_t peak = 0;  ///< Since the job last reset it; the profiler never does.
};

/// A module and its arguments, as the framework's own objects. An activity has none.
struct Caller {
  void* module = nullptr;
  void* const* arguments = nullptr;
  std::size_t count = 0;
};

/// Asks the framework. It may wait for Python's lock, so no other lock is held while it is called.
class DeviceProbe {
 public:
  virtual ~DeviceProbe() = default;
  /// Whether the job has started to use CUDA.
  virtual bool active() = 0;
  virtual std::optional<DevicePlace> locate(Caller caller) = 0;
  virtual std::optional<DeviceMemory> memory(int device) = 0;
  /// Lets the framework's other threads run, until `take_back` gets what this returns.
  virtual void* let_go() { return nullptr; }
  virtual void take_back(void* /*held*/) {}
};

/// Queueing an event blocks while the device's queue is full, so the framework's lock is let go
/// first, for the rest of this object's life. It must outlive any lock of ours.
class Unblocked {
 public:
  Unblocked(DeviceProbe* probe, bool at_once) : probe_{probe} {
    if (at_once) let_go();
  }
  Unblocked(const Unblocked&) = delete;
  Unblocked& operator=(const Unblocked&) = delete;
  ~Unblocked() { take_back(); }

  void let_go() {
    if (held_ == nullptr && probe_ != nullptr) held_ = probe_->let_go();
  }
  void take_back() {
    if (held_ != nullptr) probe_->take_back(std::exchange(held_, nullptr));
  }

 private:
  DeviceProbe* probe_;
  void* held_ = nullptr;
};

/// Where a span is about to open.
struct DeviceStart {
  std::optional<DevicePlace> place;
  std::optional<DeviceMemory> memory;  ///< Only in the few calls that are probed.
  bool adjoins = false;  ///< The thread has launched nothing since it last closed or opened a span.
  Unblocked* unblocked = nullptr;  ///< If given, it is let go only should that be needed.
};

/// A span's twin on a device.
struct DeviceSpan {
  DeviceRecorder* recorder = nullptr;
  DeviceRecorder::Lane lane = 0;
  std::optional<DevicePlace> place;
  std::optional<DeviceMemory> memory;  ///< At its start.
};

class DeviceSpans {
 public:
  // These are for one of the job's threads at a time.

  void watch(SessionDevices& devices, std::shared_ptr<DeviceProbe> probe);
  /// Throws Error if the device cannot be timed.
  void add(int ordinal);
  /// Whether `locate` is worth a call. Only an `outermost` span looks if CUDA has come into use.
  [[nodiscard]] bool may_be_used(bool outermost) const { return probe_ && (active_ || outermost); }
  DeviceStart locate(Site site, Caller caller);
  [[nodiscard]] DeviceProbe* probe() const { return probe_.get(); }
  [[nodiscard]] bool active() const { return active_; }
  void close();

  // These are for any thread.

  [[nodiscard]] std::optional<DeviceMemory> memory(int device) const {
    return probe_->memory(device);
  }
  /// `stamped` is the recorder of the owner's last edge, if it has launched nothing since.
  DeviceSpan enter(Site site, const void* owner, const DeviceStart& start,
                   const DeviceRecorder* stamped);
  void exit(Site site, const DeviceSpan& span, const std::optional<DeviceMemory>& after,
            const DeviceRecorder* stamped, Nanos time);
  void mark(EventKind kind, std::uint32_t value);

 private:
  std::shared_ptr<DeviceProbe> probe_;
  bool active_ = false;
  std::vector<std::uint64_t> calls_;  // By site index.

  std::mutex mutex_;  // A recorder takes one thread at a time.
  SessionDevices* devices_ = nullptr;
  std::map<int, DeviceRecorder*> recorders_;
};

}  // namespace layerwatt::capture
