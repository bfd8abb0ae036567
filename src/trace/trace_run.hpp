// Presents a trace as a run, so that one timeline and one fit serve both.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "schema/run.hpp"
#include "trace/resolved_trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt::trace {

/// On a device with a sensor, each kernel of each owner has a cost key of its own, so that the fit
/// finds watts for kernels.
class TraceRun final : public Run {
 public:
  TraceRun(const ResolvedTrace& resolved, TraceSensors sensors);

  static constexpr std::size_t kMaxKernels = 8192;

  /// The kernels that were sometimes charged to their owner's key, because there were too many
  /// kernels to give each its own.
  [[nodiscard]] const std::set<NameId>& unkeyed() const { return unkeyed_; }
  /// The mean time for which the devices with a sensor ran nothing.
  [[nodiscard]] double idle_seconds() const;

  [[nodiscard]] const RunInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t event_batches() const override { return host_.size(); }
  [[nodiscard]] EventBatch events(std::size_t batch) const override { return host_[batch]; }
  [[nodiscard]] std::size_t device_batches(std::size_t device) const override {
    return devices_[device].size();
  }
  [[nodiscard]] EventBatch device_events(std::size_t device, std::size_t batch) const override {
    return devices_[device][batch];
  }
  [[nodiscard]] std::size_t reading_batches() const override {
    return live_ ? live_->reading_batches() : 1;
  }
  [[nodiscard]] std::vector<Reading> readings(std::size_t batch) const override {
    return live_ ? live_->readings(batch) : logged_;
  }
  [[nodiscard]] std::size_t loss_batches() const override { return 0; }
  [[nodiscard]] std::vector<Loss> losses(std::size_t /*batch*/) const override { return {}; }
  [[nodiscard]] Nanos launch_time(std::uint32_t launch) const override {
    return launch_times_[launch];
  }

 private:
  void add_host(const ResolvedTrace& resolved, Nanos shift);
  void add_device(const ResolvedTrace& resolved, const TracedDevice& device, Nanos shift);
  CostKey key_of(Site owner, NameId kernel);

  RunInfo info_;
  std::shared_ptr<const Run> live_;
  std::vector<Reading> logged_;
  std::vector<EventBatch> host_;
  std::vector<std::vector<EventBatch>> devices_;
  std::deque<Nanos> launch_times_;
  std::map<std::pair<std::uint32_t, NameId>, CostKey> keys_;  // By owner and kernel.
  std::set<NameId> unkeyed_;
  double idle_seconds_ = 0;  // Summed over the devices with a sensor.
};

}  // namespace layerwatt::trace
