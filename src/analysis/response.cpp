#include "analysis/response.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/fit.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kMostTicks = 2000;
constexpr std::size_t kFewestTicks = 60;
constexpr std::size_t kMostSegments = 250'000;
constexpr std::size_t kColumns = 64;

/// A stretch of the run held in memory, on which candidates are tried.
struct Trial {
  std::vector<Segment> segments;
  std::vector<Tick> ticks;
  Columns columns;
  double mean_watts = 0;

  [[nodiscard]] double misfit_of(Response response) const {
    const TimeRange range{segments.front().range.begin, segments.back().range.end};
    EquationBuilder builder{SegmentCursor{segments}, range, columns.of_site.size(), response};
    for (const Tick& tick : ticks) builder.add(tick);
    return misfit(builder.finish(), columns, mean_watts);
  }
};

Trial cut_trial(const Run& run, const RunActivity& activity, const Feed& feed, Nanos period,
                Nanos reach) {
  const TimeRange whole = run.info().range;
  const Nanos length = std::min(period, whole.length() / 1000) * static_cast<Nanos>(kMostTicks);
  // Start past the warm-up where the run is long enough to spare it.
  const Nanos begin = whole.begin + (std::max<Nanos>(0, whole.length() - length) / 2);
  Trial trial{.columns = choose_columns(run.info(), activity.sites, kColumns),
              .mean_watts = feed.mean_watts};
  Timeline timeline{run};
  for (std::vector<Segment> batch; trial.segments.size() < kMostSegments && timeline.next(batch);) {
    for (const Segment& segment : batch) {
      if (segment.range.end > begin) trial.segments.push_back(segment);
    }
    if (!batch.empty() && batch.back().range.end > begin + length) break;
  }
  if (trial.segments.empty()) return trial;
  // Every candidate must be judged on the same increments, so leave room for the widest.
  const TimeRange usable{trial.segments.front().range.begin + (2 * reach) + period,
                         trial.segments.back().range.end - (2 * period)};
  TickStream ticks{run, feed.meter};
  for (const Tick* tick = ticks.peek(); tick != nullptr && tick->time < usable.end;
       tick = ticks.peek()) {
    if (tick->time > usable.begin && trial.ticks.size() < kMostTicks) trial.ticks.push_back(*tick);
    ticks.pop();
  }
  return trial;
}

}  // namespace

std::optional<Response> fit_response(const Run& run, const RunActivity& activity,
                                     const Feed& feed) {
  if (!feed.period) return std::nullopt;
  const Nanos period = *feed.period;
  const Nanos reach = std::max(20 * kMillisecond, 3 * period / 2);
  const Trial trial = cut_trial(run, activity, feed, period, reach);
  if (trial.ticks.size() < kFewestTicks) return std::nullopt;

  const double without = trial.misfit_of({});
  Response best;
  double least = without;
  const auto consider = [&](Response candidate) {
    // A window cannot reach into the future. A delay can seem to, by part of a poll.
    if (candidate.delay > reach || candidate.delay < -period / 2) return;
    candidate.window =
        std::clamp<Nanos>(candidate.window, 0, std::max<Nanos>(0, 2 * candidate.delay));
    const double value = trial.misfit_of(candidate);
    if (value < least) {
      least = value;
      best = candidate;
    }
  };
  const Nanos finest = std::clamp(period / 4, 100 * kMicrosecond, kMillisecond);
  consider({.delay = -finest});
  for (Nanos delay = finest; delay <= reach; delay = delay * 7 / 5) consider({.delay = delay});
  for (Nanos step = std::max(finest / 2, best.delay / 5); step > finest / 16; step /= 2) {
    const Response centre = best;
    consider({centre.delay - step, centre.window});
    consider({centre.delay + step, centre.window});
    if (centre.delay < 2 * finest) continue;
    consider({best.delay, centre.window + (6 * step)});
    if (centre.window > 0) consider({best.delay, centre.window - (6 * step)});
  }
  // Residuals are correlated, so the evidence is overstated in proportion to their number.
  const double needed = 15 + (0.02 * static_cast<double>(trial.ticks.size()));
  return without - least > needed ? best : Response{};
}

}  // namespace layerwatt
