#include "profile/throughput.hpp"

#include <algorithm>
#include <array>

#include "advice/step_energy.hpp"
#include "profile/chip.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

// With more batches than this for each top-level call that counts as a step, the inputs that were
// seen are those of a part of the model, such as a recurrent cell.
constexpr double kMostBatchesPerCall = 1.5;

struct Sum {
  double all = 0;
  double steady = 0;

  void add(std::optional<std::uint64_t> count, double steady_part) {
    all += static_cast<double>(count.value_or(0));
    steady += static_cast<double>(count.value_or(0)) * steady_part;
  }
};

/// The batches that one source told of.
struct SourceSums {
  double batches = 0;
  double seen = 0;
  Sum samples;
  Sum tokens;
  Sum padding;
  bool has_mask = false;
};
using AllSums = std::array<SourceSums, kBatchSourceNames.size()>;

bool is_input(BatchSource source) { return source >= BatchSource::training_input; }

/// How much of a batch falls after the warm-up. The model's inputs come inside their steps. Others
/// may come just after a step's end, so they go by their order.
double steady_part(const Batch& batch, const SourceSums& sums, const Steps& steps) {
  if (is_input(batch.source)) {
    return batch.time >= steps.steady.begin && batch.time < steps.steady.end ? 1 : 0;
  }
  const double in_warmup =
      sums.batches * static_cast<double>(steps.warmup) / static_cast<double>(steps.count);
  return std::clamp(sums.seen + 1 - in_warmup, 0.0, 1.0);
}

AllSums sum_batches(const Run& run, RunSummary& summary) {
  const TimeRange range = run.info().range;
  const auto is_inside = [&](Nanos time) { return time >= range.begin && time <= range.end; };
  AllSums all;
  for (std::size_t index = 0; index < run.measure_batches(); ++index) {
    const Measures measures = run.measures(index);
    for (const Batch& batch : measures.batches) {
      if (is_inside(batch.time)) ++all[static_cast<std::size_t>(batch.source)].batches;
    }
    for (const auto& [time, length, is_first] : measures.token_times) {
      if (!is_inside(time)) continue;
      (is_first ? summary.first_token_seconds : summary.token_seconds).add(to_seconds(length));
    }
  }
  for (std::size_t index = 0; summary.steps.count > 0 && index < run.measure_batches(); ++index) {
    for (const Batch& batch : run.measures(index).batches) {
      if (!is_inside(batch.time)) continue;
      SourceSums& sums = all[static_cast<std::size_t>(batch.source)];
      const double part = steady_part(batch, sums, summary.steps);
      ++sums.seen;
      sums.samples.add(batch.samples, part);
      sums.tokens.add(batch.tokens, part);
      sums.padding.add(batch.padding, part);
      sums.has_mask = sums.has_mask || batch.padding;
    }
  }
  return all;
}

/// The sources that describe these steps, most trusted first.
std::vector<BatchSource> sources_for(const Steps& steps, AllSums& all) {
  using enum BatchSource;
  if (steps.source == StepSource::requests) return {given, requests};
  if (steps.source == StepSource::optimizer) {
    return {given, trainer, training_input, inference_input};
  }
  const auto& with = all[static_cast<std::size_t>(training_input)];
  const auto& without = all[static_cast<std::size_t>(inference_input)];
  if (with.batches + without.batches > kMostBatchesPerCall * static_cast<double>(steps.count)) {
    return {given, trainer};
  }
  // Without an optimizer every call is a step, with gradients or without.
  SourceSums& both = all[static_cast<std::size_t>(inference_input)];
  for (const auto figure : {&SourceSums::samples, &SourceSums::tokens, &SourceSums::padding}) {
    both.*figure = {(with.*figure).all + (without.*figure).all,
                    (with.*figure).steady + (without.*figure).steady};
  }
  both.has_mask = with.has_mask || without.has_mask;
  return {given, trainer, inference_input};
}

}  // namespace

void add_measures(const Run& run, RunSummary& summary) {
  AllSums all = sum_batches(run, summary);
  if (summary.steps.count == 0) return;
  const auto steps = static_cast<double>(summary.steps.steady_count());
  Throughput& throughput = summary.throughput;
  for (const BatchSource source : sources_for(summary.steps, all)) {
    const SourceSums& sums = all[static_cast<std::size_t>(source)];
    for (const auto& [amount, sum] :
         {std::pair{&throughput.samples, sums.samples}, {&throughput.tokens, sums.tokens}}) {
      if (*amount || sum.steady <= 0) continue;
      *amount = {sum.steady / steps, source};
      if (amount == &throughput.tokens || !throughput.tokens) {
        throughput.step_share_of_work = sum.steady / steps / sum.all;
      }
    }
    if (sums.has_mask && !throughput.padding_share && sums.tokens.steady > 0) {
      throughput.padding_share = sums.padding.steady / (sums.padding.steady + sums.tokens.steady);
    }
  }
}

void finish_throughput(ProfileDraft& profile) {
  Throughput& throughput = profile.throughput;
  if (!has_steps(profile.steps)) {
    throughput = {};
    return;
  }
  if (const auto joules = step_joules(profile); !throughput.step_energy && joules > 0) {
    throughput.step_energy = profile.energy->times(*joules / profile.energy->joules);
  }
  for (std::optional<Amount>* amount : {&throughput.samples, &throughput.tokens}) {
    if (!*amount) continue;
    const double each = (*amount)->per_step;
    if (profile.steps.mean_seconds > 0) (*amount)->per_second = each / *profile.steps.mean_seconds;
    if (throughput.step_energy) (*amount)->joules_each = throughput.step_energy->joules / each;
  }
  throughput.mfu = mfu_of(profile);
}

}  // namespace layerwatt
