#include "analysis/domains.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/ticks.hpp"

namespace layerwatt {
namespace {

// A busy core adds about 2 W to a large server and up to about 30 W to a desktop at full boost.
constexpr double kDefaultWattsPerCore = 8;
constexpr double kDefaultRange = 4;
constexpr double kStatedRange = 2;

/// The least and the most power over stretches of a few updates.
class Swing {
 public:
  void add(const Increment& increment) {
    const Nanos time = increment.bracket.end;
    joules_ += increment.joules.value_or(0);
    if (start_ && increment.joules) {
      if (time - *start_ < 150 * kMillisecond) return;
      ++stretches_;
      low_ = std::min(low_, joules_ / to_seconds(time - *start_));
      high_ = std::max(high_, joules_ / to_seconds(time - *start_));
    }
    start_ = time;
    joules_ = 0;
  }
  [[nodiscard]] bool is_idle() const {
    return stretches_ >= 2 && high_ <= 1.25 * low_ && high_ <= kMostIdleWatts;
  }

 private:
  static constexpr double kMostIdleWatts = 150;

  int stretches_ = 0;
  std::optional<Nanos> start_;
  double joules_ = 0;
  double low_ = HUGE_VAL;
  double high_ = 0;
};

double lost_seconds(const Feed& feed) {
  double lost = 0;
  for (const Gap& gap : feed.gaps) {
    lost += gap.energy_lost ? gap.end_seconds - gap.start_seconds : 0;
  }
  return lost;
}

Feed survey(const Run& run, Meter meter) {
  const RunInfo& info = run.info();
  const CounterInfo& counter = info.counters[meter.counter];
  Feed feed{.meter = meter,
            .name = counter.name,
            .part = counter.part,
            .sampled = counter.quantity == Quantity::microwatts,
            .window = counter.window};
  Swing swing;
  IncrementStream stream{run, meter};
  std::vector<Increment> first;
  const bool continuous = counter.quantity == Quantity::cpu_nanoseconds;
  while (const auto increment = stream.next()) {
    if (first.size() < 4096) first.push_back(*increment);
    swing.add(*increment);
    if (!increment->joules || (feed.sampled && increment->bracket.end <= info.range.begin)) {
      continue;
    }
    if (increment->bracket.begin >= info.range.end + (feed.sampled ? 1 : 0) && !continuous) {
      feed.outlasts_run = true;
    } else {
      ++feed.updates;
      feed.joules += *increment->joules;
    }
  }
  if (const auto period = update_period(first)) feed.period = std::max<Nanos>(1, to_nanos(*period));
  feed.outlasts_run =
      feed.sampled ? feed.updates > 0 || feed.outlasts_run : feed.outlasts_run && feed.period;
  feed.steady = swing.is_idle();
  feed.gaps = stream.incrementer().gaps();
  feed.last_value = stream.incrementer().last_value();

  const double seconds = to_seconds(info.range.length()) - lost_seconds(feed);
  feed.mean_watts = feed.joules / std::max(seconds, 1e-6);
  if (feed.outlasts_run && feed.updates < 16 && first.size() > 1) {
    // So short a run is mostly ends; whole increments around it give a better rate.
    double joules = 0;
    for (std::size_t i = 1; i < first.size(); ++i) joules += first[i].joules.value_or(0);
    feed.mean_watts = joules / to_seconds(first.back().bracket.end - first.front().bracket.end);
  }
  feed.mean_watts = std::isfinite(feed.mean_watts) ? std::max(feed.mean_watts, 1e-9) : 1e-9;
  return feed;
}

std::string describe_gaps(const Feed& feed, const CounterInfo& counter) {
  const double lost = lost_seconds(feed);
  const Gap& gap = feed.gaps.front();
  return fmt::format(
      "Gap in {}: from {:.2f} s to {:.2f} s its counter {}{}. {} Check {} and its driver, and "
      "record again for a full measurement.",
      feed.name, gap.start_seconds, gap.end_seconds, gap.cause,
      feed.gaps.size() > 1 ? fmt::format(" (the first of {} gaps)", feed.gaps.size()) : "",
      lost > 0 ? fmt::format("The energy of {:.2f} s was dropped and is missing from every figure.",
                             lost)
               : "It caught up afterwards, so the total is whole.",
      counter.origin);
}

bool has_moved(const Feed& feed) { return feed.updates > 0 || feed.outlasts_run; }

/// The soundest of a device's sensors: the first, unless a later one shows it to be wrong.
Feed survey_best(const Run& run, std::uint32_t first, std::vector<std::string>& warnings) {
  const RunInfo& info = run.info();
  const double seconds = to_seconds(info.range.length());
  const std::string& device = info.counters[first].device;
  Feed best = survey(run, {.counter = first});
  std::vector<Feed> others;
  for (std::uint32_t index = first + 1; !device.empty() && index < info.counters.size(); ++index) {
    if (info.counters[index].device == device) others.push_back(survey(run, {.counter = index}));
  }
  // Instant power can beat against the step, so a counter that any sound sensor bears out is kept.
  const bool borne_out = std::ranges::any_of(others, [&](const Feed& other) {
    return has_moved(other) && lost_seconds(other) < 0.5 &&
           std::abs((best.mean_watts / other.mean_watts) - 1) < 0.05;
  });
  if (borne_out && has_moved(best) && lost_seconds(best) < 0.5) return best;
  for (Feed& other : others) {
    const std::uint32_t index = other.meter.counter;
    if (!has_moved(other)) continue;
    const std::string& sensor = info.counters[best.meter.counter].sensor;
    const std::string& instead = info.counters[index].sensor;
    // Sound sensors differ by a few percent, and by what each shows late at the run's ends.
    const double tolerance = 0.1 + ((0.3 + to_seconds(other.window.value_or(0))) / seconds);
    const double ratio = best.mean_watts / other.mean_watts;
    const std::string figures =
        fmt::format("{}: {} shows {:.4g} J where {} integrates to {:.4g} J.", best.name, sensor,
                    best.mean_watts * seconds, instead, other.mean_watts * seconds);
    if (!has_moved(best) || lost_seconds(best) > lost_seconds(other) + 0.5) {
      warnings.push_back(fmt::format("{}: {} failed during the run, so {} was integrated instead.",
                                     best.name, sensor, instead));
    } else if (ratio < 1 - tolerance) {
      warnings.push_back(figures +
                         " Polling is known to make the counter lose energy on some hosts, so the "
                         "power was used.");
    } else {
      if (ratio > 1 + (2 * tolerance)) {
        warnings.push_back(figures +
                           " The counter was used, as power readings miss part of the time.");
      }
      continue;
    }
    best = std::move(other);
  }
  return best;
}

std::optional<std::size_t> find_device(const RunInfo& info, const CounterInfo& counter) {
  const auto found = std::ranges::find(info.devices, counter.device, &DeviceInfo::id);
  if (counter.part != Part::gpu || found == info.devices.end()) return std::nullopt;
  return static_cast<std::size_t>(found - info.devices.begin());
}

void warn_of_unmeasured(const RunInfo& info, const Feeds& feeds,
                        std::vector<std::string>& warnings) {
  for (const DeviceInfo& device : info.devices) {
    const auto covers = [&](const Feed& feed) {
      return feed.part == Part::board || info.counters[feed.meter.counter].device == device.id;
    };
    if (!info.counters.empty() && std::ranges::none_of(feeds.live, covers)) {
      warnings.insert(warnings.begin(), device.name +
                                            " has no working sensor, so its energy is missing from "
                                            "every figure. `layerwatt devices` says why.");
    }
  }
}

std::string describe_method(const RunInfo& info, const std::vector<Feed>& live) {
  std::vector<std::pair<std::string, std::string>> sensors;
  for (const Feed& feed : live) {
    const std::string sensor =
        (feed.sampled ? "integrating " : "") + info.counters[feed.meter.counter].sensor;
    if (sensors.empty() || sensors.back().first != sensor) sensors.emplace_back(sensor, "");
    sensors.back().second += (sensors.back().second.empty() ? "" : ", ") + feed.name;
  }
  std::string method;
  for (const auto& [sensor, names] : sensors) {
    method += fmt::format("{} by {} ({})", method.empty() ? "Measured" : " and", sensor, names);
  }
  const auto gpus = std::ranges::count(live, Part::gpu, &Feed::part);
  if (gpus == std::ssize(live)) {
    return method +
           ". It covers the whole GPU, other processes included. The host's energy is left out.";
  }
  return method +
         (gpus > 0 ? ". The counters cover whole packages and GPUs"
                   : ". The counters cover the whole package") +
         ", other processes included.";
}

void fall_back_on_cpu_time(const Run& run, std::optional<double> watts_per_core, Feeds& feeds) {
  feeds.method = "No energy counter and no CPU time were recorded.";
  const auto counter = cpu_time_counter_of(run.info());
  if (!counter) return;
  const double watts = watts_per_core.value_or(kDefaultWattsPerCore);
  Feed feed = survey(run, meter_for(run.info(), *counter, watts));
  if (feed.updates == 0) return;
  feeds.live.push_back(std::move(feed));
  feeds.source = Source::estimated;
  feeds.range_factor = watts_per_core ? kStatedRange : kDefaultRange;
  feeds.method = fmt::format(
      "Estimated, not measured: {} CPU time at {} {:g} W per busy core, which may be "
      "{:g} times too high or too low.",
      run.info().member.launcher ? "the command's" : "this process's",
      watts_per_core ? "the given" : "an assumed", watts, feeds.range_factor);
}

}  // namespace

Meter meter_for(const RunInfo& info, std::uint32_t counter, std::optional<double> watts_per_core) {
  if (info.counters[counter].quantity != Quantity::cpu_nanoseconds) return {.counter = counter};
  return {counter, watts_per_core.value_or(kDefaultWattsPerCore) * 1e-9};
}

bool is_mirror(const RunInfo& info, const Feed& a, const Feed& b) {
  const std::string& group = info.counters[a.meter.counter].twin_group;
  if (group.empty() || group != info.counters[b.meter.counter].twin_group) return false;
  const double slack = a.updates < 16 ? 0 : 4 * a.joules / static_cast<double>(a.updates);
  const double apart =
      static_cast<double>(a.last_value.value_or(0)) - static_cast<double>(b.last_value.value_or(0));
  return std::abs(apart) * a.meter.joules_per_unit <= 4 * slack &&
         std::abs(a.joules - b.joules) <= slack + (0.25 * a.joules);
}

bool is_jobs(const RunInfo& info, const CounterInfo& counter) {
  return counter.part != Part::gpu || (!info.devices_known && info.devices.empty()) ||
         find_device(info, counter);
}

Feeds choose_feeds(const Run& run, std::optional<double> watts_per_core,
                   std::vector<std::string>& warnings) {
  const RunInfo& info = run.info();
  Feeds feeds;
  if (info.range.length() <= 0) {
    feeds.method = "The run ended before anything was recorded.";
    return feeds;
  }
  std::set<std::string> devices_seen;
  for (std::uint32_t index = 0; index < info.counters.size(); ++index) {
    const CounterInfo& counter = info.counters[index];
    if (counter.quantity == Quantity::cpu_nanoseconds || !is_jobs(info, counter)) continue;
    if (!counter.device.empty() && !devices_seen.insert(counter.device).second) continue;
    Feed feed = survey_best(run, index, warnings);
    if (counter.part == Part::gpu && info.member.launcher && info.devices.empty() && feed.steady) {
      warnings.push_back(fmt::format(
          "{} is left out: its power stayed near {:.0f} W, so the job seems not to have used it.",
          feed.name, feed.mean_watts));
      continue;
    }
    const auto device = find_device(info, counter);
    if (device && run.device_batches(*device) > 0) feed.device = device;
    const auto twin = std::ranges::find_if(
        feeds.live, [&](const Feed& other) { return is_mirror(info, other, feed); });
    if (twin != feeds.live.end()) {
      twin->name = counter.twin_group;
      continue;
    }
    const bool moved = has_moved(feed);
    if (!moved && feed.gaps.empty()) {
      feed.gaps.push_back({0, to_seconds(info.range.length()), "was frozen"});
    }
    if (!feed.gaps.empty()) warnings.push_back(describe_gaps(feed, counter));
    (moved ? feeds.live : feeds.dead).push_back(std::move(feed));
  }
  // Memory alone says nothing of a job whose processor's counter is dead.
  const auto is_memory = [](const Feed& feed) {
    return feed.part == Part::memory || feed.name.ends_with("dram");
  };
  if (std::ranges::all_of(feeds.live, is_memory) && !std::ranges::all_of(feeds.dead, is_memory)) {
    feeds.live.clear();
  }
  warn_of_unmeasured(info, feeds, warnings);
  if (feeds.live.empty()) {
    fall_back_on_cpu_time(run, watts_per_core, feeds);
    if (!feeds.dead.empty() && feeds.source == Source::estimated) {
      warnings.back() += " Energy is an estimate from CPU time instead.";
    }
    return feeds;
  }
  feeds.source = Source::measured;
  feeds.method = describe_method(info, feeds.live);
  return feeds;
}

}  // namespace layerwatt
