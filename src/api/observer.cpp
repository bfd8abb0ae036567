#include <exception>
#include <thread>
#include <utility>

#include "api/observed_thread.hpp"
#include "api/span_inference.hpp"
#include "base/text.hpp"
#include "capture/operator_counter.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::v1::detail {

/// One overload of an operator.
struct Overload {
  std::string name;
  Nature nature = Nature::note;
  std::unordered_map<LayerId, OperatorTotal*> totals;
};

namespace {

struct OpenOperator {
  Overload* overload = nullptr;
  Nanos begin = 0;
  Nanos inside = 0;  ///< Its children's time, and the observer's.
  Site site;
  LayerRecord* layer = nullptr;
};

/// What one thread is in the middle of.
struct Running {
  std::vector<OpenOperator> operators;  ///< Without notes.
  capture::OperatorCounter counter;
  std::size_t tasks = 0;
  std::shared_ptr<Observer::State> served;  ///< Set on a worker of autograd's, during a task.
};
thread_local Running running;

/// The observers, by the engine's number for their threads.
struct Directory {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<Observer::State>> states;
};

Directory& directory() {
  static auto* const everyone = new Directory;  // Never destroyed: workers outlive main().
  return *everyone;
}

}  // namespace

struct Observer::State {
  State(std::shared_ptr<Core> shared, std::uint64_t number, NextNode peek)
      : core{std::move(shared)}, thread{number}, next_node{peek}, inference{*core, model} {}

  [[nodiscard]] NextSequence next() const {
    return std::this_thread::get_id() == home ? NextSequence{next_node()} : std::nullopt;
  }

  /// Null for a note.
  Overload* overload_of(const Call& call) {
    const auto known = overloads.find(call.name());
    if (known != overloads.end() && known->second.name == call.name()) return &known->second;
    const Nature nature = call.nature();
    if (nature == Nature::note || nature == Nature::function) return nullptr;
    return &(overloads[call.name()] = {call.name(), nature});
  }

  void begin(const Call& call) {
    const Nanos arrived = now();
    OpenOperator open{.overload = overload_of(call)};
    if (open.overload == nullptr) return;
    const std::string& name = open.overload->name;
    std::vector<OpenOperator>& stack = running.operators;
    if (stack.empty() && running.tasks == 0) {
      Operands operands{model};
      call.arguments(operands);
      inference.on_operator(name, operands, call.makes_graph(), next());
    }
    if (const auto& frames = inference.spans().frames(); !frames.empty()) {
      open.site = frames.back().site;
      open.layer = frames.back().layer;
    }
    if (open.layer != nullptr && !running.counter.is_covered()) running.counter.begin(call);
    open.begin = now();
    if (!stack.empty()) stack.back().inside -= arrived;
    stack.push_back(open);
  }

  void end(const Call& call) {
    const Nanos ended = now();
    std::vector<OpenOperator>& stack = running.operators;
    if (stack.empty() || stack.back().overload->name != call.name()) return;
    const OpenOperator open = stack.back();
    stack.pop_back();
    if (stack.empty() && running.tasks == 0) inference.spans().pause_unless_scoped();
    const LayerId layer = open.site.is_layer() ? open.site.layer() : kNoLayer;
    OperatorTotal*& total = open.overload->totals[layer];
    if (total == nullptr) total = &core->operator_total(layer, open.overload->name);
    total->calls.fetch_add(1, std::memory_order_relaxed);
    total->self_time.fetch_add(ended - open.begin - open.inside, std::memory_order_relaxed);
    if (running.counter.is_innermost(call)) {
      if (const auto counted = running.counter.end(call)) add_work(open, *counted);
    }
    if (!stack.empty()) stack.back().inside += now();
  }

  void add_work(const OpenOperator& open, const capture::CountedOperator& counted) {
    const std::string& name = open.overload->name;
    LayerRecord::WorkCounters& sum = open.layer->work[static_cast<std::size_t>(open.site.phase())];
    if (counted.amount && !counted.amount->estimated) {
      sum.macs.fetch_add(static_cast<double>(counted.amount->macs), std::memory_order_relaxed);
      sum.elementwise.fetch_add(static_cast<double>(counted.amount->elementwise),
                                std::memory_order_relaxed);
      return;
    }
    sum.incomplete = true;
    if (uncounted.insert(name).second) {
      core->session().warn({Code::macs_no_rule_for_arguments, printable(name)});
    }
  }

  /// Does `work` under the lock. A failure ends the observing, and never reaches the engine.
  bool attempt(auto work) noexcept {
    if (!core->recording()) return false;
    const Stopwatch stopwatch{*core->session().recorder().own_time_estimate()};
    try {
      const std::scoped_lock lock{mutex};
      if (!active) return false;
      try {
        work();
        return true;
      } catch (const std::exception& error) {
        active = false;
        inference.spans().pop_to(0, std::nullopt);
        const std::string_view cause = error.what();
        core->session().warn(
            {Code::thread_not_followed, printable(cause.substr(0, cause.find('\n')))});
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no memory for a warning.
    }
    return false;
  }

  std::shared_ptr<Core> core;
  std::uint64_t thread;
  NextNode next_node;
  std::thread::id home = std::this_thread::get_id();

  std::mutex mutex;  // Autograd's workers carry on the spans of the thread that waits for them.
  bool active = true;
  ModelMap model;
  SpanInference inference;
  std::unordered_map<const char*, Overload> overloads;
  std::unordered_set<std::string> uncounted;
};

namespace {

bool with_observer(auto work) noexcept {
  Observer::State* const state = thread_observer;
  return state != nullptr && state->attempt([&] { work(*state); });
}

}  // namespace

Observer::Observer(Session& session, std::uint64_t thread, NextNode next_node)
    : state_{std::make_shared<State>(session.core_, thread, next_node)} {
  if (!state_->core->recording()) return;
  if (thread_observer != nullptr) {
    throw Error{"This thread is watched already. Give further models to that Watch's add()."};
  }
  const std::scoped_lock lock{directory().mutex};
  directory().states[thread] = state_;
  running = {};
  thread_observer = state_.get();
}

Observer::~Observer() {
  if (thread_observer == state_.get()) thread_observer = nullptr;
  state_->attempt([&] {
    state_->inference.settle(state_->next());
    state_->inference.spans().pop_to(0, state_->next());
    state_->active = false;
    const std::scoped_lock lock{directory().mutex};
    directory().states.erase(state_->thread);
  });
}

bool Observer::add_module(const void* module, std::string_view name, std::string_view type,
                          std::uint64_t params, bool weightless_leaf) {
  if (!state_->core->recording()) return false;
  const std::scoped_lock lock{state_->mutex};
  if (state_->model.module(module) != nullptr) return false;
  type = plain_type(type);
  LayerRecord* const layer = state_->core->layer(name, type, params);
  state_->model.add_module(module, layer, type, weightless_leaf);
  for (LayerRecord::WorkCounters& counters : layer->work) counters.known = true;
  return true;
}

void Observer::add_weight(const void* module, const void* tensor, const void* storage,
                          bool on_device) {
  state_->attempt([&] {
    ModelMap& model = state_->model;
    model.add_weight(tensor, model.module(module));
    if (storage != nullptr) model.add_weight(storage, model.module(module));
    if (!on_device) return;
    state_->core->note_launch_times();
    state_->core->session().warn({Code::cpp_device_untimed});
  });
}

Layer Observer::layer_of(const void* module) noexcept {
  LayerRecord* layer = nullptr;
  with_observer([&](State& state) { layer = state.model.module(module); });
  return Layer{layer};
}

void Observer::begin_operator(const Call& call) noexcept {
  with_observer([&](State& state) { state.begin(call); });
}

void Observer::end_operator(const Call& call) noexcept {
  with_observer([&](State& state) { state.end(call); });
}

void Observer::begin_task() noexcept { ++running.tasks; }

void Observer::end_task() noexcept {
  if (running.tasks == 0) return;
  if (--running.tasks > 0) return;
  with_observer([](State& state) { state.inference.spans().pause_unless_scoped(); });
  if (running.served == nullptr) return;
  thread_observer = nullptr;
  running = {};
}

void Observer::begin_node(std::uint64_t thread, std::uint64_t node) noexcept {
  if (running.tasks == 0) return;
  if (thread_observer == nullptr) {
    const std::scoped_lock lock{directory().mutex};
    const auto found = directory().states.find(thread);
    if (found != directory().states.end()) running.served = found->second.lock();
    thread_observer = running.served.get();
  }
  with_observer([&](State& state) {
    const bool own = thread == state.thread || node == UINT64_MAX;
    state.inference.on_node(own ? std::optional{node} : std::nullopt, state.next());
  });
}

bool enter_observed(const Core& core, Site site, LayerRecord* layer) noexcept {
  return thread_observer->core.get() == &core && with_observer([&](Observer::State& state) {
           if (layer != nullptr) state.model.add_layer(layer);
           state.inference.enter(site, layer, running.tasks > 0, state.next());
         });
}

void leave_observed() noexcept {
  with_observer([](Observer::State& state) {
    state.inference.leave(state.next());
    if (running.tasks == 0) state.inference.spans().pause_unless_scoped();
  });
}

void settle_observed(const Core& core) noexcept {
  with_observer([&](Observer::State& state) {
    if (state.core.get() == &core && running.tasks == 0) state.inference.settle(state.next());
  });
}

}  // namespace layerwatt::v1::detail
