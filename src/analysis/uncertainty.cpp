#include "analysis/uncertainty.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/statistics.hpp"

namespace layerwatt {
namespace {

class Noise {
 public:
  Draws draw() {
    Draws draws{};
    for (float& value : draws) value = gaussian_(random_);
    return draws;
  }

 private:
  std::mt19937_64 random_{2};
  std::normal_distribution<float> gaussian_;
};

/// The relative error of each site's watts.
std::vector<Draws> watt_errors(const Doubts& doubts, std::span<const SiteUse> sites, Noise& noise) {
  std::vector<Draws> errors(sites.size());
  for (std::size_t index = 0; index < sites.size(); ++index) {
    const SiteUse& use = sites[index];
    if (use.wall_seconds <= 0) continue;
    const std::size_t column = doubts.columns->of_site[index];
    errors[index] = doubts.fit->errors[column];
    // The fit takes power to change exactly at a span's edges. What happens closer to an edge than
    // the updates can be placed is not seen, and repeats at every visit rather than averaging out.
    const double at_edges =
        static_cast<double>(use.visits) * doubts.edge_seconds / use.wall_seconds;
    const double own = doubts.columns->list[column].pooled ? doubts.fit->layer_spread : 0;
    add_to(errors[index], noise.draw(), std::hypot(own, std::min(at_edges, 0.3)));
  }
  return errors;
}

/// What is common to the sites of a block cancels, since the counter fixes the block's sum.
/// Returns that part for each site, averaged over the blocks in which it ran.
std::vector<Draws> common_errors(const Doubts& doubts, std::span<const SiteUse> sites,
                                 const std::vector<Draws>& errors) {
  const auto mean_error = [&](std::span<const SiteTime> times) {
    const auto joules = [&](const SiteTime& time) {
      return time.seconds * doubts.fit->watts[doubts.columns->of_site[time.site.index()]];
    };
    double total = 0;
    for (const SiteTime& time : times) total += joules(time);
    Draws mean{};
    for (const SiteTime& time : times) {
      add_to(mean, errors[time.site.index()], joules(time) / total);
    }
    return mean;
  };

  std::vector<Draws> common(sites.size());
  std::vector<double> seen(sites.size());
  SiteTimes sums{sites.size()};
  std::vector<SiteTime> times;
  for (const Block& block : doubts.blocks) {
    for (const SiteTime& time : block.times) sums.add(time.site, time.seconds);
    times.clear();
    sums.move_to(times);
    const Draws mean = mean_error(times);
    for (const auto& [site, seconds] : times) {
      add_to(common[site.index()], mean, seconds / sites[site.index()].wall_seconds);
      seen[site.index()] += seconds / sites[site.index()].wall_seconds;
    }
  }

  times.clear();
  for (std::size_t index = 0; index < sites.size(); ++index) {
    const auto seconds = static_cast<float>(sites[index].wall_seconds);
    if (seconds > 0) times.push_back({Site::at(index), seconds});
  }
  const Draws overall = mean_error(times);
  for (const SiteTime& time : times) {
    add_to(common[time.site.index()], overall, std::max(0.0, 1 - seen[time.site.index()]));
  }
  return common;
}

}  // namespace

std::vector<Draws> draw_joule_errors(const Doubts& doubts, std::span<const SiteUse> sites,
                                     std::span<const double> joules) {
  Noise noise;
  std::vector<Draws> errors = watt_errors(doubts, sites, noise);
  const std::vector<Draws> common = common_errors(doubts, sites, errors);
  const Draws ends = noise.draw();
  for (std::size_t index = 0; index < sites.size(); ++index) {
    add_to(errors[index], common[index], -1);
    add_to(errors[index], ends, doubts.total);
    for (float& error : errors[index]) error *= static_cast<float>(joules[index]);
  }
  return errors;
}

void add_to(Draws& sum, const Draws& draws, double factor) {
  for (std::size_t i = 0; i < kDraws; ++i) sum[i] += static_cast<float>(factor) * draws[i];
}

double standard_deviation(const Draws& draws) {
  double sum = 0;
  for (const float draw : draws) sum += square(draw);
  return std::sqrt(sum / kDraws);
}

}  // namespace layerwatt
