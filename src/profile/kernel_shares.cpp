#include "profile/kernel_shares.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace layerwatt {
namespace {

// A judgement of how wrong a split by work can be: a layer's true part of a fused kernel is taken
// to be within a factor of about two of it.
constexpr double kSplitError = 0.4;

class KernelSharer {
 public:
  explicit KernelSharer(CostTable& table) : table_{&table}, was_called_(table.layers.size()) {
    for (LayerId id = 0; id < table.layers.size(); ++id) {
      was_called_[id] = table.at({id, Phase::forward}).calls > 0;
    }
  }

  void share(LayerId kernel) {
    std::vector<KernelShare> shares = table_->layers[kernel].shares;
    std::erase_if(shares, [&](const KernelShare& one) {
      return one.layer >= table_->layers.size() || !table_->layers[one.layer].shares.empty();
    });
    double whole = 0;
    for (const KernelShare& one : shares) whole += one.share;
    if (whole <= 0) return;
    for (KernelShare& one : shares) one.share /= whole;
    std::ranges::stable_sort(shares, std::greater{}, &KernelShare::share);
    for (const Phase phase : kPhases) {
      const SelfCost& cost = table_->at({kernel, phase});
      seconds += cost.seconds;
      if (shares.front().share < 1) fused_seconds += cost.seconds;
      if (cost.ran) label(shares);
      share(table_->sites, {kernel, phase}, shares);
      for (std::vector<SelfCost>& stage : table_->generation) {
        if (!stage.empty()) share(stage, {kernel, phase}, shares);
      }
    }
    main_owners_[kernel] = shares.front().layer;
  }

  /// Gives what cannot be split to the layer with the largest share.
  void move_the_rest() {
    const auto move = [&](Site& site) {
      if (site.is_layer() && main_owners_.contains(site.layer())) {
        site = {main_owners_[site.layer()], site.phase()};
      }
    };
    for (OperationCost& operation : table_->operations) move(operation.owner);
    if (table_->device_peak) move(table_->device_peak->site);
    if (!table_->held) return;
    move(table_->held->peak.site);
    for (Holding& holding : table_->held->holdings) move(holding.site);
    for (MemoryLevel& level : table_->held->curve) move(level.site);
  }

  double seconds = 0;
  double fused_seconds = 0;

 private:
  void label(std::span<const KernelShare> shares) {
    for (const KernelShare& one : shares) {
      for (LayerId id = one.layer; id != kNoLayer; id = table_->tree.nodes[id].parent) {
        if (was_called_[id] && (id != one.layer || one.calls == 0)) break;
        table_->layers[id].region = "compiled";
      }
    }
  }

  /// Marks the site, and each of its ancestors that holds only part of the kernel.
  void mark_split(std::vector<SelfCost>& sites, Site site,
                  std::span<const KernelShare> shares) const {
    const auto& nodes = table_->tree.nodes;
    for (LayerId id = site.layer(); id != kNoLayer; id = nodes[id].parent) {
      const auto is_inside = [&](const KernelShare& one) {
        LayerId above = one.layer;
        while (above != kNoLayer && above != id) above = nodes[above].parent;
        return one.share <= 0 || (above == id && one.recomputes == shares.front().recomputes);
      };
      if (std::ranges::all_of(shares, is_inside)) return;
      sites[Site{id, site.phase()}.index()].is_split = true;
    }
  }

  /// Errors of the split, as shares of the kernel. They add up to 0, so a parent's cancel.
  std::vector<double> split_errors(std::span<const KernelShare> shares) {
    std::vector<double> errors;
    double mean = 0;
    for (const KernelShare& one : shares) {
      mean += one.share * errors.emplace_back(gaussian_(random_));
    }
    for (std::size_t i = 0; i < shares.size(); ++i) {
      errors[i] = shares[i].share * (errors[i] - mean);
    }
    return errors;
  }

  void share(std::vector<SelfCost>& sites, Site kernel, std::span<const KernelShare> shares) {
    const SelfCost cost = sites[kernel.index()];
    if (!cost.ran) return;
    sites[kernel.index()] = {.work = cost.work ? std::optional{Work{.bytes = 0}} : std::nullopt};
    const double joules = cost.energy.joules.value_or(0);
    const bool is_fused = shares.front().share < 1;
    std::vector<EnergySum> energies;
    for (const KernelShare& one : shares) energies.push_back(cost.energy.part(joules * one.share));
    for (std::size_t draw = 0; is_fused && draw < cost.energy.draws.size(); ++draw) {
      const std::vector<double> errors = split_errors(shares);
      for (std::size_t i = 0; i < shares.size(); ++i) {
        energies[i].draws[draw] += static_cast<float>(joules * errors[i]);
      }
    }
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const auto& [layer, share, calls, recomputes] = shares[i];
      SelfCost& own = sites[Site{layer, recomputes ? Phase::recompute : kernel.phase()}.index()];
      own.ran = true;
      own.calls += calls * cost.calls;
      own.on_device = own.on_device || cost.on_device;
      if (share <= 0) continue;
      own.seconds += cost.seconds * share;
      own.host_seconds += cost.host_seconds * share;
      own.energy.add(energies[i]);
      if (is_fused) {
        mark_split(sites, {layer, recomputes ? Phase::recompute : kernel.phase()}, shares);
      }
      if (!own.work || !cost.work) continue;
      // Only a call of a library's operator shows any work, and that has a single owner.
      const bool is_generated = cost.work->macs <= 0 && cost.work->bytes <= 0 &&
                                table_->layers[kernel.layer()].type != kAccumulator;
      if (i == 0) own.work->add(*cost.work);
      if (is_generated) own.work->add({.generated = true});
    }
  }

  CostTable* table_;
  std::vector<bool> was_called_;
  std::map<LayerId, LayerId> main_owners_;
  std::mt19937_64 random_{3};
  std::normal_distribution<double> gaussian_{0, kSplitError};
};

}  // namespace

void share_kernels(ProcessCosts& costs) {
  CostTable& table = costs.table;
  if (std::ranges::all_of(table.layers, [](const LayerInfo& one) { return one.shares.empty(); })) {
    return;
  }
  KernelSharer sharer{table};
  for (LayerId id = 0; id < table.layers.size(); ++id) {
    if (!table.layers[id].shares.empty()) sharer.share(id);
  }
  sharer.move_the_rest();
  if (sharer.fused_seconds > 0) {
    costs.summary.warnings.push_back(
        {Code::kernels_split, 100 * sharer.fused_seconds / sharer.seconds});
  }
}

}  // namespace layerwatt
