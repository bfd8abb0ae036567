#include "energy/energy_sum.hpp"

#include <algorithm>
#include <cmath>

#include "base/statistics.hpp"

namespace layerwatt {

void EnergySum::add(const EnergySum& other) {
  incomplete = incomplete || other.incomplete;
  if (!other.joules) return;
  accumulate(joules, other.joules);
  below += other.below;
  above += other.above;
  draws.resize(std::max(draws.size(), other.draws.size()));
  for (std::size_t i = 0; i < other.draws.size(); ++i) draws[i] += other.draws[i];
}

EnergySum EnergySum::part(double part_joules) const {
  if (!joules) return *this;
  const double share = *joules > 0 ? std::clamp(part_joules / *joules, 0.0, 1.0) : 0;
  EnergySum taken{share * *joules, draws, share * below, share * above, incomplete};
  for (float& draw : taken.draws) draw *= static_cast<float>(share);
  return taken;
}

double EnergySum::stddev() const {
  double sum = 0;
  for (const float draw : draws) sum += square(draw);
  return draws.empty() ? 0 : std::sqrt(sum / static_cast<double>(draws.size()));
}

Energy EnergyTotal::interval() const {
  return {joules, std::max(0.0, joules - (kSigmas * stddev)) / range_factor,
          (joules + (kSigmas * stddev)) * range_factor};
}

std::optional<Energy> EnergyTotal::interval_of(const EnergySum& part) const {
  if (!part.joules || part.incomplete) return std::nullopt;
  const double value = *part.joules;
  if (part.draws.empty()) {
    return Energy{value, std::max(0.0, value - part.below), value + part.above};
  }
  const double margin = kSigmas * part.stddev();
  // Errors in watts are ratios, so a wide interval reaches further up than down.
  const double high = value > 0 ? value * std::exp(std::min(margin / value, 50.0)) : 0;
  return Energy{value, std::max(0.0, value - margin) / range_factor,
                std::max(value, std::min(high * range_factor, interval().high))};
}

}  // namespace layerwatt
