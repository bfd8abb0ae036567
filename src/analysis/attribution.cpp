#include "analysis/attribution.hpp"

#include <cmath>

#include "analysis/response.hpp"
#include "analysis/statistics.hpp"
#include "analysis/uncertainty.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kColumns = 256;
constexpr double kLongestEdge = 30e-6;  // Seconds; about what a framework takes to start a layer.
constexpr double kCpuTimeStaleness = 1e-3;  // Seconds; it is brought up to date at scheduler ticks.

bool is_cpu_time(const Run& run, const Feed& feed) {
  return run.info().counters[feed.meter.counter].quantity == Quantity::cpu_nanoseconds;
}

std::vector<Block> gather_equations(const Run& run, const RunActivity& activity,
                                    const Tariff& tariff, double& edge_seconds) {
  EquationBuilder builder{SegmentCursor{run}, run.info().range, activity.sites, tariff.response};
  const bool stale = is_cpu_time(run, tariff.feed);
  std::vector<double> spreads;
  TickStream ticks{run, tariff.feed.meter};
  for (const Tick* next = ticks.peek(); next != nullptr; next = ticks.peek()) {
    Tick tick = *next;
    if (stale) tick.step_spread = kCpuTimeStaleness;
    if (spreads.size() < 4096) spreads.push_back(tick.spread);
    builder.add(tick);
    ticks.pop();
  }
  edge_seconds = stale ? kCpuTimeStaleness : std::min(median(spreads), kLongestEdge);
  edge_seconds =
      std::max(edge_seconds, to_seconds(std::min(tariff.response.window, kSecond / 10)) / 50);
  return builder.finish();
}

}  // namespace

void Share::add(const Share& other) {
  if (!other.joules) return;
  joules = joules.value_or(0) + *other.joules;
  add_to(errors, other.errors);
}

Attribution attribute(const Run& run, const RunActivity& activity, const Feed& feed,
                      std::shared_ptr<const Sharers> sharers) {
  const std::size_t sites = activity.sites.size();
  const bool stale = is_cpu_time(run, feed);
  const auto response = stale ? std::nullopt : fit_response(run, activity, feed);
  Attribution result{.tariff = {feed, response.value_or(assumed_response(feed)),
                                std::vector<double>(sites), std::move(sharers)},
                     .response_known = response.has_value(),
                     .sites = std::vector<Share>(sites)};

  Doubts doubts;
  const std::vector<Block> blocks =
      gather_equations(run, activity, result.tariff, doubts.edge_seconds);
  // Visits shorter than a poll of CPU time could be told apart only by how their lengths vary, and
  // what mostly varies them is being descheduled, which uses no CPU time and would mislead the fit.
  const double briefest = stale ? to_seconds(feed.period.value_or(0)) : 0;
  const Columns columns = choose_columns(run.info(), activity.sites, kColumns, briefest);
  const Fit fit = fit_watts(blocks, columns, feed.mean_watts);
  for (std::size_t site = 0; site < sites; ++site) {
    result.tariff.watts[site] = fit.watts[columns.of_site[site]];
  }
  result.equations = count_equations(blocks);
  result.unknowns = columns.list.size();

  std::vector<double> joules(sites);
  WindowStream windows{run, result.tariff};
  for (Window window; windows.next(window);) {
    if (!window.gain) continue;
    result.doubt = std::hypot(result.doubt, window.doubt);
    for (const auto& [site, seconds] : window.times) {
      const double part = *window.gain * seconds * result.tariff.watts[site.index()];
      result.joules += part;
      result.sites[site.index()].joules = joules[site.index()] += part;
    }
  }
  // A plain difference of readings is off by up to one update at either end.
  if (!feed.outlasts_run && feed.updates > 0 && !stale) {
    result.doubt = 0.4 * feed.joules / static_cast<double>(feed.updates);
  }

  doubts.blocks = blocks;
  doubts.columns = &columns;
  doubts.fit = &fit;
  doubts.total = result.joules > 0 ? result.doubt / result.joules : 0;
  const std::vector<Draws> errors = draw_joule_errors(doubts, activity.sites, joules);
  for (std::size_t site = 0; site < sites; ++site) result.sites[site].errors = errors[site];
  return result;
}

}  // namespace layerwatt
