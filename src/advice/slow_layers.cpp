#include "advice/slow_layers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "advice/noise.hpp"

namespace layerwatt {
namespace {

constexpr double kMinShareOfLayers = 0.2;
constexpr double kMinSlowdown = 10;
// Allowances for memory-bound work and for the overhead of a call, so that neither makes a layer
// look slow.
constexpr double kMacsPerElement = 50;
constexpr double kSecondsPerCall = 1e-4;

/// One phase of a layer, without its children.
struct OwnWork {
  const Layer* layer;
  const PhaseCost* cost;
  double macs;
  double elements;  ///< Element-wise work, and the parameters at each call.
  double params;
};

std::vector<OwnWork> own_work(const Profile& profile, Phase phase) {
  std::vector<OwnWork> rows;
  std::vector<std::size_t> path;
  for (const Layer& layer : profile.layers) {
    while (!path.empty() && rows[path.back()].layer->depth >= layer.depth) path.pop_back();
    const auto& cost = layer.in(phase);
    if (!cost || !cost->work) continue;
    const OwnWork row{&layer, &*cost, cost->work->macs, cost->work->elementwise,
                      static_cast<double>(layer.params.value_or(0))};
    if (!path.empty()) {
      OwnWork& parent = rows[path.back()];
      parent.macs = std::max(0.0, parent.macs - row.macs);
      parent.elements = std::max(0.0, parent.elements - row.elements);
      parent.params = std::max(0.0, parent.params - row.params);
    }
    path.push_back(rows.size());
    rows.push_back(row);
  }
  for (OwnWork& row : rows) row.elements += row.params * static_cast<double>(row.cost->calls);
  return rows;
}

/// The model's reference speed: seconds per MAC at the fastest quartile of its MACs.
std::optional<double> seconds_per_mac(std::vector<OwnWork> rows) {
  std::erase_if(
      rows, [](const OwnWork& row) { return row.macs < 1 || row.cost->work->complete == false; });
  const auto pace = [](const OwnWork& row) { return row.cost->self_seconds / row.macs; };
  std::ranges::sort(rows, {}, pace);
  double left = 0;
  for (const OwnWork& row : rows) left += row.macs / 4;
  for (const OwnWork& row : rows) {
    left -= row.macs;
    if (left <= 0) return pace(row);
  }
  return std::nullopt;
}

struct Excess {
  double seconds = 0;    ///< All of the layer's own, in the phases that are slow.
  double explained = 0;  ///< Of those.
  double margin = 0;
  std::optional<double> joules;
  std::string phases;
};

}  // namespace

std::vector<Advice> slow_layers(const Profile& profile) {
  double all_seconds = 0;
  for (const Layer& layer : profile.layers) {
    all_seconds += layer.depth == 0 ? layer.scale * layer.total.seconds : 0;
  }
  std::vector<Excess> excesses(profile.layers.size());
  for (const Phase phase : kPhases) {
    const std::vector<OwnWork> rows = own_work(profile, phase);
    const auto pace = seconds_per_mac(rows);
    if (!pace) continue;
    for (const auto& [layer, cost, macs, elements, params] : rows) {
      if (cost->work->complete == false) continue;
      const double explained = (*pace * (macs + (kMacsPerElement * elements))) +
                               (kSecondsPerCall * static_cast<double>(cost->calls));
      // Subtract the margin, so that a few slow calls, such as the first, do not flag the layer.
      const auto margin = seconds_margin(*cost);
      if (!margin || cost->self_seconds - *margin < kMinSlowdown * explained) continue;
      Excess& excess = excesses[static_cast<std::size_t>(layer - profile.layers.data())];
      excess.seconds += cost->self_seconds;
      excess.explained += explained;
      excess.margin += *margin;
      if (cost->self_joules) excess.joules = excess.joules.value_or(0) + *cost->self_joules;
      excess.phases += fmt::format("{}{}", excess.phases.empty() ? "" : " and ", name_of(phase));
    }
  }

  std::vector<Advice> advice;
  for (std::size_t i = 0; i < excesses.size(); ++i) {
    const auto& [seconds, explained, margin, joules, phases] = excesses[i];
    const double unexplained = seconds - explained;
    const Layer& layer = profile.layers[i];
    const double least = kMinShareOfLayers * all_seconds / layer.scale;
    if (seconds <= 0 || unexplained - margin < least) continue;
    const double at_stake = unexplained * layer.scale;
    advice.push_back(
        {"slow_layer",
         fmt::format("{} costs far more than its MACs explain",
                     layer.name.empty() ? "The model's own code" : "Layer " + layer.name),
         fmt::format(
             "In {}, this {} takes {:.1f}% of all layers' time, without its children: "
             "{:.0f} times what its work would take at the pace of the model's fast layers.",
             phases, layer.type, 100 * layer.scale * seconds / all_seconds, seconds / explained),
         "Look in it for Python loops, waits for the device such as .item(), copies, and shapes or "
         "memory layouts that miss the fast kernels.",
         at_stake, joules ? std::optional{*joules * at_stake / seconds} : std::nullopt});
  }
  return advice;
}

}  // namespace layerwatt
