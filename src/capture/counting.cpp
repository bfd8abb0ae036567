// Gives the operators that a capture hears of to its layers.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "capture/capture.hpp"
#include "capture/threads.hpp"
#include "capture/value_reader.hpp"
#include "count/checked.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::capture {
namespace {

bool is_at_node(ThreadState& thread) {
  return !thread.visits.empty() && !thread.visits.back().pass->embedded &&
         thread.spans.frames().back().kind != Frame::Kind::call;
}

void give_up_saved_bytes(ThreadState& thread) {
  if (thread.visits.empty() || !thread.visits.back().pass->saved) return;
  thread.visits.back().pass->saved->give_up(thread.spans.context());
}

}  // namespace

void Capture::begin_operator(ThreadState& thread, const Call& call) {
  if (!is_open()) return;
  const Stopwatch stopwatch{*own_time_, thread.countdown};
  const Overload* const overload =
      thread.counter.begin(call, thread.wants_values || thread.unseen.is_following());
  if (thread.counter.is_muted()) update_watch(*engine_);
  if (overload == nullptr && thread.wants_values) {
    // A tensor that was saved only for its shape gets no further than a composite operator.
    ValueReader reader;
    call.arguments(reader);
    const std::scoped_lock lock{thread.lock};
    note_read(thread, {.arguments = std::move(reader.values)}, call.makes_graph());
  }
  if (overload == nullptr || !thread.in_plain_node) return;

  // A node that turns gradients on is running a checkpointed function again. Its modules have
  // spans of their own, and its other products get one here.
  const bool recomputes = call.makes_graph();
  if (recomputes && overload->rule.kind != count::Rule::Kind::product) return;
  const std::scoped_lock lock{thread.lock};
  if (thread.spans.frames().empty()) return;
  if (!recomputes) {
    thread.spans.end_function();
  } else if (const Frame& top = thread.spans.frames().back(); top.kind != Frame::Kind::function) {
    const Site site{top.context.charged.layer(), Phase::recompute};
    thread.spans.push({.site = site,
                       .kind = Frame::Kind::function,
                       .functions = top.functions,
                       .context = top.context},
                      std::nullopt, {top.on_device.place});
  }
}

void Capture::end_operator(ThreadState& thread, const Call& call) {
  const Stopwatch stopwatch{*own_time_, thread.countdown};
  const bool was_muted = thread.counter.is_muted();
  std::optional<CountedOperator> counted = thread.counter.end(call);
  if (was_muted) update_watch(*engine_);
  if (!counted || !is_open()) return;
  const bool is_free = counted->amount == WorkCount{} && counted->call.results.empty();
  if (is_free) return;
  const std::scoped_lock lock{thread.lock};
  if (!thread.spans.frames().empty()) credit(thread, *counted, call.makes_graph());
}

/// The thread's lock is held.
void Capture::note_read(ThreadState& thread, const count::OperatorCall& call, bool makes_graph) {
  if (thread.visits.empty() || !thread.visits.back().pass->saved) return;
  Visit& visit = thread.visits.back();
  const Context& context = thread.spans.context();
  const bool recomputes = !is_at_node(thread) || (makes_graph && !visit.makes_graph);
  visit.recomputed = visit.recomputed || recomputes;
  const bool reads_saved = context.charged.is_layer() && context.keeper != kNoLayer &&
                           (recomputes || (visit.counted && visit.in_node && !visit.recomputed));
  visit.pass->saved->note(call, reads_saved ? &context : nullptr, recomputes);
}

count::UnseenWork::Source Capture::source_of(ThreadState& thread) {
  using Source = count::UnseenWork::Source;
  const Frame& frame = thread.spans.frames().back();
  if (thread.counter.functions() > frame.functions) return Source::function;
  if (!is_at_node(thread)) return Source::plain;
  // Where the forward pass hid a kernel, zeros in the backward one are there to be filled.
  const std::scoped_lock lock{mutex_};
  return hiding_layers_.contains(frame.context.layer) ? Source::function : Source::node;
}

void Capture::credit(ThreadState& thread, CountedOperator& counted, bool makes_graph) {
  Frame& frame = thread.spans.frames().back();
  const Context& context = frame.context;
  Visit* const visit = is_at_node(thread) ? &thread.visits.back() : nullptr;
  Site site = context.charged;
  // After a node, the engine sums its gradients over broadcast axes, which is the node's work. It
  // also runs hooks and adds gradients up, which is not.
  const bool is_charged =
      site.is_layer() &&
      (visit == nullptr ? !frame.known
                        : visit->counted && (visit->in_node || counted.call.name == "aten::sum"));
  if (thread.wants_values) note_read(thread, counted.call, makes_graph);
  if (!is_charged) return;
  if (visit != nullptr) {
    site = {site.layer(), makes_graph && !visit->makes_graph ? Phase::recompute : Phase::backward};
  }

  const bool is_replaced = context.replaced(site.phase());
  const bool may_hide_kernels = visit == nullptr || visit->is_custom;
  if (!is_replaced && may_hide_kernels &&
      (counted.overload->allocates || thread.unseen.is_following())) {
    thread.unseen.note(counted.call, site.index(), source_of(thread));
  }

  std::uint64_t& key = visit != nullptr ? visit->key : frame.key;
  if (!counted.amount) {
    key = 0;
    if (is_replaced) return;
    if (!counted.overload->has_user_rule) {
      mark_incomplete(thread, site, counted.call.name);
      return;
    }
    const std::scoped_lock lock{mutex_};
    rule_calls_.push_back({site, std::string{counted.call.name}, std::move(counted.call.arguments),
                           std::move(counted.call.results)});
    has_rule_calls_ = true;
    return;
  }
  WorkCount amount = *counted.amount;
  if (key != 0) count::add_to(visit != nullptr ? visit->work : frame.work, amount);
  if (is_replaced) amount = amount.without_macs();
  if (amount != WorkCount{}) session_->work().add(site, amount);
}

void Capture::finish_call(ThreadState& thread, const Frame& frame, bool returned) {
  if (thread.unseen.is_following() && thread.unseen.settle(frame.site.index()) && returned) {
    mark_incomplete(thread, frame.site, count::kUnseenKernel);
  } else if (returned && frame.known) {
    const bool is_replaced = frame.context.forward_replaced;
    session_->work().add(frame.site, is_replaced ? frame.work.without_macs() : frame.work);
  } else if (returned && frame.key != 0) {
    thread.known.remember(frame.key, frame.work);
  }
}

void Capture::settle_unseen(ThreadState& thread, bool failed) {
  if (!thread.unseen.is_following()) return;
  const LayerId layer = thread.spans.context().layer;
  for (const Phase phase : {Phase::backward, Phase::recompute}) {
    const Site site{layer, phase};
    if (thread.unseen.settle(site.index()) && !failed) {
      mark_incomplete(thread, site, count::kUnseenKernel);
    }
  }
}

/// At the end of a top-level call. Looking at each operator's arguments would cost every job.
void Capture::mark_tangents(ThreadState& thread, std::span<void* const> outputs) {
  if (std::ranges::none_of(outputs, [&](void* one) { return engine_->has_tangent(one); })) return;
  const std::scoped_lock lock{thread.lock};
  for (const count::LayerTensor& one : thread.outputs.held()) {
    mark_incomplete(thread, {one.layer, Phase::forward}, "forward-mode gradients");
  }
}

void Capture::mark_incomplete(ThreadState& thread, Site site, std::string_view cause) {
  session_->work().mark_incomplete(site);
  if (cause == count::kUnseenKernel) give_up_saved_bytes(thread);
  {
    const std::scoped_lock lock{mutex_};
    if (cause == count::kUnseenKernel && site.phase() == Phase::forward) {
      hiding_layers_.insert(site.layer());
    }
    if (warned_.contains(cause)) return;
    warned_.emplace(cause);
  }
  session_->warn({Code::macs_no_rule, printable(cause)});
}

void Capture::note_unseen(const std::optional<Diagnostic>& warning) {
  if (!is_open() || !counts_) return;
  ThreadState& thread = own();
  const std::scoped_lock lock{thread.lock};
  give_up_saved_bytes(thread);
  const Context& context = thread.spans.context();
  if (!warning || !context.charged.is_layer() || context.replaced(context.charged.phase())) return;
  session_->work().mark_incomplete(context.charged);
  session_->warn(*warning);
}

void Capture::apply_rule(Token token, std::optional<std::uint64_t> forward,
                         std::optional<std::uint64_t> backward) {
  if (!is_open()) return;
  ThreadState& thread = own();
  const std::scoped_lock lock{thread.lock};
  const std::vector<Frame>& frames = thread.spans.frames();
  const std::size_t depth = thread.spans.depth_of(token);
  if (depth == frames.size() || !frames[depth].site.is_layer()) return;
  const Frame& frame = frames[depth];
  const bool is_inside_rule = depth > 0 && frames[depth - 1].context.forward_replaced;
  if (!forward && !is_inside_rule) session_->work().mark_incomplete(frame.site);
  if (forward && !is_inside_rule) session_->work().add(frame.site, {*forward});
  if (backward && thread.spans.origins().find(frame.call) != nullptr) {
    Origins::Call& call = thread.spans.origins().edit(frame.call);
    call.has_backward_macs = true;
    call.key = *backward;
  }
}

std::vector<RuleCall> Capture::take_rule_calls() {
  const std::scoped_lock lock{mutex_};
  has_rule_calls_ = false;
  return std::exchange(rule_calls_, {});
}

}  // namespace layerwatt::capture
