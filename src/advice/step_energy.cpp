#include "advice/step_energy.hpp"

#include <algorithm>

#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

/// The rows of `outside` do not match the breakdown where a device works while the host waits, or
/// where a trace has operators outside its layers, or where they are summed over ranks.
bool outside_matches_breakdown(const Profile& profile) {
  const auto& step = profile.steps.breakdown;
  return !is_trace(profile) && profile.ranks.empty() && !(step && step->device_compute > 0);
}

/// Waits are at idle power, if that is known, and the work takes the rest of the energy.
StepWatts watts_from_idle(const Profile& profile, double mean) {
  const Steps& steps = profile.steps;
  const Breakdown step = steps.breakdown.value_or(Breakdown{});
  const double work = (steps.mean_seconds.value_or(0) - step.input - step.compile - step.other) *
                      static_cast<double>(steps.count);
  if (work <= 0 || work > profile.seconds) return {mean, mean, mean, mean, mean};
  const double idle = std::min(mean, profile.idle_watts.value_or(mean));
  return {idle, idle, idle, idle + ((mean - idle) * profile.seconds / work), idle};
}

}  // namespace

std::optional<StepWatts> step_watts(const Profile& profile) {
  if (!profile.energy || profile.seconds <= 0) return std::nullopt;
  const double mean = profile.energy->joules / profile.seconds;
  if (!outside_matches_breakdown(profile)) return watts_from_idle(profile, mean);
  double joules_left = profile.energy->joules;
  double seconds_left = profile.seconds;
  const auto take = [&](std::initializer_list<Activity> activities) {
    double joules = 0;
    double seconds = 0;
    for (const auto& [activity, cost, host_seconds] : profile.outside) {
      if (!cost.energy || std::ranges::count(activities, activity) == 0) continue;
      joules += cost.energy->joules;
      seconds += cost.seconds;
    }
    joules_left -= joules;
    seconds_left -= seconds;
    return seconds > 0 ? joules / seconds : mean;
  };
  StepWatts watts{take({Activity::input}), take({Activity::compile}),
                  take({Activity::other, Activity::profiler}), mean, take({Activity::idle})};
  take({Activity::startup, Activity::shutdown});
  // If the run has almost no work, the remainder is rounding error, so keep the mean.
  if (seconds_left > 1e-6 * profile.seconds) watts.work = std::max(0.0, joules_left) / seconds_left;
  return watts;
}

std::optional<double> step_joules(const Profile& profile) {
  const auto watts = step_watts(profile);
  const Steps& steps = profile.steps;
  if (!watts || !steps.mean_seconds) return std::nullopt;
  const Breakdown parts = steps.breakdown.value_or(Breakdown{});
  const double work = *steps.mean_seconds - parts.input - parts.compile - parts.other;
  const double idle = steps.idle_seconds.value_or(0);
  return (parts.input * watts->input) + (parts.compile * watts->compile) +
         ((parts.other - idle) * watts->other) + (idle * watts->idle) + (work * watts->work);
}

}  // namespace layerwatt
