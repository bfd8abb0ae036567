#include "insight/benchmark.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace layerwatt {
namespace {

double samples_in(const Setting& setting) {
  return static_cast<double>(setting.batch_size.value_or(1));
}

Timing time_calls(const Stretch& stretch, double samples) {
  std::vector<double> seconds;
  for (std::size_t i = 1; i < stretch.marks.size(); ++i) {
    seconds.push_back(to_seconds(stretch.marks[i] - stretch.marks[i - 1]));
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
    benchmark.warnings.push_back(fmt::format(
        "The cheapest is chosen among the measured settings. {} with only an estimate {} left out, "
        "and may be cheaper.",
        estimated, estimated == 1 ? "is" : "are"));
  }
  if (close > 0) {
    benchmark.warnings.push_back(
        fmt::format("The cheapest setting's interval overlaps that of {} other{}.", close,
                    close == 1 ? "" : "s"));
  }
}

}  // namespace

Trial summarize_trial(Setting setting, const Gauge& gauge, const Stretch& stretch,
                      bool on_accelerator) {
  const Steady steady = gauge.judge(stretch);
  const Feeds& feeds = gauge.feeds();
  Trial trial{.setting = std::move(setting), .warnings = gauge.warnings()};
  trial.timing = time_calls(stretch, samples_in(trial.setting));
  const auto covers = [](const Feed& feed) {
    return feed.part == Part::gpu || feed.part == Part::board;
  };
  if (on_accelerator && std::ranges::none_of(feeds.live, covers)) {
    trial.warnings.push_back("No sensor covers " + trial.setting.device +
                             ", so its energy is unknown and it cannot be the cheapest.");
  } else if (steady.joules) {
    trial.source = feeds.source;
    trial.method = feeds.method;
    trial.energy = gauge.energy(*steady.joules, steady.margin);
    trial.joules_per_sample = *steady.joules / samples_in(trial.setting);
    trial.settled = steady.settled && feeds.source == Source::measured;
  } else if (feeds.source != Source::none) {
    trial.warnings.emplace_back(
        "A setting saw too few updates of the sensor, so its energy is unknown. Raise "
        "max_seconds.");
  }
  return trial;
}

Benchmark rank_trials(std::vector<Trial> trials) {
  Benchmark benchmark{.trials = std::move(trials)};
  std::optional<double> reference;
  for (Trial& trial : benchmark.trials) {
    for (const std::string& warning : trial.warnings) {
      if (std::ranges::count(benchmark.warnings, warning) > 0) continue;
      benchmark.warnings.push_back(warning);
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
