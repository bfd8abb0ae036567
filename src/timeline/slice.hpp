// Reads only the latest part of a growing run.
#pragma once

#include "schema/run.hpp"

namespace layerwatt {

/// A view of the end of a run, from the last batch of events that begins at or before `from`. It
/// has no losses, and must not outlive the run.
class Slice final : public Run {
 public:
  Slice(const Run& run, Nanos from);

  [[nodiscard]] const RunInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t event_batches() const override {
    return run_->event_batches() - first_events_;
  }
  [[nodiscard]] EventBatch events(std::size_t batch) const override {
    return run_->events(first_events_ + batch);
  }
  [[nodiscard]] std::size_t reading_batches() const override {
    return run_->reading_batches() - first_readings_;
  }
  [[nodiscard]] std::vector<Reading> readings(std::size_t batch) const override;
  [[nodiscard]] std::size_t loss_batches() const override { return 0; }
  [[nodiscard]] std::vector<Loss> losses(std::size_t /*batch*/) const override { return {}; }

  [[nodiscard]] std::size_t device_batches(std::size_t device) const override {
    return run_->device_batches(device) - first_device_events_[device];
  }
  [[nodiscard]] EventBatch device_events(std::size_t device, std::size_t batch) const override {
    return run_->device_events(device, first_device_events_[device] + batch);
  }

 private:
  const Run* run_;
  RunInfo info_;
  std::size_t first_events_;
  std::size_t first_readings_ = 0;
  std::vector<std::size_t> first_device_events_;
};

}  // namespace layerwatt
