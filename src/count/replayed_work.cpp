#include "count/replayed_work.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/layer_tree.hpp"
#include "count/rates.hpp"
#include "count/stored.hpp"

namespace layerwatt::count {
namespace {

constexpr auto kForward = static_cast<std::size_t>(Phase::forward);
constexpr auto kBackward = static_cast<std::size_t>(Phase::backward);
constexpr auto kRecompute = static_cast<std::size_t>(Phase::recompute);

/// What the cases foretell of one phase of a layer, over the run.
struct Forecast {
  double calls = 0;
  double macs = 0;
  double elementwise = 0;
  bool known = true;
  std::optional<double> macs_per_call;
  bool varies = false;  ///< Its calls differ in cost.
  bool estimated = false;
  double scale = 1;  ///< The calls that were recorded, over `calls`.
};

struct LayerForecast {
  std::array<Forecast, kPhases.size()> phases;
  std::array<std::uint64_t, kHoldings> held{};
  std::array<std::uint64_t, kHoldings> held_below{};
  Layer* row = nullptr;
  bool hidden = false;  ///< In a region whose calls the recording cannot see.

  [[nodiscard]] double recorded(std::size_t phase) const {
    return row != nullptr && row->phases[phase] ? static_cast<double>(row->phases[phase]->calls)
                                                : 0;
  }
};

class WorkSheet {
 public:
  WorkSheet(const RunInfo& info, Profile& profile)
      : info_{&info}, profile_{&profile}, tree_{info.layers}, layers_(info.layers.size()) {
    for (Layer& row : profile.layers) {
      if (row.id < layers_.size()) layers_[row.id].row = &row;
    }
  }

  void fill(const StoredCounts& counts) {
    std::map<std::uint64_t, std::multimap<std::uint64_t, const Case*>> counted;
    for (const Case& one : counts.cases) {
      if (one.outcome == Outcome::skipped) continue;
      if (one.outcome != Outcome::weights) counted[one.group].emplace(one.size, &one);
      take(one, static_cast<double>(one.calls));
    }
    for (const Case& one : counts.cases) {
      if (one.outcome == Outcome::skipped) interpolate(one, counted[one.group]);
    }
    for (const LayerId id : tree_.order) match_calls(id);
    for (std::size_t left = tree_.order.size(); left-- > 0;) {
      const LayerId id = tree_.order[left];
      write_memory(id, counts.saw_optimizer);
      for (std::size_t phase = 0; phase < kPhases.size(); ++phase) write_work(id, phase);
    }
    warn();
  }

 private:
  void take(const Case& one, double calls, bool is_blend = false) {
    if (one.outcome == Outcome::forward_only) {
      for (const std::size_t phase : {kBackward, kRecompute}) {
        layers_[one.entry].phases[phase].known = false;
      }
    }
    for (const auto& [id, tally] : one.layers) {
      LayerForecast& layer = layers_[id];
      for (std::size_t kind = 0; kind < kHoldings; ++kind) {
        layer.held[kind] = std::max(layer.held[kind], tally.held[kind]);
      }
      for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
        Forecast& sum = layer.phases[phase];
        const auto each = static_cast<double>(tally.calls[phase]);
        const auto macs = static_cast<double>(tally.self[phase].macs);
        sum.calls += calls * each;
        sum.macs += calls * macs;
        sum.elementwise += calls * static_cast<double>(tally.self[phase].elementwise);
        if (each == 0) continue;
        sum.estimated = sum.estimated || (is_blend && macs > 0);
        sum.varies = sum.varies || sum.macs_per_call.value_or(macs / each) != macs / each;
        sum.macs_per_call = macs / each;
      }
    }
  }

  /// Takes a case that was not counted as a blend of the two nearest in size that were.
  void interpolate(const Case& one, const std::multimap<std::uint64_t, const Case*>& counted) {
    if (counted.empty()) {
      for (Forecast& phase : layers_[one.entry].phases) phase.known = false;
      return;
    }
    const auto next = counted.lower_bound(one.size);
    const Case& above = *(next == counted.end() ? std::prev(next) : next)->second;
    const Case& below = *(next == counted.begin() ? next : std::prev(next))->second;
    const double share = above.size == below.size
                             ? 1
                             : static_cast<double>(one.size - below.size) /
                                   static_cast<double>(above.size - below.size);
    const auto calls = static_cast<double>(one.calls);
    take(above, calls * share, true);
    take(below, calls * (1 - share), true);
    interpolated_calls_ += one.calls;
  }

  /// The recording has the last word on how often a layer ran. Parents come first.
  void match_calls(LayerId id) {
    LayerForecast& layer = layers_[id];
    const LayerId parent_id = tree_.nodes[id].parent;
    const LayerForecast* const parent = parent_id == kNoLayer ? nullptr : &layers_[parent_id];
    layer.hidden =
        parent != nullptr && (parent->hidden || !info_->layers[parent_id].region.empty());
    for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
      Forecast& own = layer.phases[phase];
      if (parent != nullptr && !parent->phases[phase].known) own.known = false;
      const double recorded = layer.recorded(phase);
      if (layer.hidden && (recorded < own.calls || recorded == 0)) {
        own.scale = parent->phases[phase].scale;
      } else if (own.calls == 0) {
        if (phase == kForward && recorded > 0) unforeseen_.insert(id);
        // A container, or a checkpointed function that ran again outside any layer.
        own.scale = phase == kRecompute ? layer.phases[kBackward].scale : 1;
      } else if (std::abs(recorded - own.calls) > 0.01) {
        own.scale = recorded / own.calls;
        own.estimated = own.estimated || own.varies;
        scaled_ = scaled_ || (own.known && own.varies && recorded > 0);
      }
    }
  }

  /// Children come first, and have added their work to this layer's.
  void write_work(LayerId id, std::size_t phase) {
    LayerForecast& layer = layers_[id];
    const Forecast& own = layer.phases[phase];
    Total& total = totals_[Site{id, kPhases[phase]}.index()];
    total.macs += own.macs * own.scale;
    total.elementwise += own.elementwise * own.scale;
    total.known = total.known && own.known && !unforeseen_.contains(id);
    total.estimated = total.estimated || own.estimated;
    if (const LayerId parent = tree_.nodes[id].parent; parent != kNoLayer) {
      Total& above = totals_[Site{parent, kPhases[phase]}.index()];
      above = {above.macs + total.macs, above.elementwise + total.elementwise,
               above.known && total.known, above.estimated || total.estimated};
    }
    if (layer.row == nullptr || !layer.row->phases[phase] || !total.known) return;
    // A child of a region that ran both fused and unfused has the time of only some of its calls.
    const bool partly_seen = layer.hidden && layer.recorded(phase) > 0 &&
                             layer.recorded(phase) < (own.calls * own.scale) - 0.01;
    const double seen = partly_seen ? layer.recorded(phase) / (own.calls * own.scale) : 1;
    scaled_ = scaled_ || (partly_seen && own.varies);
    PhaseCost& cost = *layer.row->phases[phase];
    Work work{std::round(total.macs * seen), std::round(total.elementwise * seen)};
    work.estimated = total.estimated || (partly_seen && own.varies);
    if (!launch_times(cost)) set_rates(work, cost.total);
    cost.work = work;
  }

  /// Whether the seconds are only those that it took to launch the work on a device.
  [[nodiscard]] bool launch_times(const PhaseCost& cost) const {
    return info_->unseen.device && !cost.device_seconds;
  }

  void write_memory(LayerId id, bool saw_optimizer) {
    LayerForecast& layer = layers_[id];
    const LayerId parent = tree_.nodes[id].parent;
    // A layer that is never called itself holds what its children do, in their separate calls.
    const bool uncalled = layer.recorded(kForward) == 0 && !layer.hidden;
    for (const Holding holding : {Holding::outputs, Holding::saved}) {
      const auto kind = static_cast<std::size_t>(holding);
      if (uncalled && layer.held[kind] == 0) layer.held[kind] = layer.held_below[kind];
      if (parent != kNoLayer) layers_[parent].held_below[kind] += layer.held[kind];
    }
    if (layer.row == nullptr) return;
    const auto held = [&](Holding kind, bool known) {
      return known ? std::optional{layer.held[static_cast<std::size_t>(kind)]} : std::nullopt;
    };
    const bool weighed = held(Holding::elements, true) == layer.row->params;
    const bool ran = layer.phases[kForward].known && !unforeseen_.contains(id) &&
                     totals_[Site{id, Phase::forward}.index()].known;
    Memory& memory = layer.row->memory;
    memory = {held(Holding::parameters, weighed), held(Holding::gradients, weighed),
              held(Holding::optimizer, weighed && saw_optimizer), held(Holding::outputs, ran),
              held(Holding::saved, ran)};
    if (!layer.row->in(Phase::backward)) memory.gradients = 0;
  }

  void warn() {
    std::vector<std::string>& warnings = profile_->warnings;
    if (interpolated_calls_ > 0) {
      warnings.push_back(fmt::format(
          "MACs are an estimate: the inputs took too many shapes to count each, so {} calls are "
          "interpolated between the nearest sizes that were counted.",
          interpolated_calls_));
    } else if (scaled_) {
      warnings.emplace_back(
          "MACs are an estimate: some layers ran more or less often than the count foretold, with "
          "inputs of several shapes, and each such call is taken at the mean.");
    }
    const auto unexplained = std::ranges::find_if(
        unforeseen_, [&](LayerId id) { return layers_[id].phases[kForward].known; });
    if (unexplained != unforeseen_.end()) {
      warnings.push_back(fmt::format(
          "MACs are unknown for '{}' and the layers around it: it ran in the job but not in the "
          "count, so the model's path depends on more than the shapes of its inputs.",
          tree_.nodes[*unexplained].name));
    }
  }

  struct Total {
    double macs = 0;
    double elementwise = 0;
    bool known = true;
    bool estimated = false;
  };

  const RunInfo* info_;
  Profile* profile_;
  LayerTree tree_;
  std::vector<LayerForecast> layers_;
  std::map<std::uint32_t, Total> totals_;  // By site.
  std::set<LayerId> unforeseen_;
  std::uint64_t interpolated_calls_ = 0;
  bool scaled_ = false;
};

}  // namespace

void add_replayed_work(const Run& run, Profile& profile) {
  const std::vector<std::string> stored = run.attachments(kAttachment);
  if (stored.empty() || profile.layers.empty()) return;
  const auto counts = decode(stored.back(), run.info().layers.size());
  if (counts && counts->cases.empty()) {
    profile.warnings.emplace_back("MACs and memory are unknown: they are counted when a run ends.");
  } else if (counts) {
    WorkSheet{run.info(), profile}.fill(*counts);
  } else {
    profile.warnings.emplace_back(
        "MACs and memory are unknown: the run's counts are damaged, or need a newer layerwatt.");
  }
}

}  // namespace layerwatt::count
