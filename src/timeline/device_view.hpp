// Lets code that reads the host's spans read a device's.
#pragma once

#include <map>
#include <optional>

#include "schema/run.hpp"

namespace layerwatt {

/// A view of a run that gives one device's events instead of the host's. It must not outlive the
/// run.
class DeviceView final : public Run {
 public:
  DeviceView(const Run& run, std::size_t device) : run_{&run}, info_{run.info()}, device_{device} {
    info_.viewed_device = device;
  }

  [[nodiscard]] const RunInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t event_batches() const override { return run_->device_batches(device_); }
  [[nodiscard]] EventBatch events(std::size_t batch) const override {
    return run_->device_events(device_, batch);
  }
  [[nodiscard]] std::size_t reading_batches() const override { return run_->reading_batches(); }
  [[nodiscard]] std::vector<Reading> readings(std::size_t batch) const override {
    return run_->readings(batch);
  }
  [[nodiscard]] std::size_t loss_batches() const override { return 0; }
  [[nodiscard]] std::vector<Loss> losses(std::size_t /*batch*/) const override { return {}; }

 private:
  const Run* run_;
  RunInfo info_;
  std::size_t device_;
};

/// Gives a Run for each timeline: the host's, and each timed device's.
class Timelines {
 public:
  explicit Timelines(const Run& run) : run_{&run} {
    for (std::size_t device = 0; device < run.info().devices.size(); ++device) {
      if (run.device_batches(device) > 0) devices_.try_emplace(device, run, device);
    }
  }

  /// The timed devices, by their place in `RunInfo::devices`.
  [[nodiscard]] const std::map<std::size_t, DeviceView>& devices() const { return devices_; }
  [[nodiscard]] const Run& of(std::optional<std::size_t> device) const {
    return device ? devices_.at(*device) : *run_;
  }

 private:
  const Run* run_;
  std::map<std::size_t, DeviceView> devices_;
};

}  // namespace layerwatt
