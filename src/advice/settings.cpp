#include "advice/settings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/statistics.hpp"
#include "base/units.hpp"

namespace layerwatt {
namespace {

constexpr double kMinRecompute = 0.1;     // Of the model's cost.
constexpr double kMinPadding = 0.2;       // Of a batch.
constexpr double kMinOptimizer = 0.15;    // Of a step's energy.
constexpr double kMinNotComputing = 0.6;  // Of the layers' time.
constexpr double kSmallBatch = 4;         // Samples.

struct Stake {
  double seconds = 0;
  std::optional<double> joules;

  [[nodiscard]] double weight() const { return joules.value_or(seconds); }
};

/// The whole run's, of all models, in one phase or in all.
Stake model_cost(const Profile& profile, std::optional<Phase> phase = std::nullopt) {
  Stake sum;
  for (const Layer& layer : profile.layers) {
    if (layer.depth > 0 || (phase && !layer.in(*phase))) continue;
    const Cost& cost = phase ? layer.in(*phase)->total : layer.total;
    sum.seconds += layer.scale * cost.seconds;
    if (cost.energy) accumulate(sum.joules, std::optional{layer.scale * cost.energy->joules});
  }
  return sum;
}

Advice with_stake(Advice advice, const Stake& stake, double share = 1) {
  advice.seconds = share * stake.seconds;
  if (stake.joules) advice.joules = share * *stake.joules;
  return advice;
}

/// The outputs of the recomputed layers, which is about what keeping them would take.
double recomputed_outputs(const Profile& profile) {
  double bytes = 0;
  std::size_t counted_depth = SIZE_MAX;  // Layers deeper than this are inside one in the sum.
  for (const Layer& layer : profile.layers) {
    if (layer.depth > counted_depth) continue;
    counted_depth = SIZE_MAX;
    const auto& cost = layer.in(Phase::recompute);
    if (!cost || cost->calls == 0) continue;
    counted_depth = layer.depth;
    bytes += static_cast<double>(layer.memory.outputs.value_or(0));
  }
  return bytes;
}

std::optional<Advice> recompute(const Profile& profile) {
  const Stake again = model_cost(profile, Phase::recompute);
  const Stake all = model_cost(profile);
  if (again.weight() <= kMinRecompute * all.weight()) return std::nullopt;
  std::string evidence =
      fmt::format("Checkpointing's recompute is {} of the model's {}",
                  format_percent(again.weight() / all.weight()), again.joules ? "energy" : "time");
  const auto& memory = profile.memory;
  const double saved = memory && memory->recomputed_bytes
                           ? static_cast<double>(*memory->recomputed_bytes)
                           : recomputed_outputs(profile);
  if (saved > 0) evidence += fmt::format(", and saves about {} of memory", format_bytes(saved));
  if (saved > 0 && memory) {
    evidence += " beside a peak of " + format_bytes(static_cast<double>(memory->peak.bytes));
  }
  return with_stake({"recompute", "Recompute", evidence + ".",
                     "If there is room, turn checkpointing off, or keep it for fewer blocks."},
                    again);
}

std::optional<Advice> padding(const Profile& profile) {
  const double share = profile.throughput.padding_share.value_or(0);
  if (share < kMinPadding) return std::nullopt;
  return with_stake(
      {"padding", "Padding", fmt::format("{} of each batch is padding.", format_percent(share)),
       "Pad each batch only to its longest sequence, group sequences by length, or pack them."},
      model_cost(profile), share);
}

std::optional<Advice> small_batch(const Profile& profile) {
  const auto& samples = profile.throughput.samples;
  const auto& shares = profile.roofline.time_shares;
  if (!samples || samples->per_step > kSmallBatch || !shares) return std::nullopt;
  const double share = (*shares)[static_cast<std::size_t>(Bound::memory)] +
                       (*shares)[static_cast<std::size_t>(Bound::overhead)];
  if (share < kMinNotComputing) return std::nullopt;
  return with_stake(
      {"small_batch", "Small batches",
       fmt::format("A step holds {:.3g} sample{}, and {} of the layers' time is bound by memory or "
                   "overhead.",
                   samples->per_step, samples->per_step == 1 ? "" : "s", format_percent(share)),
       "Run more samples or requests at once, so that they share each call and each read of the "
       "weights."},
      model_cost(profile), share);
}

std::optional<Advice> optimizer(const Profile& profile) {
  const double share = profile.throughput.optimizer_share.value_or(0);
  const auto row = std::ranges::find(profile.outside, Activity::optimizer, &Outside::activity);
  if (!profile.unfused_optimizer || share < kMinOptimizer || row == profile.outside.end()) {
    return std::nullopt;
  }
  const auto& energy = row->cost.energy;
  return with_stake({"optimizer", "Unfused optimizer",
                     fmt::format("The optimizer takes {} of a step's energy, and is not fused.",
                                 format_percent(share)),
                     "Give it fused=True."},
                    {row->cost.seconds, energy ? std::optional{energy->joules} : std::nullopt});
}

std::optional<Advice> inference_gradients(const Profile& profile) {
  const bool has_backward = std::ranges::any_of(
      profile.layers, [](const Layer& layer) { return layer.in(Phase::backward).has_value(); });
  if (!profile.made_graph || has_backward || profile.steps.source == StepSource::optimizer) {
    return std::nullopt;
  }
  std::string evidence = "The model saves tensors for a backward pass that never comes";
  if (const auto& memory = profile.memory; memory && !memory->on_device) {
    const auto held = memory->by_kind[static_cast<std::size_t>(HolderKind::activations)];
    evidence += fmt::format(", and activations hold {} of the peak of {}",
                            format_bytes(static_cast<double>(held)),
                            format_bytes(static_cast<double>(memory->peak.bytes)));
  }
  return Advice{"inference_gradients", "Gradients kept during inference", evidence + ".",
                "Call it under torch.inference_mode() or torch.no_grad()."};
}

}  // namespace

std::vector<Advice> advise_on_settings(const Profile& profile) {
  std::vector<Advice> advice;
  for (const auto rule : {recompute, padding, small_batch, optimizer, inference_gradients}) {
    if (std::optional<Advice> item = rule(profile)) advice.push_back(std::move(*item));
  }
  return advice;
}

}  // namespace layerwatt
