#include "trace/trace_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "trace/span_log.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

constexpr std::size_t kMostExtras = 8192;

/// Logs a span wherever `site_of(index)` changes. With `always`, also where it is `other`.
template <typename SiteOf>
void log_track(const TraceEvents& events, const SiteOf& site_of, bool always, SpanLog& log) {
  struct Level {
    Site site;
    std::uint32_t depth = 0;
    bool opened = false;
  };
  log.next_track();
  const auto enter = [&](std::size_t index, TimeRange range, Level outer) {
    const Site site = site_of(index);
    if ((site == outer.site && !always) || outer.depth + 1 == kMaxDepth) {
      return Level{outer.site, outer.depth};
    }
    log.enter(range.begin, site);
    return Level{site, outer.depth + 1, true};
  };
  walk_nested(events, Level{}, enter, [&](Level level, TimeRange range) {
    if (level.opened) log.exit(range.end);
  });
}

Cost& outside_cost(Profile& profile, Activity activity) {
  const auto row = std::ranges::find(profile.outside, activity, &Outside::activity);
  if (row != profile.outside.end()) return row->cost;
  return profile.outside.emplace_back(Outside{activity}).cost;
}

void add_energy(Cost& cost, const Cost& more) {
  if (!more.energy) return;
  const Energy had = cost.energy.value_or(Energy{});
  cost.energy = {had.joules + more.energy->joules, had.low + more.energy->low,
                 had.high + more.energy->high};
  if (more.share) cost.share = cost.share.value_or(0) + *more.share;
}

}  // namespace

TraceRun::TraceRun(const Study& study, Sensing sensing)
    : info_{std::move(sensing.about)},
      live_{std::move(sensing.live)},
      logged_{std::move(sensing.logged)},
      real_layers_{study.owners.layers.size()} {
  info_.layers = study.owners.layers;
  info_.devices.clear();
  info_.devices_known = true;
  add_host(study, sensing.shift);
  for (const TracedDevice& device : sensing.devices) add_device(study, device, sensing.shift);
}

void TraceRun::add_host(const Study& study, Nanos shift) {
  SpanLog log{info_.range, shift};
  std::vector<bool> unlisted(Site::count(real_layers_));
  study.each_on_device([&](const TraceEvent&, Site site) { unlisted[site.index()] = true; });
  for (std::size_t process = 0; process < study.trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = study.trace.processes[process].tracks;
    for (std::size_t track = 0; track < tracks.size(); ++track) {
      if (tracks[track].device) continue;
      const std::vector<Site>& sites = study.owners.sites[process][track];
      log_track(tracks[track].events, [&](std::size_t index) { return sites[index]; }, false, log);
      for (const Site site : sites) unlisted[site.index()] = false;
    }
  }
  // A layer that XLA compiled is seen on the device only. An empty span gives it a row.
  log.next_track();
  for (std::size_t site = 0; site < unlisted.size(); ++site) {
    if (!unlisted[site] || !Site::at(site).is_layer()) continue;
    log.enter(0, Site::at(site));
    log.exit(0);
  }
  host_ = log.finish(info_.warnings);
}

void TraceRun::add_device(const Study& study, const TracedDevice& device, Nanos shift) {
  info_.devices.push_back(device.info);
  devices_.emplace_back();
  const auto counter = std::ranges::find(info_.counters, device.info.id, &CounterInfo::device);
  if (counter == info_.counters.end()) return;
  SpanLog log{info_.range, shift};
  for (std::size_t i = 0; i < study.trace.processes.size(); ++i) {
    const TraceProcess& process = study.trace.processes[i];
    for (std::size_t track = 0; track < process.tracks.size(); ++track) {
      const auto& [name, place, events] = process.tracks[track];
      if (!place || process.rank != device.rank || process.devices[*place].index != device.index) {
        continue;
      }
      const TraceEvent* const first = events.begin();
      const auto site = [&](std::size_t index) {
        return site_of(study.owners.sites[i][track][index], first[index].name);
      };
      log_track(events, site, true, log);
    }
  }
  devices_.back() = log.finish(info_.warnings);
  idle_seconds_ += to_seconds(log.idle());
}

Site TraceRun::site_of(Site owner, NameId kernel) {
  if (extras_.size() >= kMostExtras && !extra_ids_.contains({owner.index(), kernel})) {
    unpriced_.insert(kernel);
    return owner;
  }
  const LayerId parent = owner.is_layer() ? owner.layer() : extra_layer(kNoLayer, {owner});
  return {extra_layer(parent, {owner, kernel}), owner.is_layer() ? owner.phase() : Phase::forward};
}

LayerId TraceRun::extra_layer(LayerId parent, Extra extra) {
  const auto [place, added] = extra_ids_.try_emplace({extra.owner.index(), extra.kernel},
                                                     static_cast<LayerId>(info_.layers.size()));
  if (added) {
    // With no parameters it cannot pass for the model.
    const std::string type = fmt::format("kernel {}", extra.kernel.value_or(0));
    info_.layers.push_back({parent, type, type, 0});
    extras_.push_back(extra);
  }
  return place->second;
}

void TraceRun::fold(const Trace& trace, Profile& profile) const {
  if (extras_.empty()) return;
  std::unordered_map<std::string_view, double> kernel_joules;
  std::vector<std::size_t> rows(real_layers_);
  for (std::size_t row = 0; row < profile.layers.size(); ++row) {  // Parents come first.
    const Layer& layer = profile.layers[row];
    if (layer.id < real_layers_) {
      rows[layer.id] = row;
      continue;
    }
    const auto& [owner, kernel] = extras_[layer.id - real_layers_];
    if (!kernel) {
      add_energy(outside_cost(profile, static_cast<Activity>(owner.layer())), layer.total);
    }
    if (!kernel || !layer.total.energy) continue;
    const double joules = layer.total.energy->joules;
    if (!unpriced_.contains(*kernel)) kernel_joules[trace.names[*kernel]] += joules;
    if (!owner.is_layer()) continue;
    auto& cost =
        profile.layers[rows[owner.layer()]].phases[static_cast<std::size_t>(owner.phase())];
    cost->self_joules = cost->self_joules.value_or(0) + joules;
  }
  std::erase_if(profile.layers, [&](const Layer& layer) { return layer.id >= real_layers_; });
  for (Kernel& kernel : profile.operations.kernels) {
    const auto found = kernel_joules.find(kernel.name);
    if (found != kernel_joules.end()) kernel.joules = found->second;
  }
  if (!unpriced_.empty()) {
    profile.warnings.push_back(
        fmt::format("The trace has over {} pairs of layer and kernel, so {} kernels have no joules "
                    "of their own.",
                    kMostExtras, unpriced_.size()));
  }

  const auto timed = std::ranges::count_if(devices_, [](const auto& one) { return !one.empty(); });
  if (idle_seconds_ > 0) {
    outside_cost(profile, Activity::idle).seconds = idle_seconds_ / static_cast<double>(timed);
  }
  profile.idle_watts.reset();
}

}  // namespace layerwatt::trace
