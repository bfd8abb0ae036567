#include "bench/benchmark.hpp"

#include <algorithm>
#include <cmath>

namespace layerwatt {
namespace {

double samples_in(const Setting& setting) {
  return static_cast<double>(setting.batch_size.value_or(1));
}

Timing time_calls(const TimedLoop& loop, double samples) {
  std::vector<double> seconds;
  for (std::size_t i = 1; i < loop.marks.size(); ++i) {
    seconds.push_back(to_seconds(loop.marks[i] - loop.marks[i - 1]));
  }
  std::ranges::sort(seconds);
  const auto quantile = [&](double part) {
    const double place = part * static_cast<double>(seconds.size() - 1);
    return std::lerp(seconds[static_cast<std::size_t>(place)],
                     seconds[static_cast<std::size_t>(std::ceil(place))],
                     place - std::floor(place));
  };
  return {seconds.size(), quantile(0.5), quantile(0.25), quantile(0.75), samples / quantile(0.5)};
}

/// The trial with the least of a figure, among those that have it.
template <typename Figure>
std::optional<std::size_t> least_trial(const std::vector<Trial>& trials, Figure figure) {
  std::optional<std::size_t> best;
  for (std::size_t index = 0; index < trials.size(); ++index) {
    const std::optional<double> value = figure(trials[index]);
    if (value && (!best || value < figure(trials[*best]))) best = index;
  }
  return best;
}

void warn_of_ranking(Benchmark& benchmark, const Trial& cheapest) {
  std::size_t estimated = 0;
  std::size_t close = 0;
  const double most = cheapest.energy.value_or(Energy{}).high / samples_in(cheapest.setting);
  for (const Trial& trial : benchmark.trials) {
    if (&trial == &cheapest || !trial.energy) continue;
    if (trial.source != cheapest.source) {
      ++estimated;
    } else if (trial.source == Source::measured &&
               trial.energy->low / samples_in(trial.setting) <= most) {
      ++close;
    }
  }
  if (estimated > 0) {
    benchmark.warnings.push_back({Code::cheapest_among_measured, estimated});
  }
  if (close > 0) {
    benchmark.warnings.push_back({Code::cheapest_overlaps, close});
  }
}

}  // namespace

Trial summarize_trial(Setting setting, const SteadyStateMeter& meter, const TimedLoop& loop,
                      bool on_accelerator) {
  const SteadyCost steady = meter.measure(loop);
  const SensorChoice& choice = meter.choice();
  Trial trial{.setting = std::move(setting), .warnings = meter.warnings()};
  trial.timing = time_calls(loop, samples_in(trial.setting));
  if (on_accelerator && !meter.covers_accelerator()) {
    trial.warnings.push_back({Code::setting_without_sensor, trial.setting.device});
  } else if (steady.joules) {
    trial.source = choice.source;
    trial.method = choice.method;
    trial.energy = meter.energy(*steady.joules, steady.margin);
    trial.joules_per_sample = *steady.joules / samples_in(trial.setting);
    trial.settled = steady.settled && choice.source == Source::measured;
  } else if (choice.source != Source::none) {
    trial.warnings.push_back({Code::setting_unmeasured});
  }
  return trial;
}

Benchmark rank_trials(std::vector<Trial> trials) {
  Benchmark benchmark{.trials = std::move(trials)};
  std::optional<double> reference;
  for (Trial& trial : benchmark.trials) {
    for (const Diagnostic& warning : trial.warnings) {
      if (!has_alike(benchmark.warnings, warning)) benchmark.warnings.push_back(warning);
    }
    if (!trial.timing) continue;
    if (!reference) reference = trial.timing->samples_per_second;
    trial.speedup = trial.timing->samples_per_second / *reference;
  }
  benchmark.fastest = least_trial(benchmark.trials, [](const Trial& trial) {
    return trial.speedup ? std::optional{-*trial.speedup} : std::nullopt;
  });
  for (const Source source : {Source::measured, Source::estimated}) {
    benchmark.cheapest = least_trial(benchmark.trials, [&](const Trial& trial) {
      return trial.source == source ? trial.joules_per_sample : std::nullopt;
    });
    if (!benchmark.cheapest) continue;
    warn_of_ranking(benchmark, benchmark.trials[*benchmark.cheapest]);
    break;
  }
  return benchmark;
}

}  // namespace layerwatt
