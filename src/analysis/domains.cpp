#include "analysis/domains.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/ticks.hpp"

namespace layerwatt {
namespace {

// A busy core adds about 2 W to a large server and up to about 30 W to a desktop at full boost.
constexpr double kDefaultWattsPerCore = 8;
constexpr double kDefaultRange = 4;
constexpr double kStatedRange = 2;

Feed survey(const Run& run, Meter meter) {
  const RunInfo& info = run.info();
  Feed feed{.meter = meter, .name = info.counters[meter.counter].name};
  IncrementStream stream{run, meter};
  std::vector<Increment> first;
  const bool continuous = info.counters[meter.counter].quantity == Quantity::cpu_nanoseconds;
  while (const auto increment = stream.next()) {
    if (first.size() < 4096) first.push_back(*increment);
    if (!increment->joules) continue;
    if (increment->bracket.begin >= info.range.end && !continuous) {
      feed.outlasts_run = true;
    } else {
      ++feed.updates;
      feed.joules += *increment->joules;
    }
  }
  if (const auto period = update_period(first)) feed.period = std::max<Nanos>(1, to_nanos(*period));
  feed.outlasts_run = feed.outlasts_run && feed.period;
  feed.gaps = stream.incrementer().gaps();
  feed.last_value = stream.incrementer().last_value();

  double seconds = to_seconds(info.range.length());
  for (const Gap& gap : feed.gaps) {
    seconds -= gap.energy_lost ? gap.end_seconds - gap.start_seconds : 0;
  }
  feed.mean_watts = feed.joules / std::max(seconds, 1e-6);
  if (feed.outlasts_run && feed.updates < 16) {
    // So short a run is mostly ends; whole increments around it give a better rate.
    double joules = 0;
    for (std::size_t i = 1; i < first.size(); ++i) joules += first[i].joules.value_or(0);
    feed.mean_watts = joules / to_seconds(first.back().bracket.end - first.front().bracket.end);
  }
  feed.mean_watts = std::isfinite(feed.mean_watts) ? std::max(feed.mean_watts, 1e-9) : 1e-9;
  return feed;
}

std::string describe_gaps(const Feed& feed, const CounterInfo& counter) {
  double lost = 0;
  for (const Gap& gap : feed.gaps) {
    lost += gap.energy_lost ? gap.end_seconds - gap.start_seconds : 0;
  }
  const Gap& gap = feed.gaps.front();
  return fmt::format(
      "Gap in {}: from {:.2f} s to {:.2f} s its counter {}{}. {} Check {} and its driver, and "
      "record "
      "again for a full measurement.",
      feed.name, gap.start_seconds, gap.end_seconds, gap.cause,
      feed.gaps.size() > 1 ? fmt::format(" (the first of {} gaps)", feed.gaps.size()) : "",
      lost > 0 ? fmt::format("The energy of {:.2f} s was dropped and is missing from every figure.",
                             lost)
               : "It caught up afterwards, so the total is whole.",
      counter.origin);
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
      "Estimated, not measured: this process's CPU time at {} {:g} W per busy core, which may be "
      "{:g} times too high or too low.",
      watts_per_core ? "the given" : "an assumed", watts, feeds.range_factor);
}

}  // namespace

Meter meter_for(const RunInfo& info, std::uint32_t counter, std::optional<double> watts_per_core) {
  if (info.counters[counter].quantity == Quantity::microjoules) return {.counter = counter};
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

Feeds choose_feeds(const Run& run, std::optional<double> watts_per_core,
                   std::vector<std::string>& warnings) {
  const RunInfo& info = run.info();
  Feeds feeds;
  if (info.range.length() <= 0) {
    feeds.method = "The run ended before anything was recorded.";
    return feeds;
  }
  for (std::uint32_t index = 0; index < info.counters.size(); ++index) {
    const CounterInfo& counter = info.counters[index];
    if (counter.quantity != Quantity::microjoules) continue;
    Feed feed = survey(run, {.counter = index});
    const auto twin = std::ranges::find_if(
        feeds.live, [&](const Feed& other) { return is_mirror(info, other, feed); });
    if (twin != feeds.live.end()) {
      twin->name = counter.twin_group;
      continue;
    }
    const bool moved = feed.updates > 0 || feed.outlasts_run;
    if (!moved && feed.gaps.empty()) {
      feed.gaps.push_back({0, to_seconds(info.range.length()), "was frozen"});
    }
    if (!feed.gaps.empty()) warnings.push_back(describe_gaps(feed, counter));
    (moved ? feeds.live : feeds.dead).push_back(std::move(feed));
  }
  // Memory alone says nothing of a job whose processor's counter is dead.
  const auto is_memory = [](const Feed& feed) { return feed.name.ends_with("dram"); };
  if (std::ranges::all_of(feeds.live, is_memory) && !std::ranges::all_of(feeds.dead, is_memory)) {
    feeds.live.clear();
  }
  if (feeds.live.empty()) {
    fall_back_on_cpu_time(run, watts_per_core, feeds);
    if (!feeds.dead.empty() && feeds.source == Source::estimated) {
      warnings.back() += " Energy is an estimate from CPU time instead.";
    }
    return feeds;
  }
  feeds.source = Source::measured;
  std::string names;
  for (const Feed& feed : feeds.live) names += (names.empty() ? "" : ", ") + feed.name;
  feeds.method = fmt::format(
      "Measured by RAPL ({}). The counters cover the whole package, other processes included.",
      names);
  return feeds;
}

}  // namespace layerwatt
