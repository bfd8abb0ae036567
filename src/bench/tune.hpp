// What `tune()` works out before its trials and after them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/paired_trial.hpp"

namespace layerwatt {

/// The share of a profiled step's time that each kind of change could act on: `convolution`,
/// `products`, `attention`, `recompute`, `optimizer`, `input`, `overhead` and `all`.
std::map<std::string, double> tuning_evidence(const Profile& profile);

struct TuningRuns {
  TrialFacts baseline;
  double samples_per_step = 1;
  std::vector<PairedTrial> trials;
  /// The search's winner, measured again.
  std::optional<PairedTrial> confirmation;
};

/// A saving is claimed only if the confirmation bears it out. It is projected over `steps`.
Tuning summarize_tuning(const TuningRuns& runs, const TuningLimits& limits, std::uint64_t steps,
                        const Grid& grid);

}  // namespace layerwatt
