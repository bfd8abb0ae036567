#include "analysis/analysis.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/attribution.hpp"
#include "analysis/carbon.hpp"
#include "analysis/device_steps.hpp"
#include "analysis/device_view.hpp"
#include "analysis/loss_curve.hpp"
#include "analysis/passes.hpp"
#include "analysis/regions.hpp"
#include "analysis/rows.hpp"
#include "analysis/uncertainty.hpp"
#include "model/error.hpp"
#include "model/text.hpp"

namespace layerwatt {
namespace {

constexpr double kVague = 0.18;  // Relative standard deviation: a 95% interval of about 35%.

Domain describe(const Attribution& attribution, Source source) {
  const auto& [feed, response, watts, sharers] = attribution.tariff;
  Domain domain{.name = feed.name,
                .part = feed.name.ends_with("dram") ? Part::memory : feed.part,
                .source = source,
                .joules = attribution.joules,
                .gaps = feed.gaps};
  if (source != Source::measured) return domain;
  if (feed.period) domain.period_seconds = to_seconds(*feed.period);
  if (attribution.response_known || feed.window) {
    domain.lag_seconds = to_seconds(response.delay - (response.window / 2));
    domain.window_seconds = to_seconds(response.window);
  }
  return domain;
}

/// Says why, if the layers' joules are mostly a share by time.
std::optional<std::string> vagueness_warning(const Attribution& attribution, Source source) {
  double joules = 0;
  double doubt = 0;
  for (std::size_t index = 0; index < attribution.sites.size(); ++index) {
    const Share& share = attribution.sites[index];
    if (!Site::at(index).is_layer() || !share.joules) continue;
    joules += *share.joules;
    doubt += standard_deviation(share.errors);
  }
  if (doubt <= kVague * joules) return std::nullopt;
  if (source == Source::estimated) {
    return "CPU time is read too seldom to tell the layers apart, so their estimates tend to a "
           "share by time.";
  }
  const std::string cause =
      attribution.equations < 4 * attribution.unknowns && !attribution.tariff.response.blind
          ? fmt::format("the run is too short, with {} readings for {} unknowns",
                        attribution.equations, attribution.unknowns)
          : "they run together in much the same proportions between its readings";
  return fmt::format(
      "{} cannot tell the layers apart: {}. The split cannot be recovered, so their energy tends "
      "to a share by time, and the intervals are wide. A longer run helps.",
      attribution.tariff.feed.name, cause);
}

std::shared_ptr<const Sharers> sharers_of(const RunInfo& info, const Feed& feed,
                                          const AnalysisOptions& options) {
  if (!options.sharing) return nullptr;
  const auto found = options.sharing->find(counter_key(info, feed.meter.counter));
  return found == options.sharing->end() ? nullptr : found->second;
}

/// `missed` marks the sites that ran only in some counter's gaps.
void settle_unseen(const RunActivity& host, const std::vector<bool>& missed,
                   std::vector<Share>& shares) {
  for (std::size_t site = 0; site < shares.size(); ++site) {
    if (missed[site] && Site::at(site).is_layer()) {
      // What the other counters saw of it would pass for the whole.
      shares[Site{Activity::other}.index()].add(std::exchange(shares[site], {}));
    } else if (!missed[site] && !shares[site].joules && host.sites[site].visits > 0) {
      shares[site].joules = 0;  // It took no time on any device that is measured.
    }
  }
}

std::vector<SiteUse> sum_uses(const std::map<std::size_t, RunActivity>& timelines) {
  std::vector<SiteUse> sum;
  for (const auto& [device, seen] : timelines) {
    sum.resize(seen.sites.size());
    for (std::size_t site = 0; site < sum.size(); ++site) sum[site] += seen.sites[site];
  }
  return sum;
}

std::optional<double> idle_watts(const Profile& profile) {
  const auto idle = std::ranges::find(profile.outside, Activity::idle, &Outside::activity);
  if (profile.source != Source::measured || idle == profile.outside.end()) return std::nullopt;
  const auto has_gaps = [](const Domain& domain) { return !domain.gaps.empty(); };
  const auto& [seconds, energy, share] = idle->cost;
  const bool revealed = energy && energy->high - energy->low < 0.5 * energy->joules &&
                        std::ranges::none_of(profile.domains, has_gaps);
  return revealed ? std::optional{energy->joules / seconds} : std::nullopt;
}

}  // namespace

void check_watts_per_core(double watts) {
  if (watts > 0 && watts <= 1000) return;
  throw Error{
      fmt::format("Watts per core cannot be {}. Give a number above 0 and up to 1000.", watts)};
}

Analysis::Analysis(std::shared_ptr<const Run> run, const AnalysisOptions& options)
    : run_{std::move(run)}, tree_{run_->info().layers} {
  const RunInfo& info = run_->info();
  const auto watts_per_core = options.watts_per_core ? options.watts_per_core : info.watts_per_core;
  if (watts_per_core) check_watts_per_core(*watts_per_core);
  const Grid grid = options.grid.over(info.grid);
  grid.check();
  profile_.warnings = info.warnings;
  const RunActivity activity = survey_activity(*run_, profile_.warnings);
  const Feeds feeds = choose_feeds(*run_, watts_per_core, profile_.warnings);
  profile_.seconds = to_seconds(info.range.length());

  if (const auto& own = info.own_time) {
    const double timed = activity.sites[Site{Activity::profiler}.index()].seconds;
    profile_.overhead = {timed + to_seconds(own->in_job), to_seconds(own->background)};
    profile_.overhead->relate(profile_.seconds, profile_.seconds);
  }

  profile_.source = feeds.source;
  profile_.method = feeds.method;

  Pricing pricing{.range_factor = feeds.range_factor};
  std::vector<Share> shares(activity.sites.size());
  std::vector<bool> missed(shares.size());
  std::optional<std::string> vague;
  const Timelines timelines{*run_};
  std::map<std::size_t, RunActivity> on_devices;
  for (const auto& [device, view] : timelines.devices()) {
    std::vector<std::string> about_steps;
    on_devices[device] = survey_activity(view, about_steps);
  }
  profile_.steps = steps_on_devices(info, on_devices).value_or(activity.steps);
  for (const Feed& feed : feeds.live) {
    const RunActivity& seen = feed.device ? on_devices.at(*feed.device) : activity;
    Attribution attribution =
        attribute(timelines.of(feed.device), seen, feed, sharers_of(info, feed, options));
    // Every counter's draws come from the same seed, so their errors add as if they moved together.
    for (std::size_t site = 0; site < shares.size(); ++site) {
      shares[site].add(attribution.sites[site]);
      if (!attribution.sites[site].joules && seen.sites[site].visits > 0) missed[site] = true;
    }
    pricing.joules += attribution.joules;
    pricing.doubt += attribution.doubt;
    profile_.domains.push_back(describe(attribution, feeds.source));
    if (!vague) vague = vagueness_warning(attribution, feeds.source);
    tariffs_.push_back(std::move(attribution.tariff));
  }
  if (!feeds.live.empty()) settle_unseen(activity, missed, shares);
  for (const Feed& feed : feeds.dead) {
    profile_.domains.push_back({.name = feed.name, .part = feed.part, .gaps = feed.gaps});
  }
  if (vague) profile_.warnings.push_back(*vague);

  if (!feeds.live.empty()) {
    profile_.energy = pricing.total();
    profile_.mean_watts = pricing.joules / profile_.seconds;
  }
  const std::vector<SiteUse> device_uses = sum_uses(on_devices);
  profile_.outside = outside_rows({activity.sites, device_uses}, shares, pricing);
  profile_.layers =
      layer_rows(info, tree_, {activity.sites, device_uses}, std::move(shares), pricing);
  profile_.idle_watts = idle_watts(profile_);
  profile_.regions = price_regions(*run_, tariffs_);
  profile_.loss_curve = loss_curve(*run_, tariffs_);
  profile_.diminishing_returns = find_diminishing_returns(profile_.loss_curve);
  profile_.carbon = price_carbon(profile_.energy, grid);
  if (activity.sites[Site{Activity::compiled}.index()].visits > 0) {
    profile_.warnings.emplace_back(
        "A function under torch.compile hides the layers inside it; its cost is the row "
        "\"compiled\". Profile the model uncompiled to see them.");
  } else if (profile_.layers.empty() && !info.layers.empty()) {
    profile_.warnings.emplace_back(
        "No layer of the model ran. Check that the model given is the one that the code calls.");
  }
}

std::vector<Pass> Analysis::passes(std::string_view layer, std::string_view phase) const {
  const auto* const named = std::ranges::find(kPhaseNames, phase);
  if (named == kPhaseNames.end()) {
    throw Error{fmt::format("Unknown phase '{}'. Choose forward, backward or recompute.",
                            printable(phase))};
  }
  const auto node = std::ranges::find(tree_.nodes, layer, &LayerTree::Node::name);
  if (node == tree_.nodes.end()) {
    std::string choices;
    for (std::size_t i = 0; i < std::min<std::size_t>(tree_.order.size(), 20); ++i) {
      choices +=
          fmt::format("{}'{}'", i > 0 ? ", " : "", printable(tree_.nodes[tree_.order[i]].name));
    }
    throw Error{fmt::format("Unknown layer '{}'. This run has {} layers{}{}{}.", printable(layer),
                            tree_.order.size(), choices.empty() ? "" : ": ", choices,
                            tree_.order.size() > 20 ? " and so on" : "")};
  }
  const Site site{static_cast<LayerId>(node - tree_.nodes.begin()),
                  static_cast<Phase>(named - kPhaseNames.begin())};
  return collect_passes(*run_, tree_, tariffs_, {std::span{&site, 1}, run_->info().range.begin})
      .passes.front();
}

std::vector<std::pair<std::string, Series>> Analysis::series(std::size_t depth) const {
  std::vector<std::pair<std::string, Series>> named;
  std::vector<LayerId> ids;
  for (const Layer& layer : profile_.layers) {
    const auto& forward = layer.in(Phase::forward);
    if (layer.depth > depth || !forward || forward->calls == 0) continue;
    named.emplace_back(layer.name.empty() ? layer.type : layer.name, Series{});
    ids.push_back(layer.id);
  }
  const std::vector<Site> sites = sites_of(ids);
  const auto passes =
      collect_passes(*run_, tree_, tariffs_, {sites, run_->info().range.begin}).passes;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    named[i].second.append(passes[2 * i], passes[(2 * i) + 1]);
  }
  return named;
}

}  // namespace layerwatt
