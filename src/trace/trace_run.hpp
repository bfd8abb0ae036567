#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "model/profile.hpp"
#include "model/run.hpp"
#include "trace/sensing.hpp"
#include "trace/study.hpp"

namespace layerwatt::trace {

/// A trace as a run, so that one analysis serves both.
///
/// On a device with a sensor, each kernel of each owner is a layer of its own below that owner,
/// with the kernel's name for its type. One fit thus prices kernels and layers alike.
class TraceRun final : public Run {
 public:
  TraceRun(const Study& study, Sensing sensing);

  /// Turns those extra layers of this run's profile into joules of their kernels and owners.
  void fold(const Trace& trace, Profile& profile) const;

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

 private:
  struct Extra {
    Site owner;
    std::optional<NameId> kernel;  ///< Empty for the layer that stands for an activity.
  };

  void add_host(const Study& study, Nanos shift);
  void add_device(const Study& study, const TracedDevice& device, Nanos shift);
  Site site_of(Site owner, NameId kernel);
  LayerId extra_layer(LayerId parent, Extra extra);

  RunInfo info_;
  std::shared_ptr<const Run> live_;
  std::vector<Reading> logged_;
  std::vector<EventBatch> host_;
  std::vector<std::vector<EventBatch>> devices_;
  std::size_t real_layers_;
  std::vector<Extra> extras_;
  std::map<std::pair<std::uint32_t, std::optional<NameId>>, LayerId> extra_ids_;
  std::set<NameId> unpriced_;
  double idle_seconds_ = 0;  // Summed over the devices with a sensor.
};

}  // namespace layerwatt::trace
