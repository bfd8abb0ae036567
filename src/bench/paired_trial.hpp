// Measures one change against the baseline in pairs of loops that run back to back. Only the ratio
// within a pair is used, so a machine whose pace or power drifts does no harm.
#pragma once

#include <optional>
#include <vector>

#include "base/statistics.hpp"
#include "bench/steady_state.hpp"
#include "schema/tuning.hpp"

namespace layerwatt {

struct SampledLoop {
  TimedLoop loop;
  double samples_per_call = 1;
};

/// The logarithms of what a sample cost in each pair.
struct LogCosts {
  Moments joules;
  Moments seconds;
};

class PairedTrial {
 public:
  /// With `on_accelerator`, the energy is unknown unless a sensor covers the device.
  PairedTrial(TrialFacts given, TuningLimits limits, bool on_accelerator)
      : facts{std::move(given)}, limits_{limits}, on_accelerator_{on_accelerator} {}

  void add_pair(const SteadyStateMeter& meter, const SampledLoop& baseline,
                const SampledLoop& changed);
  /// The same, from the costs of one sample.
  void add_costs(Source source, const SteadyCost& baseline, const SteadyCost& changed);

  /// Whether it has been rejected for something other than its cost.
  [[nodiscard]] std::optional<Diagnostic> fault() const;
  /// Whether a search should measure another pair. Stopping by the results flatters them, so the
  /// figures that are reported for a winner must come from a trial that does not ask this.
  /// `to_beat` is the best saving so far.
  [[nodiscard]] bool is_undecided(double to_beat = 0) const;
  /// All but the figures that depend on other trials.
  [[nodiscard]] TunedTrial judge() const;

  [[nodiscard]] const std::vector<SteadyCost>& baseline_costs() const { return baseline_costs_; }
  [[nodiscard]] const SensorChoice& choice() const { return choice_; }
  [[nodiscard]] const Diagnostics& warnings() const { return warnings_; }

  TrialFacts facts;

 private:
  TuningLimits limits_;
  bool on_accelerator_;
  SensorChoice choice_;
  Diagnostics warnings_;
  LogCosts ratios_;
  std::vector<SteadyCost> baseline_costs_;
};

/// The geometric mean. With one value its interval has no width, and nothing may be concluded.
std::optional<Interval> mean_of_logs(const Moments& logs);

}  // namespace layerwatt
