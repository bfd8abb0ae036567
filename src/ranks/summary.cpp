// The steps, losses and regions of a job, from those of its workers.
#include <algorithm>
#include <map>

#include "energy/loss_curve.hpp"
#include "ranks/merge.hpp"
#include "timeline/steps.hpp"

namespace layerwatt::ranks {
namespace {

void add_regions(std::vector<RegionCost>& sums, const std::vector<RegionCost>& regions) {
  std::map<std::string, std::size_t> places;
  for (const RegionCost& sum : sums) places.try_emplace(sum.name, places.size());
  for (const RegionCost& part : regions) {
    if (!places.contains(part.name)) {
      sums.push_back(part);
      continue;
    }
    RegionCost& sum = sums[places[part.name]];
    sum.calls += part.calls;
    sum.seconds += part.seconds;
    sum.joules = add_known(sum.joules, part.joules);
    accumulate(sum.tokens, part.tokens);
    sum.joules_per_token.reset();
    if (sum.joules && sum.tokens) {
      sum.joules_per_token = *sum.joules / static_cast<double>(*sum.tokens);
    }
  }
}

/// The joules of a block are known only if every rank logged as many losses.
void sum_losses(std::span<const ProcessSummary> workers, RunSummary& job) {
  std::vector<LossBlock>& blocks = job.loss_curve;
  double count = 0;
  bool alike = true;
  for (const ProcessSummary& worker : workers) {
    const std::vector<LossBlock>& more = worker.summary.loss_curve;
    if (blocks.empty() && !more.empty()) {
      blocks = more;
      count = 1;
    } else if (!more.empty() &&
               std::ranges::equal(blocks, more, {}, &LossBlock::steps, &LossBlock::steps)) {
      ++count;
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        blocks[i].mean_loss += (more[i].mean_loss - blocks[i].mean_loss) / count;
        blocks[i].joules = add_known(blocks[i].joules, more[i].joules);
      }
    } else {
      alike = false;
    }
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    LossBlock& block = blocks[i];
    block = {block.first_step, block.steps, block.mean_loss, alike ? block.joules : std::nullopt};
    if (i > 0) set_loss_progress(block, blocks[i - 1]);
  }
}

}  // namespace

void sum_workers(std::span<const ProcessSummary> workers, RunSummary& job) {
  std::vector<Steps> steps;
  for (const ProcessSummary& worker : workers) {
    steps.push_back(worker.summary.steps);
    add_regions(job.regions, worker.summary.regions);
  }
  job.steps = steps_of_ranks(steps);
  sum_losses(workers, job);
}

}  // namespace layerwatt::ranks
