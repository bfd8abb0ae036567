#include "simulation.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "sensors/polling/poll_schedule.hpp"

namespace layerwatt::test {
namespace {

constexpr double kIdleWatts = 20;
constexpr double kMarginMs = 500;  // The counter runs before and after the run.
constexpr std::uint64_t kRange = 262'143'328;

/// Cumulative joules against milliseconds.
class Curve {
 public:
  double add(double ms, double watts) {
    times_.push_back(times_.back() + ms);
    joules_.push_back(joules_.back() + (watts * ms / 1e3));
    return watts * ms / 1e3;
  }
  [[nodiscard]] double end() const { return times_.back(); }
  [[nodiscard]] double at(double ms) const {
    const auto i = static_cast<std::size_t>(
        std::upper_bound(times_.begin() + 1, times_.end() - 1, ms) - times_.begin());
    return std::lerp(joules_[i - 1], joules_[i],
                     (ms - times_[i - 1]) / (times_[i] - times_[i - 1]));
  }

 private:
  std::vector<double> times_{-kMarginMs};
  std::vector<double> joules_{0};
};

class Dice {
 public:
  explicit Dice(std::uint32_t seed) : random_{seed} {}
  double between(double low, double high) {
    return std::uniform_real_distribution<>{low, high}(random_);
  }
  double factor(double sigma) { return std::exp(sigma * gaussian_(random_)); }

 private:
  std::mt19937_64 random_;
  std::normal_distribution<> gaussian_;
};

void poll_counter(const Scenario& scenario, const Curve& curve, Dice& dice, MemoryRun& run) {
  const auto shown = [&](double ms) {
    constexpr int kPoints = 8;
    double joules = 0;
    for (int i = 0; i < kPoints; ++i) {
      joules += curve.at(ms - scenario.lag_ms - (scenario.window_ms * (i + 0.5) / kPoints));
    }
    return static_cast<std::uint64_t>(joules / kPoints * 1e6) % kRange;
  };
  double update = -dice.between(0, scenario.period_ms);
  double next = update + scenario.period_ms;
  run.read(0, shown(update));
  PollSchedule schedule{MemoryRun::at(0)};
  const double last = (scenario.seconds * 1e3) + 5 + (3 * scenario.period_ms);
  for (double ms = 0; ms < last;) {
    const double before = ms;
    ms += 0.06 + (static_cast<double>(schedule.wait(MemoryRun::at(ms))) / 1e6);
    if (dice.between(0, 1) < scenario.stall_rate) ms += dice.between(1, 6);
    if (ms < next) continue;
    while (next <= ms) {
      update = next;
      next +=
          scenario.period_ms * (1 + dice.between(-scenario.period_jitter, scenario.period_jitter));
    }
    schedule.changed(MemoryRun::at(ms));
    run.polls.push_back({MemoryRun::at(before), MemoryRun::at(ms), shown(update)});
  }
}

}  // namespace

Simulation::Simulation(const Scenario& scenario) : run{scenario.seconds * 1e3} {
  struct Planned {
    Site site;
    double watts;
    double weight;
  };
  Dice dice{scenario.seed};
  run.about.counters.push_back({.name = "package-0", .range = kRange});
  const LayerId root = run.layer(kNoLayer, "", "Net");
  std::vector<Planned> plan(2 * scenario.layers);
  double weights = 0;
  for (std::size_t i = 0; i < scenario.layers; ++i) {
    const int type = static_cast<int>(dice.between(0, 5));
    const LayerId id = run.layer(root, std::to_string(i), "Type" + std::to_string(type));
    for (const auto& [phase, place] :
         {std::pair{Phase::forward, i}, {Phase::backward, plan.size() - 1 - i}}) {
      plan[place] = {{id, phase}, (50 + (40 * type)) * dice.factor(0.15), dice.factor(0.7)};
      weights += plan[place].weight;
    }
  }

  Curve curve;
  curve.add(kMarginMs, kIdleWatts);
  const auto burn = [&](Site site, double ms, double watts) {
    const double from = curve.end();
    ms = std::min(ms * dice.factor(scenario.time_jitter), (scenario.seconds * 1e3) - from);
    if (ms < 1e-3) return;
    watts *= 1 + (scenario.drift * std::sin(from / 900));
    if (std::fmod(from, 2300) > 1400) watts += scenario.neighbour_watts;
    const double pace = 1 + (0.35 * std::sin(from / 130)) + (0.35 * std::sin(from / 370));
    const double wait = std::min(scenario.overhead_ms * pace, (scenario.seconds * 1e3) - from - ms);
    const double idle = wait > 0 ? curve.add(wait, kIdleWatts) : 0;
    call_joules[site.index()].push_back(idle + curve.add(ms, watts));
    run.span(site, from, curve.end());
  };
  while (curve.end() < (scenario.seconds * 1e3) - 1e-3) {
    burn(Activity::input, 0.1 * scenario.step_ms, kIdleWatts);
    for (const auto& [site, watts, weight] : plan) {
      burn(site, 0.9 * scenario.step_ms * weight / weights, watts * dice.factor(0.05));
    }
  }
  total_joules = curve.at(scenario.seconds * 1e3) - curve.at(0);
  curve.add(kMarginMs, kIdleWatts);
  poll_counter(scenario, curve, dice, run);
}

Score Simulation::score(const Profile& profile) const {
  std::vector<std::pair<Cost, double>> rows;
  double joules = 0;
  double seconds = 0;
  for (const Layer& layer : profile.layers) {
    for (const Phase phase : kPhases) {
      const auto truth = call_joules.find(Site{layer.id, phase}.index());
      if (truth == call_joules.end()) continue;
      rows.emplace_back(layer.in(phase).value().total,
                        std::accumulate(truth->second.begin(), truth->second.end(), 0.0));
      joules += rows.back().second;
      seconds += rows.back().first.seconds;
    }
  }
  Score score{.total_error = std::abs((profile.energy.value().joules / total_joules) - 1)};
  for (const auto& [cost, truth] : rows) {
    const Energy energy = cost.energy.value();
    score.error += std::abs(energy.joules - truth) / joules;
    score.error_by_time += std::abs((cost.seconds / seconds) - (truth / joules));
    score.coverage +=
        energy.low <= truth && truth <= energy.high ? 1.0 / static_cast<double>(rows.size()) : 0;
    score.half_width += (energy.high - energy.low) / 2 / joules;
  }
  return score;
}

}  // namespace layerwatt::test
