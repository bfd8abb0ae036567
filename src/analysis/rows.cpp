#include "analysis/rows.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/uncertainty.hpp"

namespace layerwatt {
namespace {

constexpr double kSigmas = 1.96;

/// What a site's descendants add to it, and what it had before them.
struct Below {
  std::optional<double> own_joules;
  double seconds = 0;
  double host_seconds = 0;
  bool ran = false;

  void add(double more, double more_on_host) {
    seconds += more;
    host_seconds += more_on_host;
    ran = true;
  }
};

std::optional<double> call_stddev(const SiteUse& use) {
  if (use.timed_calls < 2) return std::nullopt;
  const double squares = use.call_squares - (use.call_seconds * use.call_seconds / use.timed_calls);
  return std::sqrt(std::max(0.0, squares) / (use.timed_calls - 1));
}

/// Nothing if neither the site nor any below it ran. `device` is null if none was timed.
std::optional<PhaseCost> phase_cost(const SiteUse& host, const SiteUse* device, bool kernels_only,
                                    const Below& below, const Share& share,
                                    const Pricing& pricing) {
  // A call that was never timed, as before the first use of a device, has only the host's time.
  const bool timed = device != nullptr && (host.calls == 0 || device->calls > 0 || kernels_only);
  const SiteUse& use = timed ? *device : host;
  const std::uint64_t visits = host.visits + use.visits;
  const std::uint64_t calls = host.calls > 0 ? host.calls : use.calls;
  if (calls == 0 && visits == 0 && !below.ran) return std::nullopt;
  const double seconds = use.seconds + below.seconds;
  PhaseCost cost{.calls = calls,
                 .total = pricing.cost(seconds, share),
                 .self_seconds = use.seconds,
                 .self_joules = visits == 0 && share.joules ? 0.0 : below.own_joules,
                 .call_stddev_seconds = call_stddev(use)};
  if (device != nullptr) cost.host_seconds = host.seconds + below.host_seconds;
  if (timed) cost.device_seconds = seconds;
  return cost;
}

}  // namespace

Energy Pricing::total() const {
  return {joules, std::max(0.0, joules - (kSigmas * doubt)) / range_factor,
          (joules + (kSigmas * doubt)) * range_factor};
}

Cost Pricing::cost(double seconds, const Share& share) const {
  if (!share.joules) return {.seconds = seconds};
  const double value = *share.joules;
  const double margin = kSigmas * standard_deviation(share.errors);
  // Doubt about watts is a matter of ratios, so a wide interval reaches further up than down.
  const double high = value > 0 ? value * std::exp(std::min(margin / value, 50.0)) : 0;
  const Energy energy{value, std::max(0.0, value - margin) / range_factor,
                      std::max(value, std::min(high * range_factor, total().high))};
  return {seconds, energy, joules > 0 ? std::optional{value / joules} : std::nullopt};
}

std::vector<Layer> layer_rows(const RunInfo& info, const LayerTree& tree, Uses uses,
                              std::vector<Share> shares, const Pricing& pricing) {
  const bool kernels_only = std::ranges::any_of(info.devices, &DeviceInfo::idle_between_spans);
  std::vector<Below> below(shares.size());
  for (std::size_t site = 0; site < shares.size(); ++site) {
    below[site].own_joules = shares[site].joules;
  }
  std::map<LayerId, std::uint64_t> peaks = info.peak_device_bytes;

  std::vector<Layer> rows;
  for (auto id = tree.order.rbegin(); id != tree.order.rend(); ++id) {  // Children come first.
    const LayerTree::Node& node = tree.nodes[*id];
    const LayerInfo& layer = info.layers[*id];
    Layer row{*id, node.name, node.short_name, layer.type, layer.region, node.depth, layer.params};
    row.top_level = uses.host[Site{*id, Phase::forward}.index()].top_level;
    if (row.region == "fused" && below[Site{*id, Phase::forward}.index()].ran) row.region.clear();
    if (const auto peak = peaks.find(*id); peak != peaks.end()) {
      row.peak_device_bytes = peak->second;
      peaks[node.parent] = std::max(peaks[node.parent], peak->second);
    }
    Share whole;
    double whole_seconds = 0;
    for (const Phase phase : kPhases) {
      const std::size_t site = Site{*id, phase}.index();
      const auto& cost = row.phases[static_cast<std::size_t>(phase)] =
          phase_cost(uses.host[site], uses.devices.empty() ? nullptr : &uses.devices[site],
                     kernels_only, below[site], shares[site], pricing);
      if (!cost) continue;
      const double seconds = cost->total.seconds;
      whole.add(shares[site]);
      whole_seconds += seconds;
      if (node.parent == kNoLayer) continue;
      const std::size_t parent = Site{node.parent, phase}.index();
      below[parent].add(seconds, cost->host_seconds.value_or(seconds));
      shares[parent].add(shares[site]);
    }
    row.total = pricing.cost(whole_seconds, whole);
    if (std::ranges::any_of(row.phases, [](const auto& phase) { return phase.has_value(); })) {
      rows.push_back(std::move(row));
    }
  }
  std::ranges::reverse(rows);
  return rows;
}

std::vector<Outside> outside_rows(Uses uses, std::span<const Share> shares,
                                  const Pricing& pricing) {
  std::vector<Outside> rows;
  for (const Activity activity :
       {Activity::input, Activity::loss, Activity::optimizer, Activity::collective,
        Activity::unsampled, Activity::compiled, Activity::compile, Activity::profiler,
        Activity::idle, Activity::other}) {
    Share share;
    double seconds = 0;
    for (std::size_t part = 0; part < kActivityNames.size(); ++part) {
      if (kActivityNames[part] != name_of(activity)) continue;
      const std::size_t site = Site{static_cast<Activity>(part)}.index();
      share.add(shares[site]);
      // What stands for layers is timed as they are.
      const bool on_device =
          activity == Activity::unsampled && !uses.devices.empty() && uses.devices[site].calls > 0;
      seconds += on_device ? uses.devices[site].seconds : uses.host[site].wall_seconds;
    }
    if (seconds > 0 || share.joules) rows.push_back({activity, pricing.cost(seconds, share)});
  }
  return rows;
}

}  // namespace layerwatt
