#include "insight/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "insight/noise.hpp"
#include "insight/step_energy.hpp"
#include "model/step_parts.hpp"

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
  /// Joules vary as the time does, and are in doubt as `energy` is.
  [[nodiscard]] Figure joules(double value, const Energy& energy, const Figure& seconds) const {
    if (!seconds.margin || seconds.value <= 0) return {value};
    // Two estimates share their power model, so its range says nothing about their difference.
    const Energy& whole = *profile_->energy;
    const bool modelled = profile_->source != Source::measured && whole.low > 0;
    const double low = energy.low * (modelled ? whole.joules / whole.low : 1);
    const double doubt = energy.joules > 0 ? std::max(0.0, 1 - (low / energy.joules)) : 0;
    return {value, value * std::hypot(*seconds.margin / *seconds.value, doubt)};
  }

  const Profile* profile_;
  bool per_step_;
  bool with_energy_;
  std::uint64_t settled_steps_;
};

std::string covered_parts(const Profile& profile) {
  std::set<Part> parts;
  for (const Domain& domain : profile.domains) {
    if (domain.joules) parts.insert(domain.part);
  }
  std::string names;
  for (const Part part : parts) names.append(names.empty() ? "" : " and ").append(name_of(part));
  return names;
}

/// Why the two sides' joules are not of one kind, if they are not.
std::optional<std::string> energy_mismatch(const Profile& before, const Profile& after) {
  const auto kind = [](const Profile& profile) {
    return profile.energy ? name_of(profile.source) : "unknown";
  };
  if (kind(before) != kind(after)) {
    return fmt::format("it is {} before and {} after", kind(before), kind(after));
  }
  if (!before.energy) return std::nullopt;
  if (covered_parts(before) != covered_parts(after)) {
    return fmt::format("it covers {} before and {} after", covered_parts(before),
                       covered_parts(after));
  }
  if (before.source != Source::measured && before.method != after.method) {
    return "the two estimates have different power models";
  }
  return std::nullopt;
}

void add_warnings(const Profile& before, const Profile& after, Comparison& comparison) {
  std::vector<std::string>& warnings = comparison.warnings;
  if (!comparison.per_step) {
    warnings.emplace_back("Whole runs are compared, since they do not both have steps.");
  } else if (is_trace(before) != is_trace(after)) {
    warnings.emplace_back("Only one side was traced operator by operator, which slows a step.");
  }
  for (const auto& [side, profile] : {std::pair{"Before", &before}, std::pair{"After", &after}}) {
    for (const std::string& warning : profile->warnings) {
      const bool shared = std::ranges::count(before.warnings, warning) > 0 &&
                          std::ranges::count(after.warnings, warning) > 0;
      if (shared && profile == &after) continue;
      warnings.push_back(fmt::format("{}: {}", shared ? "Both" : side, warning));
    }
  }
}

}  // namespace

Comparison compare(const Profile& before, const Profile& after) {
  Comparison comparison{has_steps(before.steps) && has_steps(after.steps), before.steps.count,
                        after.steps.count};
  if (const auto mismatch = energy_mismatch(before, after)) {
    comparison.warnings.push_back("Energy is not compared: " + *mismatch + ".");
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
