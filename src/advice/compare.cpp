#include "advice/compare.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "advice/noise.hpp"
#include "advice/step_energy.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

struct Figure {
  std::optional<double> value;
  std::optional<double> margin;  ///< Half the 95% interval.
};

struct CostFigures {
  Figure seconds;
  Figure joules;
};

Change change_of(const Figure& before, const Figure& after) {
  Change change{before.value, after.value};
  if (!before.value || !after.value) return change;
  change.difference = *after.value - *before.value;
  if (*before.value > 0) change.relative = *change.difference / *before.value;
  if (!before.margin || !after.margin) return change;
  change.noise = std::hypot(*before.margin, *after.margin);
  // The second term is for rounding, where every step is the same.
  change.beyond_noise = std::abs(*change.difference) > *change.noise + (1e-9 * *before.value);
  return change;
}

CostChange change_of(std::string_view name, const CostFigures& before, const CostFigures& after) {
  return {std::string{name}, change_of(before.seconds, after.seconds),
          change_of(before.joules, after.joules)};
}

/// One profile's figures, in the terms of a comparison.
class ComparedSide {
 public:
  ComparedSide(const Profile& profile, const Comparison& terms)
      : profile_{&profile},
        per_step_{terms.per_step},
        with_energy_{terms.source != Source::none},
        settled_steps_{profile.steps.count - profile.steps.warmup} {}

  [[nodiscard]] CostFigures total() const {
    const Steps& steps = profile_->steps;
    Figure seconds{profile_->seconds};
    if (per_step_) {
      seconds = {steps.mean_seconds, mean_margin(steps.stddev_seconds, settled_steps_)};
    }
    if (!with_energy_) return {seconds};
    const Energy& energy = *profile_->energy;
    return {seconds, joules(per_step_ ? step_joules(*profile_).value_or(0) : energy.joules, energy,
                            seconds)};
  }

  [[nodiscard]] CostFigures part(std::size_t index) const {
    const Steps& steps = profile_->steps;
    return {{parts_of(steps.breakdown)[index],
             mean_margin(parts_of(steps.breakdown_stddev)[index], settled_steps_)}};
  }

  [[nodiscard]] CostFigures layer(const Layer& layer) const {
    const double scale = layer.scale / (per_step_ ? static_cast<double>(profile_->steps.count) : 1);
    Figure seconds{scale * layer.total.seconds, 0.0};
    for (const auto& phase : layer.phases) {
      if (!phase || !seconds.margin) continue;
      const auto margin = seconds_margin(*phase);
      seconds.margin = margin ? std::optional{*seconds.margin + (scale * *margin)} : std::nullopt;
    }
    const auto& energy = layer.total.energy;
    if (!with_energy_ || !energy) return {seconds};
    return {seconds, joules(scale * energy->joules, *energy, seconds)};
  }

 private:
  /// The margin of the joules combines the relative noise of the time with that of `energy`.
  [[nodiscard]] Figure joules(double value, const Energy& energy, const Figure& seconds) const {
    if (!seconds.margin || seconds.value <= 0) return {value};
    // Two estimates share their power model, so its range says nothing about their difference.
    const Energy& whole = *profile_->energy;
    const bool modelled = profile_->source != Source::measured && whole.low > 0;
    const double low = energy.low * (modelled ? whole.joules / whole.low : 1);
    const double margin = energy.joules > 0 ? std::max(0.0, 1 - (low / energy.joules)) : 0;
    return {value, value * std::hypot(*seconds.margin / *seconds.value, margin)};
  }

  const Profile* profile_;
  bool per_step_;
  bool with_energy_;
  std::uint64_t settled_steps_;
};

std::string covered_components(const Profile& profile) {
  std::set<Component> parts;
  for (const Domain& domain : profile.domains) {
    if (domain.joules) parts.insert(domain.component);
  }
  std::string names;
  for (const Component part : parts) {
    names.append(names.empty() ? "" : " and ").append(name_of(part));
  }
  return names;
}

/// Why the two sides' joules cannot be compared, or empty if they can.
std::optional<Diagnostic> energy_mismatch(const Profile& before, const Profile& after) {
  const auto kind = [](const Profile& profile) {
    return profile.energy ? name_of(profile.source) : "unknown";
  };
  if (kind(before) != kind(after)) {
    return Diagnostic{Code::compared_sources_differ, kind(before), kind(after)};
  }
  if (!before.energy) return std::nullopt;
  if (covered_components(before) != covered_components(after)) {
    return Diagnostic{Code::compared_coverage_differs, covered_components(before),
                      covered_components(after)};
  }
  if (before.source != Source::measured && before.method != after.method) {
    return Diagnostic{Code::compared_models_differ};
  }
  return std::nullopt;
}

void add_warnings(const Profile& before, const Profile& after, Comparison& comparison) {
  Diagnostics& warnings = comparison.warnings;
  if (!comparison.per_step) {
    warnings.push_back({Code::compared_whole_runs});
  } else if (is_trace(before) != is_trace(after)) {
    warnings.push_back({Code::compared_trace_with_run});
  }
  for (const Diagnostic& warning : before.warnings) {
    warnings.push_back(has_alike(after.warnings, warning) ? Diagnostic{Code::from_both, warning}
                                                          : Diagnostic{Code::from_before, warning});
  }
  for (const Diagnostic& warning : after.warnings) {
    if (!has_alike(before.warnings, warning)) warnings.push_back({Code::from_after, warning});
  }
}

}  // namespace

Comparison compare(const Profile& before, const Profile& after) {
  Comparison comparison{has_steps(before.steps) && has_steps(after.steps), before.steps.count,
                        after.steps.count};
  if (const auto mismatch = energy_mismatch(before, after)) {
    comparison.warnings.push_back(*mismatch);
  } else if (before.energy) {
    comparison.source = before.source;
  }
  add_warnings(before, after, comparison);

  const ComparedSide first{before, comparison};
  const ComparedSide second{after, comparison};
  comparison.total = change_of(comparison.per_step ? "step" : "run", first.total(), second.total());
  for (std::size_t i = 0; comparison.per_step && i < kStepParts.size(); ++i) {
    comparison.breakdown.push_back(change_of(kStepParts[i], first.part(i), second.part(i)));
  }
  std::map<std::string_view, std::pair<CostFigures, CostFigures>> layers;
  for (const Layer& layer : before.layers) layers[layer.name].first = first.layer(layer);
  for (const Layer& layer : after.layers) layers[layer.name].second = second.layer(layer);
  for (const auto& [name, sides] : layers) {
    comparison.layers.push_back(change_of(name, sides.first, sides.second));
  }
  std::ranges::stable_sort(comparison.layers, std::greater{}, [](const CostChange& layer) {
    return std::abs(layer.seconds.after.value_or(0) - layer.seconds.before.value_or(0));
  });
  return comparison;
}

Verdict judge(const Change& change, double threshold) {
  if (!change.difference || *change.difference <= threshold * *change.before) {
    return Verdict::within;
  }
  if (!change.beyond_noise) return Verdict::unknown;
  return *change.beyond_noise ? Verdict::regression : Verdict::within;
}

}  // namespace layerwatt
