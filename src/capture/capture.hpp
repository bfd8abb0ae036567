// Turns what a framework and its engine report into a session's spans and counts.
//
// The framework reports modules, activities and backward passes; those calls come one at a time, as
// under Python's lock. The engine reports nodes and operators from any thread at any time.
// docs/architecture.md tells how the parts work together.
#pragma once

#include <atomic>
#include <layerwatt/detail/engine.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "capture/memory_watch.hpp"
#include "capture/rounds.hpp"
#include "capture/thread_state.hpp"
#include "record/step_sampler.hpp"
#include "session/session.hpp"

namespace layerwatt::capture {

using v1::detail::Engine;
using v1::detail::Node;

/// The node that adds to a parameter's gradient has no number. It follows the node that fed it.
inline constexpr Origins::Sequence kUnnumbered = UINT64_MAX;

/// What a call of a module means.
enum class Role : std::uint8_t {
  layer,
  wrapper,  ///< The same as the layer that it wraps.
  loss,
  criterion,  ///< The loss module that the user named, whose results are kept.
  foreign,    ///< No part of the model. Inside a layer it is that layer's work.
  guest,      ///< Seen only inside other work so far; to be looked at again if called on its own.
};

struct ModuleCall {
  Token token = 0;
  Role role = Role::guest;
  LayerId layer = 0;
  bool has_rule = false;  ///< The user counts its MACs.
  /// Not 0 if every call with this key does the same work of its own, given the engine's mode.
  std::uint64_t key = 0;
  Caller caller;
};

struct Entered {
  Site site;                 ///< Of the span that was opened, or `other`.
  bool top_level = false;    ///< It is a forward call of a layer, inside no other.
  bool is_plain = false;     ///< It has a key, and no mode or tracer can step in.
  bool opens_round = false;  ///< Its arguments are a new batch.
};

struct BackwardCall {
  Token token = 0;
  bool whole = true;        ///< The engine will work out every gradient in the graph.
  bool accumulates = true;  ///< It adds gradients to parameters, and does not return them.
  bool one_thread = true;   ///< No device has workers of its own.
  /// If `wants_saved_bytes` and `whole`, the storages that the pass may read although they were not
  /// saved. Only the weights of `saved_bytes_roots` are needed.
  std::optional<std::vector<std::uintptr_t>> not_saved;
};

/// One call of a kernel in a compiled graph.
struct Kernel {
  LayerId layer = 0;  ///< It has `LayerInfo::shares`.
  bool is_backward = false;
  bool hides_products = false;  ///< It does MACs that no operator shows.
};

/// A call of an operator that the user counts. The rule runs later, where Python may be called.
struct RuleCall {
  Site site;
  std::string name;
  std::vector<count::Value> arguments;
  std::vector<count::Value> results;
};

class Capture : public std::enable_shared_from_this<Capture> {
 public:
  /// The session must last until `close`. `user_rules` is empty unless operators are counted.
  static std::shared_ptr<Capture> open(Session& session, Engine& engine,
                                       std::optional<OperatorNames> user_rules);
  /// Ends all spans. Later calls are ignored, as are those in a forked child.
  void close();
  [[nodiscard]] bool is_open() const;
  [[nodiscard]] bool counts() const { return counts_; }
  /// What an engine is to call. It serves all the captures that are open.
  static const Engine::Listener& listener();

  // What the framework reports.

  void set_parent(LayerId layer, LayerId parent);
  [[nodiscard]] std::span<const LayerId> parents() const { return parents_; }
  /// This thread's.
  Context context();
  Entered enter_module(const ModuleCall& call);
  void enter_activity(Activity activity, Token token);
  /// Whose work a compiled graph would be if this thread ran it now: a layer's, or `compiled`.
  std::optional<Site> graph_owner();
  /// Ends the span with this token, if there is one, and opens that of the kernel.
  void enter_kernel(const Kernel& kernel, Token token);
  /// Adding a compiled graph's gradient to that of the engine's tensor is this kernel's work.
  void set_accumulator(std::uintptr_t parameter, LayerId kernel);
  /// Gives the call the MACs of the user's rule. Without `forward`, the rule has failed.
  void apply_rule(Token token, std::optional<std::uint64_t> forward,
                  std::optional<std::uint64_t> backward);
  /// Closes the span and whatever was left open in it. An unknown token is ignored. `outputs` has
  /// the engine's tensors, if the call has returned.
  void leave(Token token, std::optional<std::span<void* const>> outputs = std::nullopt);
  void mark(EventKind kind, std::uint32_t value);
  /// This thread is running kernels that the engine does not report. Without a warning, they are
  /// known to do no MACs.
  void note_unseen(const std::optional<Diagnostic>& warning);
  std::vector<RuleCall> take_rule_calls();
  [[nodiscard]] bool has_rule_calls() const { return has_rule_calls_; }

  /// Names the engine's tensors of one kind that a model holds.
  void declare_held(LayerId model, HolderKind kind, std::span<void* const> tensors);
  /// Gives the session the peak of memory so far.
  void store_memory();

  [[nodiscard]] bool wants_saved_bytes() const { return schedule_.is_due(); }
  [[nodiscard]] std::vector<LayerId> saved_bytes_roots() const { return schedule_.roots(parents_); }
  /// Whether its nodes are to be reported.
  bool begin_backward(const BackwardCall& call);
  void end_backward(Token token);
  /// The thread that most likely made the node, for an engine that does not say.
  std::uint64_t guess_maker(Origins::Sequence node);

  // What the engine reports.

  void begin_node(ThreadState& thread, const Node& node);
  void end_node(ThreadState& thread);
  void begin_operator(ThreadState& thread, const Call& call);
  void end_operator(ThreadState& thread, const Call& call);

  /// This thread's state, which is made at its first call.
  ThreadState& own();
  OwnTimeEstimate& own_time() { return *own_time_; }
  DeviceSpans& devices() { return devices_; }
  void sample(double share) { sampler_ = StepSampler{share}; }

  Capture(Session& session, Engine& engine, std::optional<OperatorNames> user_rules);

 private:
  // capture.cpp
  std::shared_ptr<ThreadState> add_thread();
  std::shared_ptr<ThreadState> find_thread(std::uint64_t id);
  std::optional<Site> site_of(const ModuleCall& call, const Context& context);
  std::uint64_t recall_work(ThreadState& thread, Frame& frame, std::uint64_t call_key);
  bool begin_top_level(LayerId layer);
  void finish_top_level(ThreadState& thread, LayerId layer, std::uint64_t nodes);
  /// Works out what the thread needs to hear of. Its lock is held.
  void choose_watch(ThreadState& thread);

  // backward.cpp
  std::shared_ptr<BackwardPass> join_pass(ThreadState& thread, const Node& node);
  std::uint64_t find_path(ThreadState& thread, BackwardPass& pass, const Node& node,
                          std::vector<Step>& path);
  void follow_path(ThreadState& thread, std::span<const Step> path,
                   const std::optional<DeviceMemory>& memory);
  void plan_node(ThreadState& thread, const Node& node, std::uint64_t key);
  static void finish_node(ThreadState& thread);
  static void leave_pass(ThreadState& thread, const BackwardPass& pass,
                         const std::optional<DeviceMemory>& memory);

  // kernels.cpp
  LayerId find_accumulator();
  static void follow_gradient(ThreadState& thread, LayerId accumulator);

  // counting.cpp
  static void note_read(ThreadState& thread, const count::OperatorCall& call, bool makes_graph);
  count::UnseenWork::Source source_of(ThreadState& thread);
  void mark_tangents(ThreadState& thread, std::span<void* const> outputs);
  void credit(ThreadState& thread, CountedOperator& counted, bool makes_graph);
  void finish_call(ThreadState& thread, const Frame& frame, bool returned);
  void settle_unseen(ThreadState& thread, bool failed);
  void mark_incomplete(ThreadState& thread, Site site, std::string_view cause);

  Session* session_;  // The engine's reports use it only under the lock of a thread that is open.
  Recorder* recorder_;
  std::shared_ptr<OwnTimeEstimate> own_time_;
  Engine* engine_;
  bool counts_;
  OperatorNames user_rules_;
  unsigned forks_at_start_;
  std::atomic<bool> closed_ = false;
  DeviceSpans devices_;
  MemoryWatch memory_;

  // The framework's side.
  StepSampler sampler_;
  Rounds rounds_;
  std::vector<LayerId> parents_;
  std::uint64_t passes_begun_ = 0;
  SavedBytesSchedule schedule_;

  std::mutex mutex_;  // For the rest. No thread's or pass's lock is taken while it is held.
  std::map<std::uint64_t, std::shared_ptr<ThreadState>> threads_;
  std::vector<std::shared_ptr<BackwardPass>> passes_;  // Those that are running, oldest first.
  std::vector<RuleCall> rule_calls_;
  std::atomic<bool> has_rule_calls_ = false;
  std::unordered_map<std::uintptr_t, LayerId> accumulators_;
  OperatorNames warned_;
  std::set<LayerId> hiding_layers_;  // Their forward pass has run a kernel outside torch.
};

}  // namespace layerwatt::capture
