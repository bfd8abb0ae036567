#include "capture/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <exception>

#include "capture/capture.hpp"

namespace layerwatt::capture {
namespace {

struct OpenCaptures {
  std::mutex mutex;
  std::vector<std::shared_ptr<Capture>> all;
};

// Never destroyed, since autograd's workers outlive main(). A forked child starts a new list,
// because the lock of the old one may be held.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): with no memory, loading fails anyway.
OpenCaptures* open_captures = new OpenCaptures;
std::atomic<unsigned> forks_so_far = 0;
std::atomic<unsigned> changes = 0;  // To the list.

struct OwnStates {
  std::vector<std::shared_ptr<ThreadState>> all;
  unsigned changes_seen = 0;

  OwnStates() = default;
  OwnStates(const OwnStates&) = delete;
  OwnStates& operator=(const OwnStates&) = delete;
  ~OwnStates();
};

// A plain pointer is quicker to reach than an object that has a destructor.
constinit thread_local OwnStates* own_states = nullptr;

OwnStates::~OwnStates() { own_states = nullptr; }

OwnStates& states() {
  if (own_states != nullptr) return *own_states;
  thread_local OwnStates made;
  return *(own_states = &made);
}

void drop_closed(OwnStates& own) {
  std::erase_if(own.all, [](const auto& state) { return !state->capture->is_open(); });
}

/// One of autograd's workers calls no module, so it first meets a capture in a node.
void join_open_captures(OwnStates& own) {
  own.changes_seen = changes;
  drop_closed(own);
  std::unique_lock lock{open_captures->mutex};
  const auto captures = open_captures->all;
  lock.unlock();
  for (const auto& capture : captures) capture->own();
}

/// No failure may reach the engine. Only a lack of memory can cause one.
void for_each_state(const auto& work) noexcept {
  if (own_states == nullptr) return;
  try {
    // NOLINTNEXTLINE(modernize-loop-convert): Python code that runs meanwhile may change the list.
    for (std::size_t index = 0; index < own_states->all.size(); ++index) {
      work(*own_states->all[index]);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no memory for a warning.
  }
}

void begin_operator(const Call& call) noexcept {
  for_each_state([&](ThreadState& state) {
    if (state.counter.is_covered()) {
      state.counter.pass_over();
    } else if (state.wants_operators) {
      state.capture->begin_operator(state, call);
    }
  });
}

void end_operator(const Call& call) noexcept {
  for_each_state([&](ThreadState& state) {
    if (state.counter.is_innermost(call)) state.capture->end_operator(state, call);
  });
}

void begin_node(const Node& node) noexcept {
  try {
    if (OwnStates& own = states(); own.changes_seen != changes) join_open_captures(own);
  } catch (const std::exception&) {
    return;
  }
  for_each_state([&](ThreadState& state) {
    if (!state.is_quiet || node.sequence != kUnnumbered) state.capture->begin_node(state, node);
  });
}

void end_node() noexcept {
  for_each_state([](ThreadState& state) {
    if (!state.is_quiet) state.capture->end_node(state);
  });
}

}  // namespace

const Engine::Listener& Capture::listener() {
  static constexpr Engine::Listener kListener{capture::begin_operator, capture::end_operator,
                                              capture::begin_node, capture::end_node};
  return kListener;
}

unsigned forks() { return forks_so_far.load(std::memory_order_relaxed); }

void add_capture(const std::shared_ptr<Capture>& capture) {
  [[maybe_unused]] static const int once = ::pthread_atfork(nullptr, nullptr, [] {
    ++forks_so_far;
    open_captures = new OpenCaptures;
  });
  const std::scoped_lock lock{open_captures->mutex};
  open_captures->all.push_back(capture);
  ++changes;
}

void remove_capture(const Capture& capture) {
  const std::scoped_lock lock{open_captures->mutex};
  std::erase_if(open_captures->all, [&](const auto& one) { return one.get() == &capture; });
  ++changes;
}

ThreadState* find_own(const Capture& capture) {
  if (own_states == nullptr) return nullptr;
  for (const auto& state : own_states->all) {
    if (state->capture.get() == &capture) return state.get();
  }
  return nullptr;
}

void add_own(std::shared_ptr<ThreadState> state) {
  // A closed state is kept until here, since code further up this thread's stack may be using it.
  drop_closed(states());
  states().all.push_back(std::move(state));
}

void update_watch(Engine& engine) {
  bool operators = false;
  bool nodes = false;
  for_each_state([&](const ThreadState& state) {
    if (!state.capture->is_open()) return;
    operators = operators || (state.wants_operators && !state.counter.is_muted());
    nodes = nodes || state.wants_nodes;
  });
  engine.watch(operators, nodes);
}

}  // namespace layerwatt::capture
