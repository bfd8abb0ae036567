// Finds what autograd kept for one backward pass, by watching what the pass reads.
//
// Hooks on saved tensors would change the job. But a storage that a backward operator reads, that
// nothing in the pass made, and that is no weight, must have been kept since the forward pass.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "capture/call_stack.hpp"
#include "count/operator_call.hpp"
#include "count/tensor_sizes.hpp"
#include "record/work_log.hpp"

namespace layerwatt::capture {

/// Any thread may call any method.
class SavedBytes {
 public:
  /// `others` are the storages of the weights, the buffers and the gradients that start the pass.
  explicit SavedBytes(std::span<const std::uintptr_t> others)
      : not_saved_{others.begin(), others.end()} {}

  /// `context` is null for an operator that belongs to no layer.
  void note(const count::OperatorCall& call, const Context* context);
  /// Some of the pass cannot be seen, so nothing is reported.
  void give_up();
  /// Reports each layer's bytes in its largest top-level call, and gives those calls' layers.
  std::vector<LayerId> finish(std::span<const LayerId> parents, WorkLog& log);

 private:
  struct TopLevelCall {
    LayerId layer = kNoLayer;
    std::vector<count::LayerTensor> held;
  };

  std::mutex mutex_;
  // A saved storage lives from before the pass until it is read, so no other has had its address.
  std::unordered_set<std::uintptr_t> not_saved_;
  std::map<CallRef, TopLevelCall> calls_;
  bool given_up_ = false;
};

}  // namespace layerwatt::capture
