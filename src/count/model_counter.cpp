#include "count/model_counter.hpp"

#include <algorithm>
#include <utility>

#include "count/checked.hpp"
#include "count/rules.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt::count {
namespace {

constexpr std::size_t slot(auto value) { return static_cast<std::size_t>(value); }

// The node that accumulates a parameter's gradient has no sequence number. It is charged to the
// owner of the node that ran before it.
constexpr std::uint64_t kUnnumbered = UINT64_MAX;

UnseenWork::Owner owner_of(std::size_t call, Phase phase) {
  return (call * kPhases.size()) + slot(phase);
}

}  // namespace

void ModelCounter::mark(std::uint64_t first_node, std::size_t call) {
  if (!owners_.empty()) first_node = std::max(first_node, owners_.back().first);
  owners_.emplace_back(first_node, call);
}

std::size_t ModelCounter::locate(const AutogradState& autograd) {
  if (!open_.empty()) return open_.back();
  if (!autograd.running_node || calls_.empty()) return kNoCall;
  const auto later = std::ranges::upper_bound(owners_, *autograd.running_node, {},
                                              &decltype(owners_)::value_type::first);
  if (*autograd.running_node != kUnnumbered && later != owners_.begin()) {
    last_owner_ = std::prev(later)->second;
  }
  for (std::size_t call = last_owner_; call != kNoCall && !calls_[call].reached;
       call = calls_[call].parent) {
    calls_[call].reached = true;
  }
  return last_owner_;
}

void ModelCounter::enter(LayerId layer, const AutogradState& autograd) {
  const std::size_t parent = locate(autograd);
  Phase phase = parent == kNoCall ? Phase::forward : Phase::recompute;
  if (!open_.empty()) phase = calls_[parent].phase;
  open_.push_back(calls_.size());
  calls_.push_back({layer, phase, parent});
  mark(autograd.next_node, open_.back());
}

void ModelCounter::leave(const AutogradState& autograd, std::optional<std::uint64_t> forward_macs,
                         std::optional<std::uint64_t> backward_macs) {
  if (open_.empty()) return;
  Call& call = calls_[open_.back()];
  if (unseen_.settle(owner_of(open_.back(), call.phase))) {
    call.uncounted.emplace(call.phase, kUnseenKernel);
  }
  open_.pop_back();
  for (const auto& [phase, macs] :
       {std::pair{call.phase, forward_macs}, std::pair{Phase::backward, backward_macs}}) {
    call.replaced[slot(phase)] = macs.has_value();
    if (macs) call.self[slot(phase)].macs = *macs;
  }
  mark(autograd.next_node, call.parent);
}

void ModelCounter::add(const OperatorCall& call, std::optional<std::uint64_t> macs,
                       const AutogradState& autograd) {
  const std::size_t index = locate(autograd);
  if (index == kNoCall) return;
  Call& owner = calls_[index];
  Phase phase = owner.phase;
  if (open_.empty()) {
    phase = autograd.recording ? Phase::recompute : Phase::backward;
    // A checkpointed function is recomputing outside any layer. The node that this operator just
    // made belongs to the same call.
    if (autograd.recording && autograd.next_node > 0) mark(autograd.next_node - 1, index);
  }
  std::optional<WorkCount> amount = macs ? WorkCount{*macs} : count_operator(call);
  unseen_.note(call, owner_of(index, phase),
               autograd.in_function ? UnseenWork::Source::function : UnseenWork::Source::plain);
  if (!amount || amount->estimated) {
    owner.uncounted.emplace(phase, call.name);
    return;
  }
  if (owner.replaced[slot(phase)]) amount->macs = 0;
  add_to(owner.self[slot(phase)], *amount);
}

void ModelCounter::add_uncounted(const std::string& name) {
  if (calls_.empty()) return;
  Call& call = calls_[open_.empty() ? 0 : open_.back()];
  call.uncounted.emplace(call.phase, name);
}

void ModelCounter::settle() {
  for (const UnseenWork::Owner owner : unseen_.settle_all()) {
    calls_[owner / kPhases.size()].uncounted.emplace(kPhases[owner % kPhases.size()],
                                                     kUnseenKernel);
  }
}

void ModelCounter::hold(LayerId layer, SizeKind kind, std::uint64_t tensor, std::uint64_t size) {
  held_[slot(kind)].push_back({tensor, layer, size});
}

std::vector<std::array<bool, kPhases.size()>> ModelCounter::covered() const {
  std::vector<std::array<bool, kPhases.size()>> flags(calls_.size());
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    const std::size_t parent = calls_[index].parent;
    if (parent == kNoCall) continue;
    for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
      flags[index][phase] = flags[parent][phase] || calls_[parent].replaced[phase];
    }
  }
  return flags;
}

std::set<std::string> ModelCounter::uncounted() const {
  const auto hidden = covered();
  std::set<std::string> names;
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    for (const auto& [phase, name] : calls_[index].uncounted) {
      if (!hidden[index][slot(phase)] && !calls_[index].replaced[slot(phase)]) names.insert(name);
    }
  }
  return names;
}

CountsByLayer ModelCounter::layers() const {
  const auto hidden = covered();
  CountsByLayer rows;
  for (std::size_t index = 0; index < calls_.size(); ++index) {
    const Call& call = calls_[index];
    LayerCounts& row = rows[call.layer];
    ++row.calls[slot(call.phase)];
    if (call.reached) ++row.calls[slot(Phase::backward)];
    for (const Phase phase : kPhases) {
      if (phase == Phase::backward && !call.reached) continue;
      WorkCount amount = call.self[slot(phase)];
      if (hidden[index][slot(phase)]) amount.macs = 0;
      add_to(row.self[slot(phase)], amount);
    }
    for (const auto& [phase, name] : call.uncounted) {
      if (!hidden[index][slot(phase)] && !call.replaced[slot(phase)]) row.complete = false;
    }
  }

  for (std::size_t kind = 0; kind < kSizeKinds; ++kind) {
    const std::vector<std::uint64_t> sums = sum_tensor_sizes(held_[kind], parents_);
    for (LayerId layer = 0; layer < sums.size(); ++layer) rows[layer].held[kind] = sums[layer];
  }
  return rows;
}

Counts summarize(const ModelCounter& counter, const std::vector<LayerInfo>& layers,
                 const CountCoverage& coverage) {
  const std::set<std::string> uncounted = counter.uncounted();
  Counts counts{std::vector<CountedLayer>(layers.size()),
                coverage.backward,
                {uncounted.begin(), uncounted.end()}};
  const LayerTree tree{layers};
  CountsByLayer rows = counter.layers();
  for (LayerId id = 0; id < layers.size(); ++id) {
    const LayerTree::Node& node = tree.nodes[id];
    const LayerCounts& row = rows[id];
    const auto held = [&](SizeKind kind, bool known = true) {
      return known ? std::optional{row.held[slot(kind)]} : std::nullopt;
    };
    CountedLayer& layer = counts.layers[id];
    layer.name = node.name;
    layer.short_name = node.short_name;
    layer.type = layers[id].type;
    layer.depth = node.depth;
    layer.calls = row.calls[slot(Phase::forward)];
    layer.params = *held(SizeKind::elements);
    layer.self = row.self;
    layer.memory = {held(SizeKind::parameters), held(SizeKind::gradients),
                    held(SizeKind::optimizer, coverage.optimizer), held(SizeKind::outputs),
                    held(SizeKind::saved, coverage.saved)};
    layer.complete = row.complete;
    layer.total = row.self;
  }
  tree.roll_up([&](LayerId parent, LayerId child) {
    CountedLayer& sum = counts.layers[parent];
    const CountedLayer& part = counts.layers[child];
    sum.complete = sum.complete && part.complete;
    for (const Phase phase : kPhases) add_to(sum.total[slot(phase)], part.total[slot(phase)]);
  });
  return counts;
}

}  // namespace layerwatt::count
