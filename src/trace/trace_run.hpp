#pragma once

#include <memory>
#include <vector>

#include "model/run.hpp"
#include "trace/study.hpp"

namespace layerwatt::trace {

/// A trace as a run, so that one analysis serves both. Its readings are those of `sensors`, if any.
class TraceRun final : public Run {
 public:
  /// `about` gives the range and the counters. `shift` turns the trace's times into its times.
  TraceRun(const Study& study, RunInfo about, Nanos shift, std::shared_ptr<const Run> sensors);

  [[nodiscard]] const RunInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t event_batches() const override { return host_.size(); }
  [[nodiscard]] EventBatch events(std::size_t batch) const override { return host_[batch]; }
  [[nodiscard]] std::size_t reading_batches() const override {
    return sensors_ ? sensors_->reading_batches() : 0;
  }
  [[nodiscard]] std::vector<Reading> readings(std::size_t batch) const override {
    return sensors_->readings(batch);
  }
  [[nodiscard]] std::size_t loss_batches() const override {
    return sensors_ ? sensors_->loss_batches() : 0;
  }
  [[nodiscard]] std::vector<Loss> losses(std::size_t batch) const override {
    return sensors_->losses(batch);
  }

 private:
  RunInfo info_;
  std::shared_ptr<const Run> sensors_;
  std::vector<EventBatch> host_;
};

}  // namespace layerwatt::trace
