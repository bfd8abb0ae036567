

#include <algorithm>
#include <map>

#include "analysis/loss_curve.hpp"
#include "analysis/series.hpp"
#include "ranks/merge.hpp"
#include "ranks/sums.hpp"

namespace layerwatt::ranks {
namespace {

void add_phase(PhaseCost& sum, const PhaseCost& part) {
  if (sum.host_seconds || part.host_seconds) {
    sum.host_seconds = sum.host_seconds.value_or(sum.total.seconds) +
                       part.host_seconds.value_or(part.total.seconds);
  }
  sum.calls += part.calls;
  accumulate(sum.total, part.total);
  sum.self_seconds += part.self_seconds;
  accumulate(sum.self_joules, part.self_joules);
  accumulate(sum.device_seconds, part.device_seconds);
  sum.call_stddev_seconds = std::max(sum.call_stddev_seconds, part.call_stddev_seconds);
  if (!sum.work || !part.work) {
    sum.work.reset();
    return;
  }
  Work& work = *sum.work;
  work.add(*part.work);
  if (work.complete == false) work.gflops_per_second = work.joules_per_gmac = std::nullopt;
  if (work.gflops_per_second) work.gflops_per_second = 2 * work.macs / 1e9 / sum.total.seconds;
  if (work.joules_per_gmac && sum.total.energy) {
    work.joules_per_gmac = sum.total.energy->joules * 1e9 / work.macs;
  }
}

/// Costs add up. Sizes are the largest rank's, since each must fit on its own device.
void add_layer(Layer& sum, const Layer& part) {
  accumulate(sum.total, part.total);
  for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
    auto& mine = sum.phases[phase];
    if (const auto& theirs = part.phases[phase]; theirs && mine) {
      add_phase(*mine, *theirs);
    } else if (theirs) {
      mine = theirs;
    }
  }
  sum.top_level += part.top_level;
  sum.params = std::max(sum.params, part.params);
  sum.peak_device_bytes = std::max(sum.peak_device_bytes, part.peak_device_bytes);
  sum.memory.grow_to(part.memory);
}

void sum_layers(std::span<const Analysed> workers, Profile& job) {
  struct Node {
    Layer layer;
    std::vector<std::size_t> children;
  };
  std::vector<Node> nodes(1);  // The first holds the roots.
  std::map<std::string, std::size_t> places;
  bool differ = false;
  for (const Analysed& worker : workers) {
    std::vector<std::size_t> path{0};
    for (const Layer& layer : worker.profile->layers) {
      path.resize(std::min(path.size(), layer.depth + 1));
      const auto [place, fresh] = places.try_emplace(layer.name, nodes.size());
      if (fresh) {
        nodes[path.back()].children.push_back(nodes.size());
        nodes.push_back({layer});
      } else {
        differ = differ || nodes[place->second].layer.type != layer.type;
        add_layer(nodes[place->second].layer, layer);
      }
      path.push_back(place->second);
    }
  }
  for (std::vector<std::pair<std::size_t, std::size_t>> pending{{0, 0}}; !pending.empty();) {
    const auto [index, depth] = pending.back();
    pending.pop_back();
    Node& node = nodes[index];
    for (std::size_t left = node.children.size(); left-- > 0;) {
      pending.emplace_back(node.children[left], index == 0 ? 0 : depth + 1);
    }
    node.layer.depth = depth;
    if (index > 0) job.layers.push_back(std::move(node.layer));
  }
  if (differ) {
    job.warnings.emplace_back(
        "The processes ran different models, and layers of one name are summed. To see one process "
        "alone, give the path of its file.");
  }
}

/// The ranks take each step together, so it counts once and its times are their mean.
void average_steps(std::span<const Analysed> workers, Profile& job) {
  Steps& steps = job.steps = {.source = "none"};
  double count = 0;
  for (const Analysed& worker : workers) {
    const Steps& more = worker.profile->steps;
    if (!more.mean_seconds || !more.breakdown) continue;
    if (++count == 1) steps = more;
    if (more.count > steps.count) {
      steps.count = more.count;
      steps.warmup = more.warmup;
    }
    const auto blend = [&](double mean, double next) { return mean + ((next - mean) / count); };
    steps.mean_seconds = blend(steps.mean_seconds.value_or(0), *more.mean_seconds);
    steps.stddev_seconds = std::max(steps.stddev_seconds, more.stddev_seconds);
    Breakdown parts = steps.breakdown.value_or(Breakdown{});
    for (const auto part :
         {&Breakdown::input, &Breakdown::host_compute, &Breakdown::compile, &Breakdown::other}) {
      parts.*part = blend(parts.*part, *more.breakdown.*part);
    }
    for (const auto part : {&Breakdown::kernel_launch, &Breakdown::device_compute,
                            &Breakdown::device_copy, &Breakdown::collectives}) {
      const std::optional<double>& next = *more.breakdown.*part;
      const double mean = blend((parts.*part).value_or(0), next.value_or(0));
      parts.*part = mean > 0 || (parts.*part && next) ? std::optional{mean} : std::nullopt;
    }
    steps.breakdown = parts;
  }
}

template <typename Row, typename Add>
void add_by_name(std::vector<Row>& sums, const std::vector<Row>& rows, const Add& add) {
  std::map<std::string, std::size_t> places;
  for (const Row& row : sums) places.try_emplace(row.name, places.size());
  for (const Row& row : rows) {
    const auto place = places.find(row.name);
    if (place == places.end()) {
      sums.push_back(row);
    } else {
      sums[place->second].calls += row.calls;
      add(sums[place->second], row);
    }
  }
}

void add_region(RegionCost& sum, const RegionCost& part) {
  sum.seconds += part.seconds;
  sum.joules = add_known(sum.joules, part.joules);
  accumulate(sum.tokens, part.tokens);
  sum.joules_per_token.reset();
  if (sum.joules && sum.tokens) {
    sum.joules_per_token = *sum.joules / static_cast<double>(*sum.tokens);
  }
}

/// Kernels and operators add up; the rest is as the first process that has a trace shows it.
void add_operations(Operations& sum, const Operations& part) {
  if (sum.framework.empty()) {
    sum = part;
    return;
  }
  add_by_name(sum.kernels, part.kernels, [](Kernel& all, const Kernel& one) {
    all.seconds += one.seconds;
    all.joules = add_known(all.joules, one.joules);
  });
  add_by_name(sum.operators, part.operators, [](Operator& all, const Operator& one) {
    all.self_seconds += one.self_seconds;
    accumulate(all.device_seconds, one.device_seconds);
  });
  sum.devices.insert(sum.devices.end(), part.devices.begin(), part.devices.end());
}

/// The joules of a block are known only if every rank logged as many losses.
void sum_losses(std::span<const Analysed> workers, Profile& job) {
  std::vector<LossBlock>& blocks = job.loss_curve;
  double count = 0;
  bool alike = true;
  for (const Analysed& worker : workers) {
    const std::vector<LossBlock>& more = worker.profile->loss_curve;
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
    if (i > 0) judge_progress(block, blocks[i - 1]);
  }
  job.diminishing_returns = find_diminishing_returns(blocks);
}

}  // namespace

void sum_rows(std::span<const Analysed> workers, Profile& job) {
  sum_layers(workers, job);
  average_steps(workers, job);
  sum_losses(workers, job);
  for (const Analysed& worker : workers) {
    for (const Outside& row : worker.profile->outside) {
      accumulate(outside_cost(job, row.activity), row.cost);
    }
    add_by_name(job.regions, worker.profile->regions, add_region);
    add_operations(job.operations, worker.profile->operations);
  }
  if (workers.size() < 2) return;
  std::ranges::stable_sort(job.operations.kernels, std::greater{}, &Kernel::seconds);
  std::ranges::stable_sort(job.operations.operators, std::greater{}, [](const Operator& one) {
    return one.self_seconds + one.device_seconds.value_or(0);
  });
}

}  // namespace layerwatt::ranks
