#include "profile/forecast.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "profile/carbon.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

constexpr std::uint64_t kFewestSteps = 10;
// An allowance for the steps that have not run. A host's pace and a chip's watts wander by a few
// percent over minutes, which a short run cannot show.
constexpr double kUnseenDrift = 0.05;

/// `margin` is that of a step's time, as a share of it.
Energy forecast_energy(const Profile& profile, double steps, double margin) {
  const Energy& step = *profile.throughput.step_energy;
  const double steady = step.joules * static_cast<double>(profile.steps.steady_count());
  const double once = std::max(0.0, 1 - (steady / profile.energy->joules));
  const Energy fixed = profile.energy->times(once);
  const Energy rest = step.times(steps);
  return {fixed.joules + rest.joules, fixed.low + (rest.low * std::max(0.0, 1 - margin)),
          fixed.high + (rest.high * (1 + margin))};
}

}  // namespace

Forecast forecast(const Profile& profile, Horizon horizon) {
  if (horizon.steps == 0) throw Error{"A forecast needs at least one step."};
  Forecast result{horizon, profile.source};
  const Steps& steps = profile.steps;
  if (!has_steps(steps) || steps.mean_seconds <= 0) {
    result.warnings.push_back({Code::forecast_no_steps});
    return result;
  }
  if (steps.steady_count() < kFewestSteps) {
    result.warnings.push_back({Code::forecast_few_steps, steps.steady_count(), kFewestSteps});
  }
  const auto rest = static_cast<double>(horizon.steps - std::min(horizon.steps, steps.warmup));
  const double steady = *steps.mean_seconds * static_cast<double>(steps.steady_count());
  result.seconds = std::max(0.0, profile.seconds - steady) + (rest * *steps.mean_seconds);
  const double ahead =
      std::max(0.0, 1 - (static_cast<double>(steps.steady_count()) / std::max(rest, 1.0)));
  // One step has no spread, so its interval is given the whole of its length either way.
  const double margin =
      ahead *
      ((steps.margin_seconds.value_or(*steps.mean_seconds) / *steps.mean_seconds) + kUnseenDrift);
  if (steps.margin_seconds) result.seconds_margin = rest * *steps.mean_seconds * margin;
  if (!profile.throughput.step_energy || profile.energy->joules <= 0) return result;
  result.energy = forecast_energy(profile, rest, margin);
  const Carbon carbon = carbon_of(result.energy, profile.grid);
  result.kwh = carbon.kwh;
  result.kg = carbon.kg;
  result.cost = carbon.cost;
  return result;
}

}  // namespace layerwatt
