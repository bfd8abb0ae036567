#include "bench/steady_state.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.hpp"
#include "base/statistics.hpp"

namespace layerwatt {
namespace {

constexpr double kSettledWithin = 0.02;
constexpr Nanos kShortestBin = 25 * kMillisecond;
constexpr Nanos kShortestSettling = 50 * kMillisecond;
constexpr Nanos kUnknownPeriod = 100 * kMillisecond;
constexpr Nanos kUnknownWindow = kSecond;  // The longest that GPUs average over.
constexpr std::size_t kMinBins = 5;
constexpr Nanos kBinsAtFirst = 9;
constexpr double kDefaultTimeLimit = 6;  // In multiples of the first loop.

/// From one update of a sensor to a later one.
struct Bin {
  double seconds = 0;
  double calls = 0;
  double joules = 0;
};

Bin sum_of_bins(std::span<const Bin> bins) {
  Bin sum;
  for (const Bin& bin : bins) {
    sum = {sum.seconds + bin.seconds, sum.calls + bin.calls, sum.joules + bin.joules};
  }
  return sum;
}

double calls_until(const TimedLoop& loop, Nanos time) {
  const auto& marks = loop.marks;
  const auto after = std::lower_bound(marks.begin() + 1, marks.end() - 1, time);
  const double part =
      to_seconds(time - *(after - 1)) / to_seconds(std::max<Nanos>(1, *after - *(after - 1)));
  return (static_cast<double>(after - marks.begin() - 1) + part) *
         static_cast<double>(loop.calls_per_round);
}

Nanos length_of(const TimedLoop& loop) { return loop.marks.back() - loop.marks.front(); }

std::vector<Bin> cut_bins(std::span<const Tick> ticks, const TimedLoop& loop, Nanos from,
                          Nanos length) {
  std::vector<Bin> bins;
  std::optional<Nanos> start;
  double joules = 0;
  for (auto tick = std::ranges::lower_bound(ticks, from, {}, &Tick::time);
       tick != ticks.end() && tick->time <= loop.marks.back(); ++tick) {
    if (!tick->joules) start.reset();
    joules += tick->joules.value_or(0);
    if (start) {
      const Nanos span = tick->time - *start;
      // Do not end a bin too early, or at an update whose time is uncertain because a poll came
      // late.
      if (10 * span < 9 * length || tick->spread > 0.05 * to_seconds(span)) continue;
      bins.push_back(
          {to_seconds(span), calls_until(loop, tick->time) - calls_until(loop, *start), joules});
    }
    start = tick->time;
    joules = 0;
  }
  return bins;
}

SteadyCost mean_of_bins(std::span<const Bin> bins) {
  const auto per_call = [](const Bin& bin) { return bin.joules / bin.calls; };
  const Bin sum = sum_of_bins(bins);
  const double joules = per_call(sum);
  SteadyCost steady{sum.calls, sum.seconds / sum.calls, joules, joules};
  if (bins.size() < 2) return steady;
  double squares = 0;
  for (const Bin& bin : bins) squares += square(bin.joules - (joules * bin.calls));
  const auto count = static_cast<double>(bins.size());
  const double stddev = std::sqrt(squares / (count - 1)) * count / sum.calls;
  // A slow drift causes little scatter, so also compare the two halves.
  const std::size_t half = bins.size() / 2;
  const double trend =
      per_call(sum_of_bins(bins.first(half))) - per_call(sum_of_bins(bins.subspan(half)));
  steady.margin = std::max(mean_margin(stddev, bins.size()).value_or(joules), std::abs(trend));
  steady.settled = bins.size() >= kMinBins;
  return steady;
}

/// Drops as many leading bins, up to half, as gives the smallest margin.
SteadyCost best_steady_tail(std::span<const Bin> bins) {
  SteadyCost best = mean_of_bins(bins);
  const std::size_t stride = 1 + (bins.size() / 32);
  for (std::size_t skip = stride; 2 * skip <= bins.size() && bins.size() - skip >= kMinBins;
       skip += stride) {
    const SteadyCost rest = mean_of_bins(bins.subspan(skip));
    // Require a clear gain, since one of many cuts will look a little better by chance.
    if (rest.margin < 0.8 * best.margin) best = rest;
  }
  return best;
}

}  // namespace

SteadyStateMeter::SteadyStateMeter(const Run& run)
    : choice_{choose_sensors(run, run.info().watts_per_core)}, warnings_{run.info().warnings} {
  append(warnings_, choice_.warnings);
  for (const SensorSummary& sensor : choice_.live) {
    const bool measured = choice_.source == Source::measured;
    const Nanos period = measured ? sensor.period.value_or(kUnknownPeriod) : 0;
    Updates updates{std::max(period, kShortestSettling), std::max(period, kShortestBin)};
    if (sensor.sampled) updates.settling += sensor.window.value_or(kUnknownWindow);
    for (TickStream ticks{run, sensor.meter}; ticks.peek() != nullptr; ticks.pop()) {
      updates.ticks.push_back(*ticks.peek());
    }
    sensors_.push_back(std::move(updates));
  }
}

SteadyCost SteadyStateMeter::measure(const TimedLoop& loop) const {
  if (loop.marks.size() < 2 || loop.calls_per_round == 0) {
    throw Error{"A replay without a call has no cost. Run at least one round."};
  }
  const double calls = calls_until(loop, loop.marks.back());
  const SteadyCost unmeasured{calls, to_seconds(length_of(loop)) / calls};
  const Nanos round = length_of(loop) / std::ssize(loop.marks);

  SteadyCost total = unmeasured;
  double largest = -1;
  total.settled = !sensors_.empty();
  for (const Updates& sensor : sensors_) {
    const auto bins = cut_bins(sensor.ticks, loop, loop.marks.front() + sensor.settling,
                               std::max(sensor.bin, round));
    if (bins.empty()) return unmeasured;
    const SteadyCost part = best_steady_tail(bins);
    const double joules = part.joules.value_or(0);
    if (joules > largest) total.seconds = part.seconds;
    largest = std::max(largest, joules);
    total.calls = std::min(total.calls, part.calls);
    total.joules = total.joules.value_or(0) + joules;
    total.margin += part.margin;
    total.settled = total.settled && part.settled;
  }
  total.settled = total.settled && total.margin <= kSettledWithin * total.joules.value_or(0);
  return total;
}

double SteadyStateMeter::next_seconds(const std::vector<TimedLoop>& so_far,
                                      std::optional<double> limit) const {
  double first = to_seconds(kBinsAtFirst * kShortestBin);
  for (const Updates& sensor : sensors_) {
    first = std::max(first, to_seconds(sensor.settling + (kBinsAtFirst * sensor.bin)));
  }
  double left = limit.value_or(kDefaultTimeLimit * first);
  if (so_far.empty()) return std::min(first, left);

  const SteadyCost steady = measure(so_far.back());
  // A longer loop cannot improve an estimate, whose model error is far larger than its scatter.
  const bool can_improve =
      choice_.source == Source::measured || (!steady.joules && !sensors_.empty());
  if (steady.settled || !can_improve) return 0;
  for (const TimedLoop& loop : so_far) left -= to_seconds(length_of(loop));
  const double last = to_seconds(length_of(so_far.back()));
  if (left < 1.5 * last) return 0;
  const double excess =
      steady.joules > 0.0 ? steady.margin / (kSettledWithin * steady.joules.value_or(0)) : 0;
  const double wanted = std::max(first, last * std::max(2.0, square(excess)));
  // Only the last loop is used. So if too little time would remain for a longer one, use all of it
  // now.
  return left - wanted < 1.5 * wanted ? left : wanted;
}

bool SteadyStateMeter::covers_accelerator() const {
  return std::ranges::any_of(choice_.live, [](const SensorSummary& sensor) {
    return sensor.component == Component::gpu || sensor.component == Component::board;
  });
}

Energy SteadyStateMeter::energy(double joules, double margin) const {
  return {joules, std::max(0.0, joules - margin) / choice_.range_factor,
          (joules + margin) * choice_.range_factor};
}

}  // namespace layerwatt
