// Finds what autograd kept for one backward pass, by watching what the pass reads.
//
// Hooks on saved tensors would change the job. But a storage that a backward operator reads, that
// nothing in the pass made, and that is no weight, must have been kept since the forward pass.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include "capture/call_stack.hpp"
#include "count/operator_call.hpp"
#include "count/tensor_sizes.hpp"
#include "record/work_log.hpp"

namespace layerwatt::capture {

/// Chooses the passes to measure: those after a call that may have saved more than any before it.
class SavedBytesSchedule {
 public:
  /// What is known at no cost of a top-level call that made a graph.
  struct Graph {
    std::uint64_t output_bytes = 0;
    std::uint64_t nodes = 0;
    std::uint64_t hooked_calls = 0;  ///< Those seen under saved-tensor hooks, as in a checkpoint.
  };

  /// Whether the call is to be measured. `outputs` tells which layers ran in it.
  bool add_call(LayerId top, const Graph& graph, std::span<const count::LayerTensor> outputs,
                std::span<const LayerId> parents);
  /// `measured` are top-level layers.
  void end_pass(std::span<const LayerId> measured);

  [[nodiscard]] bool is_due() const { return !due_.empty(); }
  /// The models that ran in the calls that are due.
  [[nodiscard]] std::vector<LayerId> roots(std::span<const LayerId> parents) const;
  /// Whether the layer's latest call had saved-tensor hooks.
  [[nodiscard]] bool is_hooked(LayerId top) const;

 private:
  struct Calls {
    Graph record;
    bool is_hooked = false;
  };
  struct Due {
    int passes_left = 0;
    std::set<LayerId> roots;
  };

  std::map<LayerId, Calls> calls_;  // Both by top-level layer.
  std::map<LayerId, Due> due_;
};

/// Any thread may call any method.
class SavedBytes {
 public:
  /// `others` are the storages of the weights, the buffers and the gradients that start the pass.
  /// Only the models of `roots`, whose weights those are, get figures.
  SavedBytes(std::span<const std::uintptr_t> others, std::span<const LayerId> roots)
      : roots_{roots.begin(), roots.end()}, not_saved_{others.begin(), others.end()} {}

  /// `context` is null for an operator that belongs to no layer.
  void note(const count::OperatorCall& call, const Context* context, bool recomputes);
  /// The work in `context` cannot be seen, so nothing is reported, and its call is not tried again.
  void give_up(const Context& context);
  [[nodiscard]] bool has_given_up() const { return given_up_; }
  /// Reports each layer's bytes in its largest top-level call, and gives those calls' layers.
  std::vector<LayerId> finish(const SavedBytesSchedule& schedule, std::span<const LayerId> parents,
                              WorkLog& log);

 private:
  struct TopLevelCall {
    LayerId layer = kNoLayer;
    bool recomputed = false;
    std::vector<count::LayerTensor> held;
  };

  std::set<LayerId> roots_;
  std::mutex mutex_;
  // A saved storage lives from before the pass until it is read, so no other has had its address.
  std::unordered_set<std::uintptr_t> not_saved_;
  std::map<CallRef, TopLevelCall> calls_;
  std::atomic<bool> given_up_ = false;
};

}  // namespace layerwatt::capture
