// Notices a GPU's energy counter that loses energy when it is read.
#pragma once

#include <optional>

#include "schema/run.hpp"

namespace layerwatt {

/// Finds out whether reading a GPU's energy counter lowers it, as happens on some hosts.
///
/// A counter that shows less than the GPU's power readings proves little, since those can miss most
/// of the time. So a suspect counter is tested by polling it rapidly. A good counter is unaffected,
/// while one that loses energy at each read almost stops.
class DisturbanceCheck {
 public:
  /// `window` is what the power readings average over.
  explicit DisturbanceCheck(Nanos window) : window_{window} {}

  void saw_power(const Reading& reading);
  void saw_energy(const Reading& reading);
  /// Whether the test is running, so that the counter should be polled rapidly.
  [[nodiscard]] bool is_testing() const { return rounds_left_ > 0; }
  /// Set once the counter is found to lose energy: its energy over that of the power readings.
  [[nodiscard]] std::optional<double> verdict() const { return verdict_; }

 private:
  void integrate(Nanos time);

  Nanos window_;
  std::optional<std::uint64_t> microwatts_;
  Nanos integrated_until_ = 0;
  std::optional<Reading> start_;  ///< The counter at the start of the stretch being compared.
  double expected_ = 0;           ///< Microjoules since then, by the power readings.
  Nanos next_test_ = 0;
  int rounds_left_ = 0;
  std::optional<double> verdict_;
};

}  // namespace layerwatt
