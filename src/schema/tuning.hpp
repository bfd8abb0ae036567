// The result of `tune()`, which measures changes to a model's step against the step as it was.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// A mean with its 95% interval.
struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// What a trial must keep to, however much it saves.
struct TuningLimits {
  double tolerance = 0;  ///< Of the relative difference in outputs, and in gradients.
  std::optional<double> max_slowdown;
  std::optional<std::uint64_t> max_memory;
};

/// What is known of a trial apart from its timed loops.
struct TrialFacts {
  std::string name;
  std::string code;  ///< The Python that makes the change, and that was run.
  bool alters_training = false;
  bool changes_workers = false;
  std::optional<double> one_off_seconds;  ///< Making the change, and the first call.
  std::optional<double> output_difference;
  std::optional<double> gradient_difference;
  std::optional<std::uint64_t> peak_bytes;
  std::optional<std::string> error;
};

struct SampleCost {
  std::optional<Interval> joules;
  std::optional<Interval> seconds;
};

struct TunedTrial {
  TrialFacts facts;
  std::size_t pairs = 0;
  SampleCost per_sample;
  std::optional<Interval> saving;    ///< A share of the baseline's joules per sample.
  std::optional<Interval> slowdown;  ///< Its time per sample over the baseline's.
  std::optional<double> payback_steps;
  bool on_pareto_front = false;
  std::optional<Diagnostic> rejection;
};

/// What the best trial saves over many steps of the baseline's size.
struct ProjectedSaving {
  std::uint64_t steps = 0;
  Interval kwh;
  Carbon carbon;
};

struct Tuning {
  Source source = Source::none;
  Diagnostics method;
  TuningLimits limits;
  TunedTrial baseline;
  double samples_per_step = 1;
  std::vector<TunedTrial> trials;
  std::optional<TunedTrial> best;  ///< Its figures are from runs that played no part in its choice.
  std::optional<ProjectedSaving> projected;
  Diagnostics warnings;
};

}  // namespace layerwatt
