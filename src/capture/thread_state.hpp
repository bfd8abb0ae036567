// What a capture keeps for each thread, and for each backward pass.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "capture/call_stack.hpp"
#include "capture/memory_ledger.hpp"
#include "capture/operator_counter.hpp"
#include "capture/output_bytes.hpp"
#include "capture/saved_bytes.hpp"
#include "count/unseen_work.hpp"
#include "record/spin_lock.hpp"

namespace layerwatt::capture {

class Capture;
struct ThreadState;

/// One run of autograd's engine. It holds no node and no tensor, so it keeps no graph alive.
struct BackwardPass {
  // These are set at its start.
  Token token = 0;
  std::shared_ptr<BackwardPass> outer;  ///< The pass whose node started it, if any.
  std::uint64_t caller = 0;             ///< The thread that waits for it.
  Context context;                      ///< In which its nodes run.
  /// It is a gradient that a layer takes as part of its forward pass, so it has no spans.
  bool embedded = false;
  bool outermost = false;
  bool one_thread = false;
  bool watches_nodes = true;
  bool probes_memory = false;
  std::optional<DevicePlace> place;   ///< Of the nodes that no layer made.
  std::shared_ptr<SavedBytes> saved;  ///< Set in the few passes that measure them.

  /// Whether a node does what one with the same key did before. That ends at a user's own
  /// function, which may give no gradient and so leave the nodes behind it with nothing to do.
  std::atomic<bool> repeats_work = false;
  std::atomic<bool> reached_model = false;
  std::atomic<std::uint64_t> top_level_calls = 0;
  std::atomic<std::size_t> runners = 0;  ///< The threads that have run a node.

  std::mutex mutex;  ///< For the next two. It is never taken while a thread's lock is held.
  std::vector<std::shared_ptr<ThreadState>> threads;  ///< The caller, then autograd's workers.
  bool ended = false;

  std::mutex credit_mutex;
  std::set<CallRef> credited;  ///< The calls whose backward rule has been counted.
};

/// A thread's part in a backward pass.
struct Visit {
  std::shared_ptr<BackwardPass> pass;
  std::size_t base = 0;  ///< The frames below those of the nodes.
  bool has_run = false;
  Origins::Sequence next = 0;  ///< The thread's next node, for whoever closes its spans.

  // Of the latest node.
  bool in_node = false;
  bool makes_graph = false;
  bool is_custom = false;   ///< It is a user's own function.
  bool recomputed = false;  ///< What it reads from here on was made again, not saved.
  bool counted = false;     ///< Its operators are watched, and go to its owner.
  std::uint64_t key = 0;    ///< If not 0, `work` is remembered under it.
  WorkCount work;
};

/// One of the calls around a node.
struct Step {
  CallRef origin;
  Origins::Call call;
  bool is_elsewhere = false;  ///< Another thread has its span open.
};

/// The work of calls and nodes that cannot differ from one time to the next, by their keys.
class KnownWork {
 public:
  [[nodiscard]] const WorkCount* find(std::uint64_t key) const {
    if (slots_.empty()) return nullptr;
    const Slot& slot = slots_[place_of(key)];
    return slot.key == key ? &slot.amount : nullptr;
  }
  /// When it is half full it starts again, so that changing shapes cannot make it grow.
  void remember(std::uint64_t key, const WorkCount& amount) {
    if (slots_.empty() || ++taken_ > kSlots / 2) {
      slots_.assign(kSlots, {});
      taken_ = 1;
    }
    slots_[place_of(key)] = {key, amount};
  }

 private:
  struct Slot {
    std::uint64_t key = 0;
    WorkCount amount;
  };
  static constexpr std::size_t kSlots = 2048;

  [[nodiscard]] std::size_t place_of(std::uint64_t key) const {
    std::size_t place = (key >> 1U) % kSlots;
    while (slots_[place].key != key && slots_[place].key != 0) place = (place + 1) % kSlots;
    return place;
  }

  std::vector<Slot> slots_;
  std::size_t taken_ = 0;
};

struct ThreadState {
  std::shared_ptr<Capture> capture;
  std::uint64_t id;  ///< The engine's number for the thread.

  /// Other threads look up the owners of nodes here, and close the spans of autograd's workers.
  /// While it is held, no other thread's lock is taken and Python is not called.
  SpinLock lock;
  bool closed = false;  ///< The capture's session may be gone.
  bool ran_layer = false;
  CallStack spans;
  std::vector<Visit> visits;        ///< The innermost last.
  std::vector<Visit> ended_visits;  ///< Keeps their passes alive for a node that is beginning.

  // The rest is the thread's own.
  OperatorCounter counter;
  OutputBytes outputs;
  count::UnseenWork unseen;
  KnownWork known;
  Whereabouts whereabouts;
  std::vector<Step> path;  ///< Kept only to spare an allocation at each node.
  int countdown = Stopwatch::kFirstCountdown;
  std::uint64_t hooked_calls = 0;  ///< Under saved-tensor hooks, in the open top-level call.
  bool wants_operators = false;
  bool wants_values = false;
  bool wants_nodes = false;
  BackwardPass* own_pass = nullptr;           ///< The innermost, if this thread waits for it.
  std::shared_ptr<BackwardPass> served_pass;  ///< Keeps a worker's alive while it is in a node.
  /// Nothing depends on the end of the latest node, nor on the start of an unnumbered one.
  bool is_quiet = false;
  bool after_graph = false;    ///< The latest numbered node ran the kernels of a compiled graph.
  bool in_plain_node = false;  ///< In one that makes no graph, and in no module inside it.

  ThreadState(std::shared_ptr<Capture> owner, v1::detail::Engine& engine, Recorder& recorder,
              DeviceSpans& devices, const OperatorNames& user_rules)
      : capture{std::move(owner)},
        id{engine.thread()},
        spans{recorder, devices},
        counter{&user_rules},
        outputs{engine} {}
};

inline std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29U);
}

}  // namespace layerwatt::capture
