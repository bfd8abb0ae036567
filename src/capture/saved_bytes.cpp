#include "capture/saved_bytes.hpp"

#include <algorithm>

namespace layerwatt::capture {
namespace {

// Two models may take turns, so the next backward pass need not hold the call that is looked for.
constexpr int kPassesToMeasure = 4;

LayerId root_of(LayerId layer, std::span<const LayerId> parents) {
  while (layer < parents.size() && parents[layer] != kNoLayer) layer = parents[layer];
  return layer;
}

}  // namespace

bool SavedBytesSchedule::add_call(LayerId top, const Graph& graph,
                                  std::span<const count::LayerTensor> outputs,
                                  std::span<const LayerId> parents) {
  const auto [found, is_first] = calls_.try_emplace(top, Calls{graph});
  found->second.is_hooked = graph.hooked_calls > 0;
  // Only records count, so calls that keep varying are measured ever more rarely.
  Graph& record = found->second.record;
  if (!is_first && graph.output_bytes <= record.output_bytes && graph.nodes <= record.nodes &&
      graph.hooked_calls >= record.hooked_calls) {
    return false;
  }
  // A new kind of graph starts its own record of bytes.
  record = {graph.output_bytes, std::max(record.nodes, graph.nodes),
            std::min(record.hooked_calls, graph.hooked_calls)};
  Due& due = due_[top];
  due.passes_left = kPassesToMeasure;
  due.roots.insert(root_of(top, parents));
  for (const count::LayerTensor& one : outputs) due.roots.insert(root_of(one.layer, parents));
  return true;
}

void SavedBytesSchedule::end_pass(std::span<const LayerId> measured) {
  for (const LayerId layer : measured) due_.erase(layer);
  for (auto& [layer, due] : due_) --due.passes_left;
  std::erase_if(due_, [](const auto& entry) { return entry.second.passes_left == 0; });
}

std::vector<LayerId> SavedBytesSchedule::roots(std::span<const LayerId> parents) const {
  std::set<LayerId> roots;
  for (const auto& [layer, due] : due_) {
    for (const LayerId root : due.roots) roots.insert(root_of(root, parents));  // If since adopted.
  }
  return {roots.begin(), roots.end()};
}

bool SavedBytesSchedule::is_hooked(LayerId top) const {
  const auto found = calls_.find(top);
  return found != calls_.end() && found->second.is_hooked;
}

void SavedBytes::note(const count::OperatorCall& call, const Context* context, bool recomputes) {
  const std::scoped_lock lock{mutex_};
  if (context != nullptr) {
    const bool has_call = context->top_layer != kNoLayer;
    TopLevelCall& top = calls_[has_call ? context->top_call : CallRef{0, context->keeper}];
    top.layer = has_call ? context->top_layer : context->keeper;
    top.recomputed = top.recomputed || recomputes;
    count::for_each_stored(call.arguments, [&](const count::Value& value) {
      if (not_saved_.contains(value.storage)) return;
      top.held.push_back({value.storage, context->keeper, value.storage_bytes});
    });
  }
  count::for_each_stored(call.results, [&](const count::Value& value) {
    if (!count::uses(call.arguments, value.storage)) not_saved_.insert(value.storage);
  });
}

void SavedBytes::give_up(const Context& context) {
  const std::scoped_lock lock{mutex_};
  given_up_ = true;
  if (context.top_layer != kNoLayer) calls_[context.top_call].layer = context.top_layer;
}

std::vector<LayerId> SavedBytes::finish(const SavedBytesSchedule& schedule,
                                        std::span<const LayerId> parents, WorkLog& log) {
  const std::scoped_lock lock{mutex_};
  std::vector<LayerId> layers;
  for (auto& [call, top] : calls_) {
    if (!roots_.contains(root_of(top.layer, parents))) continue;
    layers.push_back(top.layer);
    // Hooks other than a checkpoint's may keep anything in place of a tensor, and anywhere.
    if (given_up_ || (schedule.is_hooked(top.layer) && !top.recomputed)) continue;
    const auto sums = count::sum_tensor_sizes(std::move(top.held), parents, top.layer);
    for (LayerId layer = 0; layer < sums.size(); ++layer) {
      if (sums[layer] > 0 || layer == top.layer) log.add_bytes(layer, {.saved = sums[layer]});
    }
  }
  calls_.clear();
  return layers;
}

}  // namespace layerwatt::capture
