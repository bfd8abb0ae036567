// Answers `should_stop` while a run goes on.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "energy/sensor_choice.hpp"

namespace layerwatt {

/// A running total of a live run's energy, and the stop rules on it. Each call costs the same
/// however long the run is. It counts the sensors that the report would. Any thread may call any
/// method.
class Budget {
 public:
  struct Limits {
    std::optional<double> joules;
    std::optional<double> joules_per_loss;
    std::uint64_t window = 0;  ///< Losses to a block.
  };

  void take(const RunInfo& info, std::span<const Reading> readings);
  void add_loss(const Loss& loss);
  /// Restarts the count of energy and losses from zero.
  void reset();
  /// The joules since the start or the last reset, as far as the readings taken go.
  std::pair<std::optional<double>, Source> spent();
  /// Whether a limit is exceeded. Throws Error if the limits are invalid.
  bool exceeded(const Limits& limits);

 private:
  [[nodiscard]] std::pair<std::optional<double>, Source> total() const;

  std::mutex mutex_;
  RunInfo info_;
  Nanos last_reading_ = 0;
  std::vector<SensorSummarizer> summarizers_;  // By counter.
  std::vector<double> origins_;                // Their joules at the last reset.
  double block_origin_ = 0;
  bool has_given_losses_ = false;
  LossBlock open_;
  std::optional<LossBlock> last_;
};

}  // namespace layerwatt
