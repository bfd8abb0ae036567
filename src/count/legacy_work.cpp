#include "count/legacy_work.hpp"

#include <algorithm>
#include <cmath>

#include "count/legacy_format.hpp"

namespace layerwatt::count {
namespace {

constexpr auto kForward = static_cast<std::size_t>(Phase::forward);
constexpr auto kBackward = static_cast<std::size_t>(Phase::backward);
constexpr auto kRecompute = static_cast<std::size_t>(Phase::recompute);

/// What the stored counts predict for one phase of a layer, over the whole run.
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
  std::array<std::uint64_t, kSizeKinds> held{};
  bool hidden = false;  ///< In a region whose calls the recording cannot see.
};

class LegacyWorkFiller {
 public:
  explicit LegacyWorkFiller(ProcessCosts& costs)
      : table_{&costs.table},
        tree_{&costs.table.tree},
        warnings_{&costs.summary.warnings},
        layers_(costs.table.layers.size()) {}

  void fill(const StoredCounts& counts) {
    std::map<std::uint64_t, std::multimap<std::uint64_t, const StoredCalls*>> counted;
    for (const StoredCalls& one : counts.signatures) {
      if (one.outcome == Outcome::skipped) continue;
      if (one.outcome != Outcome::weights) counted[one.group].emplace(one.size, &one);
      take(one, static_cast<double>(one.calls));
    }
    for (const StoredCalls& one : counts.signatures) {
      if (one.outcome == Outcome::skipped) interpolate(one, counted[one.group]);
    }
    for (const LayerId id : tree_->order) match_calls(id);
    for (std::size_t phase = 0; phase < kPhases.size(); ++phase) write_work(phase);
    write_memory(counts.saw_optimizer);
    warn();
  }

 private:
  void take(const StoredCalls& one, double calls, bool is_blend = false) {
    if (one.outcome == Outcome::forward_only) {
      for (const std::size_t phase : {kBackward, kRecompute}) {
        layers_[one.entry].phases[phase].known = false;
      }
    }
    for (const auto& [id, counts] : one.layers) {
      LayerForecast& layer = layers_[id];
      for (std::size_t kind = 0; kind < kSizeKinds; ++kind) {
        layer.held[kind] = std::max(layer.held[kind], counts.held[kind]);
      }
      for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
        Forecast& sum = layer.phases[phase];
        const auto each = static_cast<double>(counts.calls[phase]);
        const auto macs = static_cast<double>(counts.self[phase].macs);
        sum.calls += calls * each;
        sum.macs += calls * macs;
        sum.elementwise += calls * static_cast<double>(counts.self[phase].elementwise);
        if (each == 0) continue;
        sum.estimated = sum.estimated || (is_blend && macs > 0);
        sum.varies = sum.varies || sum.macs_per_call.value_or(macs / each) != macs / each;
        sum.macs_per_call = macs / each;
      }
    }
  }

  /// Estimates a signature that was not counted, by interpolating between the two counted ones that
  /// are nearest in size.
  void interpolate(const StoredCalls& one,
                   const std::multimap<std::uint64_t, const StoredCalls*>& counted) {
    if (counted.empty()) {
      for (Forecast& phase : layers_[one.entry].phases) phase.known = false;
      return;
    }
    const auto next = counted.lower_bound(one.size);
    const StoredCalls& above = *(next == counted.end() ? std::prev(next) : next)->second;
    const StoredCalls& below = *(next == counted.begin() ? next : std::prev(next))->second;
    const double share = above.size == below.size
                             ? 1
                             : static_cast<double>(one.size - below.size) /
                                   static_cast<double>(above.size - below.size);
    const auto calls = static_cast<double>(one.calls);
    take(above, calls * share, true);
    take(below, calls * (1 - share), true);
    interpolated_calls_ += one.calls;
  }

  /// Scales the predicted work to the number of calls that were recorded. Call it for parents
  /// first.
  void match_calls(LayerId id) {
    LayerForecast& layer = layers_[id];
    const LayerId parent_id = tree_->nodes[id].parent;
    const LayerForecast* const parent = parent_id == kNoLayer ? nullptr : &layers_[parent_id];
    layer.hidden =
        parent != nullptr && (parent->hidden || !table_->layers[parent_id].region.empty());
    for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
      Forecast& own = layer.phases[phase];
      if (parent != nullptr && !parent->phases[phase].known) own.known = false;
      const double recorded = recorded_calls(id, phase);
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

  [[nodiscard]] double recorded_calls(LayerId id, std::size_t phase) const {
    return static_cast<double>(table_->at({id, kPhases[phase]}).calls);
  }

  /// If a layer ran both fused and unfused, only some of its children's calls were timed. Each
  /// child keeps the work of those calls, and the rest goes to the nearest ancestor whose calls
  /// were all seen.
  void write_work(std::size_t phase) {
    std::vector<double> seen(layers_.size(), 1);
    std::vector<LayerId> takes_rest(layers_.size());
    for (const LayerId id : tree_->order) {
      const Forecast& own = layers_[id].phases[phase];
      const LayerId parent = tree_->nodes[id].parent;
      const double recorded = recorded_calls(id, phase);
      const bool partly_seen =
          layers_[id].hidden && recorded > 0 && recorded < (own.calls * own.scale) - 0.01;
      if (partly_seen) seen[id] = recorded / (own.calls * own.scale);
      if (layers_[id].hidden && recorded == 0) seen[id] = seen[parent];
      takes_rest[id] = seen[id] < 1 ? takes_rest[parent] : id;
      if (!own.known || unforeseen_.contains(id)) continue;

      scaled_ = scaled_ || (partly_seen && own.varies);
      const auto part = [&](double share) {
        return Work{.macs = own.macs * own.scale * share,
                    .elementwise = own.elementwise * own.scale * share,
                    .estimated = own.estimated || (partly_seen && own.varies)};
      };
      table_->at({id, kPhases[phase]}).work = part(seen[id]);
      accumulate_work(table_->at({takes_rest[id], kPhases[phase]}).work, part(1 - seen[id]));
    }
  }

  void write_memory(bool saw_optimizer) {
    const std::vector<bool> has_row = table_->sites_with_rows();
    std::vector<bool> known(layers_.size());
    for (const LayerId id : tree_->order) {
      const LayerForecast& layer = layers_[id];
      const auto held = [&](SizeKind kind, bool is_known) {
        return is_known ? std::optional{layer.held[static_cast<std::size_t>(kind)]} : std::nullopt;
      };
      const bool weighed = held(SizeKind::elements, true) == table_->layers[id].params;
      const bool called = recorded_calls(id, kForward) > 0 || layer.hidden;
      Memory& memory = table_->memory[id];
      memory = {held(SizeKind::parameters, weighed), held(SizeKind::gradients, weighed),
                held(SizeKind::optimizer, weighed && saw_optimizer),
                held(SizeKind::outputs, called || held(SizeKind::outputs, true) > 0U),
                held(SizeKind::saved, called || held(SizeKind::saved, true) > 0U)};
      if (!has_row[Site{id, Phase::backward}.index()]) memory.gradients = 0;
      known[id] = table_->at({id, Phase::forward}).work.has_value();
    }
    table_->inherit_call_bytes();
    tree_->roll_up(
        [&](LayerId parent, LayerId child) { known[parent] = known[parent] && known[child]; });
    for (const LayerId id : tree_->order) {
      for (const auto figure : {&Memory::outputs, &Memory::saved}) {
        std::optional<std::uint64_t>& bytes = table_->memory[id].*figure;
        bytes = known[id] ? std::optional{bytes.value_or(0)} : std::nullopt;
      }
    }
  }

  void warn() {
    if (interpolated_calls_ > 0) {
      warnings_->push_back({Code::macs_interpolated, interpolated_calls_});
    } else if (scaled_) {
      warnings_->push_back({Code::macs_scaled});
    }
    const auto unexplained = std::ranges::find_if(
        unforeseen_, [&](LayerId id) { return layers_[id].phases[kForward].known; });
    if (unexplained != unforeseen_.end()) {
      warnings_->push_back({Code::macs_path_differs, tree_->nodes[*unexplained].name});
    }
  }

  CostTable* table_;
  const LayerTree* tree_;
  Diagnostics* warnings_;
  std::vector<LayerForecast> layers_;
  std::set<LayerId> unforeseen_;
  std::uint64_t interpolated_calls_ = 0;
  bool scaled_ = false;
};

}  // namespace

void add_legacy_work(const Run& run, ProcessCosts& costs) {
  const std::vector<std::string> stored = run.attachments(kAttachment);
  if (stored.empty() || std::ranges::none_of(costs.table.sites, &SelfCost::ran)) return;
  const auto counts = decode(stored.back(), run.info().layers.size());
  if (counts && counts->signatures.empty()) {
    costs.summary.warnings.push_back({Code::counts_pending});
  } else if (counts) {
    LegacyWorkFiller{costs}.fill(*counts);
  } else {
    costs.summary.warnings.push_back({Code::counts_damaged});
  }
}

}  // namespace layerwatt::count
