#include "energy/attribution.hpp"

#include <cmath>

#include "base/statistics.hpp"
#include "energy/response.hpp"
#include "energy/uncertainty.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kColumns = 256;
constexpr double kLongestEdge = 30e-6;  // Seconds; about what a framework takes to start a layer.
constexpr double kCpuTimeStaleness = 1e-3;  // Seconds; it is brought up to date at scheduler ticks.

bool is_cpu_time(const Run& run, const SensorSummary& sensor) {
  return run.info().counters[sensor.meter.counter].quantity == Quantity::cpu_nanoseconds;
}

std::vector<Block> gather_equations(const Run& run, const TimeStatsByKey& uses,
                                    const PowerModel& model, double& edge_seconds) {
  EquationBuilder builder{SegmentCursor{run}, run.info().range, uses, model.response};
  const bool stale = is_cpu_time(run, model.sensor);
  std::vector<double> spreads;
  TickStream ticks{run, model.sensor.meter};
  for (const Tick* next = ticks.peek(); next != nullptr; next = ticks.peek()) {
    Tick tick = *next;
    if (stale) tick.step_spread = kCpuTimeStaleness;
    if (spreads.size() < 4096) spreads.push_back(tick.spread);
    builder.add(tick);
    ticks.pop();
  }
  edge_seconds = stale ? kCpuTimeStaleness : std::min(median(spreads), kLongestEdge);
  edge_seconds =
      std::max(edge_seconds, to_seconds(std::min(model.response.window, kSecond / 10)) / 50);
  return builder.finish();
}

void add_to_periods(const Window& window, Attribution& result) {
  const std::vector<double>& watts = result.model.watts;
  for (std::size_t period = 0; period < kPeriods; ++period) {
    PeriodJoules& sums = result.by_period[period];
    for (const auto& [key, seconds] : window.period_times[period]) {
      sums.add(key, window.gain.value_or(0) * seconds * watts[key], watts.size());
      sums.has_gap = sums.has_gap || (!window.gain && watts[key] > 0);
    }
  }
}

double scale_to(double joules, const Run& run, const PowerModel& model) {
  double integral = 0;
  WindowStream windows{run, model};
  for (Window window; windows.next(window);) integral += window.joules;
  return integral > 0 ? joules / integral : 1;
}

}  // namespace

const RecoveredEnergy* recovered_energy(const RunInfo& info, const SensorSummary& sensor) {
  const auto& recovered = info.counters[sensor.meter.counter].recovered;
  return recovered && sensor.gaps.empty() ? &*recovered : nullptr;
}

Attribution attribute(const Run& run, const TimeStatsByKey& uses, const SensorSummary& sensor,
                      std::shared_ptr<const CounterSharers> sharers, const Periods* periods) {
  const std::size_t keys = uses.size();
  const bool stale = is_cpu_time(run, sensor);
  const auto response = stale ? std::nullopt : fit_response(run, uses, sensor);
  Attribution result{.model = {sensor, response.value_or(assumed_response(sensor)),
                               std::vector<double>(keys), std::move(sharers)},
                     .response_known = response.has_value(),
                     .by_key = std::vector<EnergySum>(keys)};

  ErrorSources sources;
  const std::vector<Block> blocks = gather_equations(run, uses, result.model, sources.edge_seconds);
  // With CPU time as the sensor, sites whose visits are shorter than a poll share one column. The
  // fit could separate them only by variation in their lengths. That comes mostly from being
  // descheduled, which uses no CPU time and would mislead it.
  const double briefest = stale ? to_seconds(sensor.period.value_or(0)) : 0;
  const Columns columns = choose_columns(run.info(), uses, kColumns, briefest);
  const Fit fit = fit_watts(blocks, columns, sensor.mean_watts);
  for (std::size_t key = 0; key < keys; ++key) {
    result.model.watts[key] = fit.watts[columns.of_key[key]];
  }
  result.equations = count_equations(blocks);
  result.unknowns = columns.list.size();

  const RecoveredEnergy* recovered = recovered_energy(run.info(), sensor);
  if (recovered != nullptr) result.model.scale = scale_to(recovered->joules, run, result.model);
  std::vector<double> joules(keys);
  WindowStream windows{run, result.model, periods};
  for (Window window; windows.next(window);) {
    add_to_periods(window, result);
    if (!window.gain) continue;
    result.stddev = std::hypot(result.stddev, window.stddev);
    for (const auto& [key, seconds] : window.times) {
      const double part = *window.gain * seconds * result.model.watts[key];
      result.joules += part;
      result.by_key[key].joules = joules[key] += part;
    }
  }
  // A plain difference of readings is off by up to one update at either end.
  if (!sensor.outlasts_run && sensor.updates > 0 && !stale) {
    result.stddev = 0.4 * sensor.joules / static_cast<double>(sensor.updates);
  }
  if (recovered != nullptr) result.stddev = recovered->margin / kSigmas;

  sources.blocks = blocks;
  sources.columns = &columns;
  sources.fit = &fit;
  sources.total = result.joules > 0 ? result.stddev / result.joules : 0;
  const std::vector<Draws> errors = draw_joule_errors(sources, uses, joules);
  for (std::size_t key = 0; key < keys; ++key) {
    if (result.by_key[key].joules) {
      result.by_key[key].draws.assign(errors[key].begin(), errors[key].end());
    }
  }
  return result;
}

}  // namespace layerwatt
