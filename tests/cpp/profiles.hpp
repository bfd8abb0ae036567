// Profiles made by hand, for the tests of what follows the analysis.
#pragma once

#include <string>

#include "schema/profile.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt::test {

/// A run of 100 such steps at 50 W, whose times spread by 2%.
inline Profile profile_of_steps(const Breakdown& step, const std::string& framework = "") {
  double mean = 0;
  for (const auto& part : parts_of(step)) mean += part.value_or(0);
  const double joules = 100 * mean * 50;
  ProfileDraft profile{{.seconds = 100 * mean,
                        .source = Source::measured,
                        .energy = Energy{joules, joules, joules},
                        .domains = {{.name = "package-0", .joules = joules}}}};
  profile.mean_watts = 50;
  profile.steps = {100, 0, StepSource::optimizer, mean, 0.02 * mean, step};
  profile.throughput.step_energy = profile.energy->times(0.01);
  profile.operations.framework = framework;
  return profile;
}

/// Adds a child of the model, whose forward pass is called 100 times at 50 W.
inline Layer& add_leaf(ProfileDraft& profile, const std::string& name, double seconds,
                       double macs) {
  if (profile.layers.empty()) profile.layers.push_back({.type = "Net"});
  profile.layers.push_back({.name = name, .short_name = name, .type = "Linear", .depth = 1});
  for (Layer* layer : {&profile.layers.front(), &profile.layers.back()}) {
    auto& forward = layer->phases[0];
    const double total = layer->total.seconds + seconds;
    const Work work{macs + (forward ? forward->work->macs : 0)};
    const double own = layer->depth > 0 ? seconds : 0;
    layer->total = {total, Energy{50 * total, 49 * total, 51 * total}};
    forward = {100, layer->total, own, 50 * own, {}, {}, work, 0.02 * total / 100};
  }
  return profile.layers.back();
}

}  // namespace layerwatt::test
