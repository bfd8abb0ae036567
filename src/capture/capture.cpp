// The capture's threads, and the spans of modules and activities.
#include "capture/capture.hpp"

#include <algorithm>
#include <utility>

#include "capture/threads.hpp"

namespace layerwatt::capture {
namespace {

// A graph can outlive the thread that made it, so a thread's table is kept after it has ended. A
// server that starts a thread for each request would otherwise keep them all.
constexpr std::size_t kMostThreads = 256;

}  // namespace

Capture::Capture(Session& session, Engine& engine, std::optional<OperatorNames> user_rules)
    : session_{&session},
      recorder_{&session.recorder()},
      own_time_{recorder_->own_time_estimate()},
      engine_{&engine},
      counts_{user_rules.has_value()},
      user_rules_{std::move(user_rules).value_or(OperatorNames{})},
      forks_at_start_{forks()},
      memory_{*this, engine} {}

std::shared_ptr<Capture> Capture::open(Session& session, Engine& engine,
                                       std::optional<OperatorNames> user_rules) {
  auto capture = std::make_shared<Capture>(session, engine, std::move(user_rules));
  if (capture->counts_) {
    session.work().declare_counted();
    capture->memory_.start();
  }
  add_capture(capture);
  return capture;
}

bool Capture::is_open() const {
  return !closed_.load(std::memory_order_relaxed) && forks() == forks_at_start_;
}

void Capture::close() {
  if (!is_open()) return;
  store_memory();
  memory_.stop();
  std::unique_lock lock{mutex_};
  closed_ = true;
  const auto threads = std::exchange(threads_, {});
  const auto passes = std::exchange(passes_, {});
  lock.unlock();
  remove_capture(*this);
  for (const auto& pass : passes) {
    const std::scoped_lock pass_lock{pass->mutex};
    pass->ended = true;
    pass->threads.clear();
  }
  for (const auto& [id, thread] : threads) {
    const std::scoped_lock thread_lock{thread->lock};
    thread->closed = true;
    thread->spans.pop_to(0, 0);
    thread->spans.origins() = Origins{};
    thread->ended_visits = std::exchange(thread->visits, {});
  }
  devices_.close();
  update_watch(*engine_);
}

ThreadState& Capture::own() {
  if (ThreadState* const found = find_own(*this)) return *found;
  const std::shared_ptr<ThreadState> made = add_thread();
  add_own(made);
  return *made;
}

std::shared_ptr<ThreadState> Capture::add_thread() {
  auto made = std::make_shared<ThreadState>(shared_from_this(), *engine_, *recorder_, devices_,
                                            user_rules_);
  const std::scoped_lock lock{mutex_};
  made->closed = closed_;
  if (made->closed) return made;
  if (threads_.size() >= kMostThreads) {
    const auto has_ended = [](const auto& entry) { return entry.second.use_count() == 1; };
    const auto oldest = std::ranges::find_if(threads_, has_ended);
    if (oldest != threads_.end()) threads_.erase(oldest);
  }
  return threads_[made->id] = made;
}

std::shared_ptr<ThreadState> Capture::find_thread(std::uint64_t id) {
  const std::scoped_lock lock{mutex_};
  const auto found = threads_.find(id);
  return found == threads_.end() ? nullptr : found->second;
}

void Capture::set_parent(LayerId layer, LayerId parent) {
  if (parents_.size() <= layer) parents_.resize(layer + 1, kNoLayer);
  parents_[layer] = parent;
}

Context Capture::context() {
  ThreadState& thread = own();
  const std::scoped_lock lock{thread.lock};
  return thread.spans.context();
}

void Capture::choose_watch(ThreadState& thread) {
  const std::vector<Frame>& frames = thread.spans.frames();
  const Visit* const visit = thread.visits.empty() ? nullptr : &thread.visits.back();
  thread.wants_nodes = visit != nullptr && visit->pass->watches_nodes;
  thread.own_pass =
      visit != nullptr && visit->pass->caller == thread.id ? visit->pass.get() : nullptr;
  thread.is_quiet = thread.own_pass != nullptr && thread.own_pass->one_thread && !visit->counted &&
                    !visit->makes_graph && !visit->pass->saved && !thread.after_graph;
  if (!counts_) return;
  const Context& context = thread.spans.context();
  const Site innermost = frames.empty() ? Site{} : frames.back().site;
  thread.whereabouts = {context.charged.is_layer() ? context.charged : innermost,
                        context.in_backward};
  memory_.note_edge();
  thread.wants_values =
      visit != nullptr && visit->pass->saved && !visit->pass->saved->has_given_up();
  const bool at_node = visit != nullptr && !visit->pass->embedded && frames.size() >= visit->base &&
                       frames.back().kind != Frame::Kind::call;
  const bool is_charged = !frames.empty() && frames.back().context.charged.is_layer() &&
                          (at_node ? visit->counted : !frames.back().known);
  thread.wants_operators = is_charged || thread.wants_values;
  thread.in_plain_node = at_node && is_charged && visit->in_node && !visit->makes_graph;
}

/// Empty if the module is passed over, and `other` if it gets a frame that is not recorded.
std::optional<Site> Capture::site_of(const ModuleCall& call, const Context& context) {
  if (context.unsampled && call.role != Role::criterion) return std::nullopt;
  if (call.role == Role::loss || call.role == Role::criterion) {
    return call.role == Role::loss || context.in_backward ? Activity::loss : Activity::criterion;
  }
  if (call.role == Role::foreign || call.role == Role::guest) {
    return context.nested() ? std::nullopt : std::optional<Site>{Site{}};
  }
  // Backward work after the last layer is charged to the loss. A checkpointed block there looks
  // like such work until it starts to recompute, so test for an open layer, not for nesting.
  if (context.in_backward) {
    const bool wanted = context.layer != kNoLayer || sampler_.wants_recompute(call.layer);
    return wanted ? Site{call.layer, Phase::recompute} : Activity::unsampled;
  }
  const bool wanted = context.nested() || sampler_.wants(call.layer, now());
  return wanted ? Site{call.layer, Phase::forward} : Activity::unsampled;
}

/// Gives the frame the work of an equal call, if one is known. Returns the key under which the work
/// of its nodes may be reused, or 0.
std::uint64_t Capture::recall_work(ThreadState& thread, Frame& frame, std::uint64_t call_key) {
  const Engine::Mode mode = call_key != 0 ? engine_->mode() : Engine::Mode{};
  if (mode.signature == 0) return 0;
  frame.key = mix(call_key, mode.signature) | 1U;
  const WorkCount* const known = thread.known.find(frame.key);
  frame.known = known != nullptr;
  if (frame.known) frame.work = *known;
  // A hook that unpacks a saved tensor may run anything, as a checkpoint's does.
  if (!mode.hooks_saved_tensors) return frame.key;
  if (!thread.spans.context().in_backward) ++thread.hooked_calls;
  return 0;
}

Entered Capture::enter_module(const ModuleCall& call) {
  if (!is_open()) return {};
  ThreadState& thread = own();
  std::vector<Frame>& frames = thread.spans.frames();
  Unblocked unblocked{devices_.probe(), false};
  std::unique_lock lock{thread.lock};
  const Context outer = thread.spans.context();
  const bool is_layer = call.role == Role::layer || call.role == Role::wrapper;
  const bool is_wrapped = is_layer && outer.layer == call.layer && frames.back().wrapper;
  const std::optional<Site> site = is_wrapped ? std::nullopt : site_of(call, outer);
  // What a module that is no layer does may count as its caller's own work.
  if (!site || !site->is_layer()) thread.spans.forget_work();
  bool is_plain = false;
  if (site) {
    Frame frame{.token = call.token,
                .site = *site,
                .recorded = *site != Activity::other,
                .wrapper = call.role == Role::wrapper,
                .top_level = site->is_layer() && !outer.in_backward && outer.layer == kNoLayer,
                .functions = thread.counter.functions()};
    frame.context = frame.recorded ? outer.inside(*site) : outer;
    frame.context.forward_replaced = outer.forward_replaced || call.has_rule;
    DeviceStart start;
    const Origins::Sequence next = engine_->next_node();
    if (frame.recorded && devices_.may_be_used(!outer.busy)) {
      lock.unlock();
      start = devices_.locate(*site, call.caller);
      lock.lock();
      if (thread.closed) return {};
      // A stock container launches nothing between its children.
      start.adjoins = !frames.empty() && frames.back().known && frames.back().work == WorkCount{};
      start.unblocked = &unblocked;
    }
    const std::uint64_t node_key = site->is_layer() ? recall_work(thread, frame, call.key) : 0;
    is_plain = frame.key != 0;
    const Frame& pushed = thread.spans.push(frame, next, start);
    thread.spans.origins().edit(pushed.call).key = node_key;
    thread.ran_layer = thread.ran_layer || is_layer;
  }
  const bool top_level = site && frames.back().top_level;
  choose_watch(thread);
  lock.unlock();
  unblocked.take_back();
  update_watch(*engine_);
  const bool is_skipped =
      site == Activity::unsampled && !outer.in_backward && outer.layer == kNoLayer;
  if (is_skipped) mark(EventKind::unsampled_call, Site{call.layer, Phase::forward}.index());
  return {site.value_or(Site{}), top_level, is_plain,
          (top_level || is_skipped) && begin_top_level(call.layer)};
}

/// Whether the call opens a round.
bool Capture::begin_top_level(LayerId layer) {
  if (!rounds_.opens(layer)) return false;
  bool has_risen = false;
  memory_.with_ledger([&](MemoryLedger& ledger) { has_risen = ledger.end_round(); });
  if (has_risen) store_memory();
  return true;
}

void Capture::declare_held(LayerId model, HolderKind kind, std::span<void* const> tensors) {
  if (!is_open()) return;
  std::vector<Engine::Extent> extents;
  extents.reserve(tensors.size());
  for (void* const tensor : tensors) extents.push_back(engine_->extent(tensor));
  memory_.with_ledger([&](MemoryLedger& ledger) { ledger.declare(model, kind, extents); });
}

void Capture::store_memory() {
  if (!is_open()) return;
  std::optional<HeldMemory> held;
  memory_.with_ledger([&](MemoryLedger& ledger) { held = ledger.describe(); });
  if (held) session_->set_held_memory(std::move(*held));
}

void Capture::enter_activity(Activity activity, Token token) {
  if (!is_open()) return;
  ThreadState& thread = own();
  const Context outer = context();
  // Inside a layer, these are that layer's work.
  if ((activity == Activity::compiled || activity == Activity::graph) && outer.busy) return;
  if (activity == Activity::compiled) sampler_.await_backward();
  const DeviceStart start =
      devices_.may_be_used(!outer.busy) ? devices_.locate(activity, {}) : DeviceStart{};
  const Origins::Sequence next = engine_->next_node();
  {
    const Unblocked unblocked{devices_.probe(), start.place.has_value()};
    const std::scoped_lock lock{thread.lock};
    if (thread.closed) return;
    thread.spans.push({.token = token, .site = activity, .context = outer.inside(activity)}, next,
                      start);
    choose_watch(thread);
  }
  update_watch(*engine_);
}

void Capture::leave(Token token, std::optional<std::span<void* const>> outputs) {
  if (!is_open()) {
    update_watch(*engine_);  // It may have closed while this thread was in a layer.
    return;
  }
  ThreadState& thread = own();
  std::vector<Frame>& frames = thread.spans.frames();
  const Origins::Sequence next = engine_->next_node();
  Unblocked unblocked{devices_.probe(), false};
  std::unique_lock lock{thread.lock};
  std::size_t depth = thread.spans.depth_of(token);
  std::optional<DeviceMemory> memory;
  if (depth < frames.size() && frames[depth].on_device.recorder != nullptr) {
    const std::optional<DeviceMemory> before = frames[depth].on_device.memory;
    lock.unlock();
    if (before) memory = devices_.memory(before->device);
    unblocked.let_go();
    lock.lock();
    depth = thread.spans.depth_of(token);
  }
  if (depth == frames.size()) return;

  const Frame& frame = frames[depth];
  const Site site = frame.site;
  const bool top_level = frame.top_level;
  const bool is_outermost = top_level || site == Activity::unsampled;
  const Origins::Call* const call =
      is_outermost ? thread.spans.origins().find(frame.call) : nullptr;
  const std::uint64_t nodes = call != nullptr ? next - call->begin : 1;
  const bool made_graph = call != nullptr && nodes > 0;
  const bool has_rule = frame.context.forward_replaced;
  const bool is_counted = counts_ && site.is_layer();
  if (is_counted) finish_call(thread, frame, outputs.has_value());
  thread.spans.pop_to(depth, next, memory);
  choose_watch(thread);
  lock.unlock();
  unblocked.take_back();
  if (made_graph) rounds_.note_graph();
  update_watch(*engine_);
  if (!is_counted || site.phase() != Phase::forward) return;
  if (outputs) thread.outputs.add(site.layer(), *outputs, parents_);
  if (!top_level) return;
  if (outputs && !has_rule) mark_tangents(thread, *outputs);
  finish_top_level(thread, site.layer(), nodes);
}

void Capture::finish_top_level(ThreadState& thread, LayerId layer, std::uint64_t nodes) {
  std::uint64_t hooked = std::exchange(thread.hooked_calls, 0);
  if (nodes > 0) {
    if (engine_->mode().hooks_saved_tensors) ++hooked;
    if (schedule_.add_call(layer, {thread.outputs.total(), nodes, hooked}, thread.outputs.held(),
                           parents_)) {
      session_->work().note_graph();
    }
  }
  thread.outputs.finish(layer, parents_, session_->work());
}

void Capture::mark(EventKind kind, std::uint32_t value) {
  if (!is_open()) return;
  ThreadState& thread = own();
  {
    const std::scoped_lock lock{thread.lock};
    thread.spans.track().mark(kind, value);
  }
  if (!devices_.active()) return;
  const Unblocked unblocked{devices_.probe(), true};
  devices_.mark(kind, value);
}

}  // namespace layerwatt::capture
