// Gives each node of a backward pass to the forward call that made it.
//
// A node tells its number and the thread that made it. That thread's table turns the number into
// the calls around the node, and the thread that runs the node keeps a backward span open for each.
#include <algorithm>
#include <bit>
#include <cctype>
#include <functional>
#include <string_view>
#include <utility>

#include "capture/capture.hpp"
#include "capture/threads.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::capture {
namespace {

Site backward_site(Site site) {
  if (site.is_layer()) return {site.layer(), Phase::backward};
  if (site == Activity::compiled) return Activity::compiled_backward;
  return site == Activity::criterion ? Activity::criterion_backward : site;
}

/// Torch numbers the overloads of the nodes that it generates, as in "AddmmBackward0".
bool is_custom_node(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) == 0 &&
         !name.starts_with("torch::autograd::Copy") && name != "torch::autograd::GraphRoot";
}

std::vector<std::shared_ptr<ThreadState>> threads_of(BackwardPass& pass) {
  const std::scoped_lock lock{pass.mutex};
  return pass.threads;
}

/// The thread's lock is held.
void start_visit(ThreadState& thread, const std::shared_ptr<BackwardPass>& pass,
                 Origins::Sequence next) {
  thread.spans.push({.token = pass->token,
                     .kind = Frame::Kind::pass,
                     .recorded = false,
                     .functions = thread.counter.functions(),
                     .context = pass->context},
                    next);
  thread.visits.push_back({pass, thread.spans.frames().size(), false, next});
}

/// The caller, and workers with nothing to do, must take no share of the time from this thread.
void pause_others(const ThreadState& thread, BackwardPass& pass) {
  for (const auto& other : threads_of(pass)) {
    if (other.get() == &thread) continue;
    const std::scoped_lock lock{other->lock};
    const bool waits = !other->visits.empty() && other->visits.back().pass.get() == &pass &&
                       !other->visits.back().in_node;
    if (waits) other->spans.pause();
  }
}

/// The innermost call needs a span to get the node's time, even if another thread has one for it.
bool needs_span(std::span<const Step> path, std::size_t step) {
  return !path[step].is_elsewhere || step + 1 == path.size();
}

/// Whether another thread has a span open for the call.
bool is_open_elsewhere(const ThreadState& thread, BackwardPass& pass, CallRef origin) {
  return std::ranges::any_of(threads_of(pass), [&](const auto& other) {
    if (other.get() == &thread) return false;
    const std::scoped_lock lock{other->lock};
    return std::ranges::any_of(other->spans.frames(), [&](const Frame& frame) {
      return frame.recorded && frame.origin == origin;
    });
  });
}

/// Before a node of a pass that several threads may be running. The thread's lock is not held.
void meet_other_threads(ThreadState& thread, BackwardPass& pass, bool is_first_node) {
  if (is_first_node && !pass.embedded && (pass.runners > 1 || pass.caller != thread.id)) {
    pause_others(thread, pass);
  }
  if (pass.runners <= 1) return;
  for (Step& step : thread.path) step.is_elsewhere = is_open_elsewhere(thread, pass, step.origin);
}

}  // namespace

bool Capture::begin_backward(const BackwardCall& call) {
  if (!is_open()) return false;
  ThreadState& thread = own();
  const Context outer = context();
  const auto pass = std::make_shared<BackwardPass>();
  pass->token = call.token;
  pass->caller = thread.id;
  const bool is_in_node = outer.charged.is_layer() && outer.charged.phase() == Phase::backward;
  pass->embedded = !call.accumulates && outer.layer != kNoLayer && !is_in_node;
  pass->outermost = !outer.in_backward && outer.layer == kNoLayer;
  const bool is_passed_over = pass->outermost && !outer.unsampled && !sampler_.follows_backward();
  pass->context = outer;
  pass->context.in_backward = outer.in_backward || !pass->embedded;
  pass->context.unsampled = outer.unsampled || is_passed_over;
  // A worker must hear even of a pass with no spans, to know what its operators and modules are.
  pass->watches_nodes = !call.one_thread || !(pass->context.unsampled || pass->embedded);
  pass->one_thread = call.one_thread;
  pass->repeats_work = call.whole;
  if (devices_.may_be_used(!outer.busy)) pass->place = devices_.locate(Activity::other, {}).place;
  pass->probes_memory = pass->place && !is_passed_over && std::has_single_bit(++passes_begun_);
  const bool may_measure = !outer.in_backward && !pass->embedded && !pass->context.unsampled;
  if (call.not_saved && may_measure) {
    pass->saved = std::make_shared<SavedBytes>(*call.not_saved, saved_bytes_roots());
  }
  const std::shared_ptr<ThreadState> caller = find_thread(thread.id);
  if (!caller) return false;
  pass->threads.push_back(caller);
  {
    const std::scoped_lock lock{mutex_};
    passes_.push_back(pass);
  }
  {
    const std::scoped_lock lock{thread.lock};
    if (!thread.visits.empty()) pass->outer = thread.visits.back().pass;
    if (pass->outer && !pass->saved) pass->saved = pass->outer->saved;
    thread.spans.end_function();
    const Origins::Sequence next = engine_->next_node();
    start_visit(thread, pass, next);
    if (is_passed_over) {
      thread.spans.push({.site = Activity::unsampled,
                         .kind = Frame::Kind::backward,
                         .context = pass->context.inside(Activity::unsampled)},
                        next, {pass->place});
      ++thread.visits.back().base;
    }
    choose_watch(thread);
  }
  update_watch(*engine_);
  return !pass->context.unsampled && !pass->embedded;
}

void Capture::end_backward(Token token) {
  if (!is_open()) {
    update_watch(*engine_);
    return;
  }
  std::unique_lock lock{mutex_};
  const auto found = std::ranges::find(passes_, token, &BackwardPass::token);
  if (found == passes_.end()) return;
  const std::shared_ptr<BackwardPass> pass = std::move(*found);
  passes_.erase(found);
  lock.unlock();

  const auto memory = pass->probes_memory ? devices_.memory(pass->place->device) : std::nullopt;
  std::unique_lock pass_lock{pass->mutex};
  pass->ended = true;
  const auto threads = std::exchange(pass->threads, {});
  pass_lock.unlock();
  ThreadState& caller = own();
  const Origins::Sequence next = engine_->next_node();
  for (const auto& thread : threads) {
    const Unblocked unblocked{devices_.probe(), pass->place.has_value()};
    const std::scoped_lock thread_lock{thread->lock};
    if (thread.get() == &caller && !caller.visits.empty()) {
      finish_node(caller);
      caller.visits.back().next = next;
    }
    leave_pass(*thread, *pass, memory);
    if (thread.get() == &caller) choose_watch(caller);
  }
  update_watch(*engine_);

  if (pass->outermost) {
    rounds_.end_backward();
    memory_.with_ledger([](MemoryLedger& ledger) { ledger.end_backward(); });
  }
  if (pass->context.layer == kNoLayer) sampler_.found_in_backward(pass->top_level_calls);
  if (pass->outer && pass->reached_model) pass->outer->reached_model = true;
  if (!pass->saved || (pass->outer && pass->outer->saved == pass->saved)) return;
  schedule_.end_pass(pass->saved->finish(schedule_, parents_, session_->work()));
}

/// The thread's lock is held. After an error, passes inside this one may still be open.
void Capture::leave_pass(ThreadState& thread, const BackwardPass& pass,
                         const std::optional<DeviceMemory>& memory) {
  const auto visit =
      std::ranges::find(thread.visits, &pass, [](const Visit& one) { return one.pass.get(); });
  if (visit == thread.visits.end()) return;
  thread.spans.pop_to(thread.spans.depth_of(pass.token), thread.visits.back().next, memory);
  thread.visits.erase(visit, thread.visits.end());
}

/// One of autograd's workers runs the nodes of the maker's pass, if it has one, and else of the
/// latest.
std::shared_ptr<BackwardPass> Capture::join_pass(ThreadState& thread, const Node& node) {
  std::shared_ptr<BackwardPass> current;
  {
    const std::scoped_lock lock{thread.lock};
    if (!thread.visits.empty()) current = thread.visits.back().pass;
  }
  if (current && node.sequence == kUnnumbered) return current;
  std::shared_ptr<BackwardPass> pass;
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& one : passes_) {
      if (!pass || one->caller == node.thread || pass->caller != node.thread) pass = one;
    }
  }
  if (pass == current || !pass) return pass;
  const std::shared_ptr<ThreadState> worker = find_thread(thread.id);
  // Holding the pass's lock keeps it from ending before this thread is among those that it closes.
  const std::scoped_lock pass_lock{pass->mutex};
  if (pass->ended || !worker) return nullptr;
  if (std::ranges::count(pass->threads, worker) == 0) pass->threads.push_back(worker);
  const std::scoped_lock lock{thread.lock};
  if (thread.closed) return nullptr;
  if (current) leave_pass(thread, *current, std::nullopt);
  start_visit(thread, pass, engine_->next_node());
  return pass;
}

/// Fills in the calls around the node, outermost first, and gives the key of its work or 0.
std::uint64_t Capture::find_path(ThreadState& thread, BackwardPass& pass, const Node& node,
                                 std::vector<Step>& path) {
  const std::shared_ptr<ThreadState> other =
      node.thread == thread.id ? nullptr : find_thread(node.thread);
  ThreadState* const maker = node.thread == thread.id ? &thread : other.get();
  if (maker == nullptr) return 0;
  const std::scoped_lock lock{maker->lock};
  if (maker->closed) return 0;
  const Origins& origins = maker->spans.origins();
  Origins::CallId id = origins.owner(node.sequence);
  const Origins::Call* const owner = origins.find(id);
  if (owner == nullptr) {
    if (origins.forgotten(node.sequence)) {
      session_->warn({Code::graph_too_old});
    } else if (pass.outermost && !pass.reached_model && maker->ran_layer) {
      // What lies between the last layer and the root of the graph is the loss, module or not.
      path.push_back({{}, {.site = Activity::loss, .place = pass.place}});
    }
    return 0;
  }
  // A call that is still open has started this pass, and has its span already.
  for (const Origins::Call* call = owner; call != nullptr && call->end != Origins::kOpen;
       call = origins.find(id = call->parent)) {
    if (call->site != Activity::other) path.push_back({{maker->id, id}, *call});
  }
  std::ranges::reverse(path);
  if (owner->key == 0 || owner->has_backward_macs || owner->end == Origins::kOpen) return 0;
  const std::uint64_t place = mix(node.sequence - owner->begin, owner->end - owner->begin);
  return mix(mix(owner->key, place), std::hash<std::string_view>{}(node.name)) | 1U;
}

/// Leaves open the spans of the path, and no others of this pass. The thread's lock is held.
void Capture::follow_path(ThreadState& thread, std::span<const Step> path,
                          const std::optional<DeviceMemory>& memory) {
  const Visit& visit = thread.visits.back();
  BackwardPass& pass = *visit.pass;
  const std::vector<Frame>& frames = thread.spans.frames();
  std::size_t kept = 0;
  for (; kept < path.size() && visit.base + kept < frames.size(); ++kept) {
    const Frame& frame = frames[visit.base + kept];
    if (frame.kind != Frame::Kind::backward || frame.origin != path[kept].origin) break;
    if (!frame.recorded && needs_span(path, kept)) break;
  }
  thread.spans.pop_to(visit.base + kept, visit.next, memory);
  for (; kept < path.size(); ++kept) {
    const auto& [origin, call, is_elsewhere] = path[kept];
    const Site site = backward_site(call.site);
    const Context& outer = thread.spans.context();
    Frame frame{.site = site,
                .kind = Frame::Kind::backward,
                .recorded = needs_span(path, kept),
                .functions = thread.counter.functions(),
                .origin = origin,
                .context = outer.inside(site)};
    if (site.is_layer() || site == Activity::unsampled) pass.reached_model = true;
    if (site.is_layer() && outer.top_layer == kNoLayer) {
      frame.context.top_call = origin;
      frame.context.top_layer = site.layer();
      if (!is_elsewhere) ++pass.top_level_calls;
    }
    if (call.has_backward_macs && !outer.backward_replaced) {
      frame.context.backward_replaced = true;
      const std::scoped_lock lock{pass.credit_mutex};
      if (pass.credited.insert(origin).second) session_->work().add(site, {call.key});
    }
    // With create_graph these spans are calls too: they own the nodes that are made in them.
    thread.spans.push(frame, visit.makes_graph ? NextSequence{visit.next} : std::nullopt,
                      {call.place, memory, true});
    if (frame.recorded && is_elsewhere) thread.spans.track().mark(EventKind::continued_call);
  }
}

/// Counts the node at once if its work is known, and else has its operators watched.
void Capture::plan_node(ThreadState& thread, const Node& node, std::uint64_t key) {
  Visit& visit = thread.visits.back();
  BackwardPass& pass = *visit.pass;
  visit.is_custom = is_custom_node(node.name);
  if (visit.is_custom) pass.repeats_work = false;
  const Context& context = thread.spans.context();
  if (!context.charged.is_layer()) return;
  if (node.makes_graph || !pass.repeats_work) key = 0;
  const WorkCount* const known = key == 0 || pass.saved ? nullptr : thread.known.find(key);
  if (known == nullptr) {
    visit.counted = true;
    visit.key = key;
  } else if (*known != WorkCount{}) {
    session_->work().add(context.charged,
                         context.backward_replaced ? known->without_macs() : *known);
  }
}

/// The thread's lock is held. A node's work goes on a little past its end, so it is finished when
/// the next begins.
void Capture::finish_node(ThreadState& thread) {
  Visit& visit = thread.visits.back();
  if (visit.key != 0 && !visit.in_node) thread.known.remember(visit.key, visit.work);
  visit.counted = visit.recomputed = false;
  visit.key = 0;
  visit.work = {};
}

void Capture::begin_node(ThreadState& thread, const Node& node) {
  if (!is_open()) return;
  const Stopwatch stopwatch{*own_time_, thread.countdown};
  if (thread.own_pass == nullptr) thread.served_pass = join_pass(thread, node);
  BackwardPass* const pass =
      thread.own_pass != nullptr ? thread.own_pass : thread.served_pass.get();
  thread.wants_operators = thread.wants_values = thread.in_plain_node = false;
  if (pass == nullptr) return;
  const bool has_spans = !pass->embedded && !pass->context.unsampled;
  const bool moves = has_spans && node.sequence != kUnnumbered;
  std::vector<Step>& path = thread.path;
  path.clear();
  const std::uint64_t key = moves ? find_path(thread, *pass, node, path) : 0;
  if (moves) thread.after_graph = false;
  const LayerId accumulator = thread.after_graph && has_spans ? find_accumulator() : kNoLayer;

  std::unique_lock lock{thread.lock};
  const auto is_visiting = [&] {
    return !thread.visits.empty() && thread.visits.back().pass.get() == pass;
  };
  if (!is_visiting()) return;
  const bool is_first = !std::exchange(thread.visits.back().has_run, true);
  if (is_first) ++pass->runners;
  std::optional<DeviceMemory> memory;
  if (is_first || pass->runners > 1 || pass->probes_memory) {
    const std::vector<Frame>& frames = thread.spans.frames();
    const bool stays = !path.empty() && frames.back().origin == path.back().origin;
    lock.unlock();
    meet_other_threads(thread, *pass, is_first);
    if (pass->probes_memory && moves && !stays) {
      const auto& place =
          path.empty() || !path.back().call.place ? pass->place : path.back().call.place;
      memory = devices_.memory(place->device);
    }
    lock.lock();
    if (!is_visiting()) return;
  }

  finish_node(thread);
  Visit& visit = thread.visits.back();
  visit.in_node = true;
  visit.makes_graph = node.makes_graph;
  visit.next = engine_->next_node();
  thread.spans.resume();
  if (moves) follow_path(thread, path, memory);
  if (thread.after_graph) follow_gradient(thread, accumulator);
  if (moves && counts_) plan_node(thread, node, key);
  choose_watch(thread);
  lock.unlock();
  if (thread.wants_operators) update_watch(*engine_);
}

void Capture::end_node(ThreadState& thread) {
  if (!is_open()) return;
  const std::scoped_lock lock{thread.lock};
  if (thread.visits.empty()) return;
  Visit& visit = thread.visits.back();
  visit.in_node = thread.in_plain_node = false;
  if (visit.counted || visit.makes_graph) {
    const bool failed = std::uncaught_exceptions() > 0;
    if (failed) visit.key = 0;
    thread.spans.end_function();
    visit.next = engine_->next_node();
    if (visit.is_custom) settle_unseen(thread, failed);
  }
  if (visit.pass->runners > 1) thread.spans.pause();
}

std::uint64_t Capture::guess_maker(Origins::Sequence node) {
  const std::uint64_t caller = own().id;
  std::unique_lock lock{mutex_};
  const auto threads = threads_;
  lock.unlock();
  std::optional<std::uint64_t> maker;
  for (const auto& [id, thread] : threads) {
    const std::scoped_lock thread_lock{thread->lock};
    if (thread->spans.origins().owner(node) == Origins::kNoCall) continue;
    // Each thread numbers its nodes from 0.
    if (maker) session_->warn({Code::backward_owner_guessed});
    if (!maker || id == caller) maker = id;
  }
  return maker.value_or(caller);
}

}  // namespace layerwatt::capture
