#include "bindings/backward.hpp"

#include <algorithm>
#include <span>

namespace layerwatt::python {

void BackwardPass::begin(const nb::list& roots, bool whole, bool one_thread) {
  spans_ = &capture_->current();
  spans_->ran_backward = true;
  const Context outer = spans_->context();
  const Origins::Sequence next = capture_->next_sequence();
  capture_->push(*spans_, {.token = token(), .recorded = false, .context = {.backward = token()}},
                 next);
  base_ = spans_->frames.size();
  if (outer.unsampled) return;
  if (outer.backward == 0 && outer.layer == kNoLayer && !capture_->sampler.follows_backward()) {
    capture_->push(*spans_, {.site = Activity::unsampled}, next);
    return;
  }

  capture_->push(*spans_, {.site = Activity::profiler}, next);
  {
    ThreadSpans& maker = capture_->own().ran_forward ? capture_->own() : capture_->home();
    const Graph graph = walk(*capture_, maker, roots);
    if (graph.forgotten) {
      capture_->session().warn(
          "Part of an autograd graph was made too many calls ago to have an owner; its backward "
          "cost is counted as \"other\".");
    }
    // The shared hook also fires where the engine only takes a gradient and stops.
    const bool shares = shared_ && whole && graph.in_order && !graph.nodes.empty() &&
                        shared_->listen(shared_from_this(), spans_);
    const Origins::Sequence shared_from = shares ? maker.unhooked_from : Origins::kOpen;
    if (shares) maker.unhooked_from = std::max(shared_from, graph.nodes.front().sequence + 1);
    if (shares && one_thread && graph.nodes.back().sequence >= shared_from) next_sharer_ = 0;
    hook(graph, !(whole && one_thread && graph.in_order), shared_from);
  }
  capture_->pop_to(*spans_, base_, next);
}

void BackwardPass::hook(const Graph& graph, bool every_node, Origins::Sequence shared_from) {
  // What lies between the last layer and the root of the graph is the loss, module or not.
  std::optional<Origins::Sequence> last_layer;
  for (const Graph::Node& node : graph.nodes) {
    const Origins::Call* call = node.owner.table->find(node.owner.id);
    if (call == nullptr || !(call->site.is_layer() || call->site == Activity::unsampled)) continue;
    last_layer = std::max(last_layer.value_or(0), node.sequence);
    if (graph.in_order) break;
  }

  steps_.reserve(2 * graph.nodes.size());
  path_starts_.reserve(graph.nodes.size() + 1);
  sharers_.reserve(graph.nodes.size());
  const bool in_layer = spans_->context().layer != kNoLayer;
  std::optional<CallRef> previous;
  CallRef top_level;
  std::uint64_t recorded_calls = 0;
  for (const Graph::Node& node : graph.nodes) {
    const bool is_loss = node.owner.id == Origins::kNoCall && !in_layer && last_layer &&
                         (node.sequence > *last_layer || !previous);
    const CallRef owner = is_loss ? CallRef{} : node.owner;
    if (owner != previous) {
      const std::size_t start = steps_.size();
      add_path(owner, is_loss);
      if (start < steps_.size() && steps_[start].site.is_layer() &&
          steps_[start].call != top_level) {
        top_level = steps_[start].call;
        ++recorded_calls;
      }
    } else if (!every_node) {
      continue;
    }
    previous = owner;
    const std::size_t path = path_starts_.size() - 2;
    if (node.sequence >= shared_from) {
      shared_->attach(node.object);
      sharers_.emplace_back(node.sequence, path);
    } else {
      handles_.push_back(node.object.attr("register_prehook")(Hook{shared_from_this(), path}));
    }
  }
  if (!in_layer) capture_->sampler.found_in_backward(recorded_calls);
}

void BackwardPass::add_path(CallRef owner, bool is_loss) {
  if (is_loss) steps_.push_back({owner, Activity::loss});
  while (const Origins::Call* call = is_loss ? nullptr : owner.table->find(owner.id)) {
    if (std::ranges::find(spans_->frames, owner, &Frame::call) != spans_->frames.end()) break;
    if (call->site.is_layer()) {
      steps_.push_back({owner, Site{call->site.layer(), Phase::backward}});
    } else if (call->site == Activity::compiled) {
      steps_.push_back({owner, Activity::compiled_backward});
    } else if (call->site == Activity::criterion) {
      steps_.push_back({owner, Activity::criterion_backward});
    } else if (call->site != Activity::other) {
      steps_.push_back({owner, call->site});
    }
    owner.id = call->parent;
  }
  std::ranges::reverse(std::span{steps_}.subspan(path_starts_.back()));
  path_starts_.push_back(steps_.size());
}

bool BackwardPass::arrive_next(nb::handle gradient) {
  if (!next_sharer_ || *next_sharer_ == sharers_.size() ||
      capture_->own().context().backward != token()) {
    return false;
  }
  arrive(sharers_[(*next_sharer_)++].second, gradient);
  return true;
}

bool BackwardPass::arrive_at(Origins::Sequence node, nb::handle gradient) {
  const auto found = std::ranges::lower_bound(sharers_, node, std::greater{},
                                              &decltype(sharers_)::value_type::first);
  if (found == sharers_.end() || found->first != node) return false;
  next_sharer_.reset();
  arrive(found->second, gradient);
  return true;
}

void BackwardPass::arrive(std::size_t path, nb::handle gradients) {
  if (spans_ == nullptr) return;
  std::vector<Frame>& frames = spans_->frames;
  if (frames.size() < base_ || frames[base_ - 1].token != token()) return;
  if (ThreadSpans& own = capture_->own(); &own != spans_) {
    if (!own.frames.empty()) return;  // No worker of autograd's: it runs a pass of its own.
    own.serves = spans_;
  }

  const auto steps =
      std::span{steps_}.subspan(path_starts_[path], path_starts_[path + 1] - path_starts_[path]);
  std::size_t shared = 0;
  while (shared < steps.size() && base_ + shared < frames.size() &&
         frames[base_ + shared].replays == steps[shared].call) {
    ++shared;
  }
  // These spans are calls too: with create_graph, they own the nodes made while they run.
  const Origins::Sequence next = capture_->next_sequence();
  capture_->pop_to(*spans_, base_ + shared, next);
  for (; shared < steps.size(); ++shared) {
    capture_->push(*spans_, {.site = steps[shared].site, .replays = steps[shared].call}, next, {},
                   gradients);
  }
}

void BackwardPass::end() {
  if (std::exchange(spans_, nullptr) == nullptr) return;
  if (shared_) shared_->forget(this);
  capture_->leave(token());
  if (handles_.empty()) return;
  capture_->enter_activity(Activity::profiler, token());
  try {
    for (const nb::object& handle : std::exchange(handles_, {})) handle.attr("remove")();
  } catch (const nb::python_error&) {  // Ctrl-C. The hooks that are left do nothing.
    capture_->leave(token());
    throw;
  }
  capture_->leave(token());
}

}  // namespace layerwatt::python
