#include "capture/saved_bytes.hpp"

namespace layerwatt::capture {

void SavedBytes::note(const count::OperatorCall& call, const Context* context) {
  const std::scoped_lock lock{mutex_};
  if (context != nullptr) {
    const bool has_call = context->top_layer != kNoLayer;
    TopLevelCall& top = calls_[has_call ? context->top_call : CallRef{0, context->keeper}];
    top.layer = has_call ? context->top_layer : context->keeper;
    count::for_each_stored(call.arguments, [&](const count::Value& value) {
      if (not_saved_.contains(value.storage)) return;
      top.held.push_back({value.storage, context->keeper, value.storage_bytes});
    });
  }
  count::for_each_stored(call.results, [&](const count::Value& value) {
    if (!count::uses(call.arguments, value.storage)) not_saved_.insert(value.storage);
  });
}

void SavedBytes::give_up() {
  const std::scoped_lock lock{mutex_};
  given_up_ = true;
}

std::vector<LayerId> SavedBytes::finish(std::span<const LayerId> parents, WorkLog& log) {
  const std::scoped_lock lock{mutex_};
  std::vector<LayerId> layers;
  for (auto& [call, top] : calls_) {
    layers.push_back(top.layer);
    if (given_up_) continue;
    const auto sums = count::sum_tensor_sizes(std::move(top.held), parents, top.layer);
    for (LayerId layer = 0; layer < sums.size(); ++layer) {
      if (sums[layer] > 0 || layer == top.layer) log.add_bytes(layer, {.saved = sums[layer]});
    }
  }
  calls_.clear();
  return layers;
}

}  // namespace layerwatt::capture
