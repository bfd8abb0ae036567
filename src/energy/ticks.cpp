#include "energy/ticks.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/statistics.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kBatch = 2048;
constexpr std::size_t kMinToSmooth = 16;
constexpr double kOutlierRate = 0.005;  // Share of updates that are late or irregular.

double normal_density(double z) {
  return std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
}
double normal_below(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

struct Gaussian {
  double mean = 0;
  double variance = 0;
};

/// An update whose bracket is narrower than the period, with times in seconds from the first.
struct State {
  std::size_t index = 0;
  double low = 0;
  double high = 0;
  double updates = 0;  ///< Since the previous state; 0 where the filter restarted.
  Gaussian predicted;
  Gaussian estimate;
  double step_variance = 0;

  [[nodiscard]] Gaussian flat() const { return {(low + high) / 2, square(high - low) / 12}; }
};

/// A Kalman filter for an update clock that drifts by `wander` seconds at each update. Each
/// measurement is a bracket, and the truncated Gaussian is replaced by one with the same moments.
/// Returns the log likelihood.
double filter(std::vector<State>& states, double period, double wander) {
  double likelihood = 0;
  int misses = 0;
  for (std::size_t i = 0; i < states.size(); ++i) {
    State& state = states[i];
    if (i == 0 || misses >= 3) {
      state.updates = 0;
      state.estimate = state.flat();
      misses = 0;
      likelihood += std::log(kOutlierRate);
      continue;
    }
    const Gaussian last = states[i - 1].estimate;
    state.updates = std::max(1.0, std::round((state.flat().mean - last.mean) / period));
    state.predicted = {last.mean + (state.updates * period),
                       last.variance + (state.updates * square(wander))};
    const double sd = std::sqrt(state.predicted.variance);
    const double a = (state.low - state.predicted.mean) / sd;
    const double b = (state.high - state.predicted.mean) / sd;
    const double inside = normal_below(b) - normal_below(a);
    const double evidence = inside + (kOutlierRate * (state.high - state.low + 1e-9) / period);
    const double shift = (normal_density(a) - normal_density(b)) / evidence;
    const double shrink = ((a * normal_density(a)) - (b * normal_density(b))) / evidence;
    state.estimate = {state.predicted.mean + (sd * shift),
                      state.predicted.variance * std::max(1e-6, 1 + shrink - square(shift))};
    misses = inside < evidence / 2 ? misses + 1 : 0;
    likelihood += std::log(evidence);
  }
  return likelihood;
}

/// The Rauch-Tung-Striebel pass, which lets later brackets inform earlier updates.
void smooth(std::vector<State>& states) {
  for (std::size_t i = states.size() - 1; i > 0; --i) {
    State& next = states[i];
    Gaussian& estimate = states[i - 1].estimate;
    const double gain = next.updates > 0 ? estimate.variance / next.predicted.variance : 0;
    estimate.mean += gain * (next.estimate.mean - next.predicted.mean);
    estimate.variance += square(gain) * (next.estimate.variance - next.predicted.variance);
    next.step_variance = estimate.variance + (next.estimate.variance * (1 - (2 * gain)));
  }
}

double refined_period(const std::vector<State>& states, double period) {
  double seconds = 0;
  double updates = 0;
  for (std::size_t i = 1; i < states.size(); ++i) {
    if (states[i].updates == 0 || states[i].updates > 4) continue;
    seconds += states[i].estimate.mean - states[i - 1].estimate.mean;
    updates += states[i].updates;
  }
  return seconds > 0 ? seconds / updates : period;
}

void fit_update_clock(std::vector<State>& states, double period) {
  // Start with a large drift, which tolerates a rough period, and choose the drift once the period
  // is refined.
  double wander = 0.1;
  for (int round = 0; round < 2; ++round) {
    filter(states, period, wander * period);
    smooth(states);
    period = refined_period(states, period);
  }
  double best = -HUGE_VAL;
  for (const double candidate : {0.002, 0.005, 0.012, 0.03, 0.1, 0.3}) {
    const double likelihood = filter(states, period, candidate * period);
    if (likelihood > best) {
      best = likelihood;
      wander = candidate;
    }
  }
  filter(states, period, wander * period);
  smooth(states);
}

Nanos middle(TimeRange range) { return range.begin + (range.length() / 2); }

bool shows_power(std::span<const Increment> increments) {
  return std::ranges::any_of(increments,
                             [](const Increment& one) { return one.watts.has_value(); });
}

/// Rescales a power sensor's joules. They were integrated between the brackets' middles, and
/// smoothing has since moved the ticks.
void integrate_again(std::span<const Increment> increments, std::vector<Tick>& ticks) {
  for (std::size_t i = 1; i < ticks.size(); ++i) {
    const Nanos length = middle(increments[i].bracket) - middle(increments[i - 1].bracket);
    if (ticks[i].joules && length > 0) {
      *ticks[i].joules *= to_seconds(ticks[i].time - ticks[i - 1].time) / to_seconds(length);
    }
  }
}

std::vector<Tick> locate_ticks(std::span<const Increment> increments) {
  const auto period = update_period(increments);
  std::vector<Tick> ticks;
  std::vector<State> states;
  const Nanos origin = increments.empty() ? 0 : increments.front().bracket.end;
  for (const Increment& increment : increments) {
    TimeRange bracket = increment.bracket;
    if (period && bracket.length() > to_nanos(*period)) {
      bracket.begin = bracket.end - to_nanos(*period);  // A poll sees the latest update.
    } else if (increment.joules && bracket.length() > 0) {
      states.push_back(
          {ticks.size(), to_seconds(bracket.begin - origin), to_seconds(bracket.end - origin)});
    }
    const double spread = to_seconds(bracket.length()) / std::sqrt(12.0);
    ticks.push_back({middle(bracket), spread, -1, increment.joules, increment.watts});
  }
  if (period && states.size() >= kMinToSmooth) {
    fit_update_clock(states, *period);
    for (std::size_t i = 0; i < states.size(); ++i) {
      const State& state = states[i];
      Tick& tick = ticks[state.index];
      tick.time = origin + to_nanos(std::min(state.estimate.mean, state.high));
      tick.spread = std::sqrt(std::max(0.0, state.estimate.variance));
      if (i > 0 && states[i - 1].index + 1 == state.index) {
        tick.step_spread = std::sqrt(std::max(0.0, state.step_variance));
      }
    }
  }
  for (std::size_t i = 0; i < ticks.size(); ++i) {
    const Tick& before = ticks[i > 0 ? i - 1 : 0];
    if (ticks[i].step_spread < 0) ticks[i].step_spread = std::hypot(ticks[i].spread, before.spread);
    ticks[i].time = std::max(ticks[i].time, before.time);
  }
  if (shows_power(increments)) integrate_again(increments, ticks);
  return ticks;
}

}  // namespace

std::optional<double> update_period(std::span<const Increment> increments) {
  const bool is_power = shows_power(increments);
  std::vector<double> intervals;
  std::vector<double> polls;
  for (std::size_t i = 1; i < increments.size(); ++i) {
    if (!increments[i].joules || !increments[i - 1].joules) continue;
    if (is_power && !(increments[i].watts && increments[i - 1].watts)) continue;
    if (is_power) polls.push_back(to_seconds(increments[i].bracket.length()));
    intervals.push_back(
        to_seconds(middle(increments[i].bracket) - middle(increments[i - 1].bracket)));
  }
  const double typical = median(intervals);
  if (intervals.size() < 2 || typical <= 0) return std::nullopt;
  // Use the mean, in which the errors of neighbouring intervals cancel. Skip long intervals, which
  // contain missed updates.
  double sum = 0;
  double count = 0;
  for (const double interval : intervals) {
    if (interval > 1.7 * typical) continue;
    sum += interval;
    ++count;
  }
  const double period = sum > 0 ? sum / count : typical;
  const double poll = median(polls);
  return is_power && poll > 0
             ? std::min(period, std::max(1.5 * poll, to_seconds(kSlowestPowerPeriod)))
             : period;
}

const Tick* TickStream::peek() {
  if (position_ == ticks_.size()) {
    std::vector<Increment> batch;
    while (batch.size() < kBatch) {
      const auto increment = increments_.next();
      if (!increment) break;
      batch.push_back(*increment);
    }
    ticks_ = locate_ticks(batch);
    position_ = 0;
  }
  return ticks_.empty() ? nullptr : &ticks_[position_];
}

}  // namespace layerwatt
