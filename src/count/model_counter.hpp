// Counts one call of a model for `layerwatt.count()`, assigning each operator and tensor to a
// layer.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "count/operator_call.hpp"
#include "count/tensor_sizes.hpp"
#include "count/unseen_work.hpp"
#include "schema/counts.hpp"
#include "schema/run.hpp"

namespace layerwatt::count {

enum class SizeKind : std::uint8_t { elements, parameters, gradients, optimizer, outputs, saved };
inline constexpr std::size_t kSizeKinds = 6;

/// One layer's calls, work and sizes in one call of a model.
struct LayerCounts {
  std::array<std::uint64_t, kPhases.size()> calls{};
  std::array<WorkCount, kPhases.size()> self;
  std::array<std::uint64_t, kSizeKinds> held{};  ///< With the children, each tensor once.
  bool complete = true;                          ///< Of its own operators.
};

using CountsByLayer = std::map<LayerId, LayerCounts>;

/// The state of autograd when a layer or operator is seen.
struct AutogradState {
  std::uint64_t next_node = 0;                ///< The number that its next node will get.
  std::optional<std::uint64_t> running_node;  ///< Set in a backward pass.
  bool recording = false;                     ///< Whether it is making nodes.
  bool in_function = false;  ///< In the forward pass of a user's own autograd function.
};

class ModelCounter {
 public:
  /// Each layer's parent, by id.
  explicit ModelCounter(std::vector<LayerId> parents) : parents_{std::move(parents)} {}

  void enter(LayerId layer, const AutogradState& autograd);
  /// Ends the innermost call. Any MACs given come from a user's rule, and replace all those counted
  /// inside the call in that direction.
  void leave(const AutogradState& autograd, std::optional<std::uint64_t> forward_macs,
             std::optional<std::uint64_t> backward_macs);
  /// Counts an operator. `macs`, if given, comes from a user's rule and replaces the built-in one.
  void add(const OperatorCall& call, std::optional<std::uint64_t> macs,
           const AutogradState& autograd);
  /// Records that the innermost call has work that cannot be counted.
  void add_uncounted(const std::string& name);
  /// Call this last. It flags the calls in which a kernel ran outside torch.
  void settle();
  /// Records that a layer holds a tensor. Sizes with the same `tensor` id are counted once.
  void hold(LayerId layer, SizeKind kind, std::uint64_t tensor, std::uint64_t size);

  [[nodiscard]] CountsByLayer layers() const;
  [[nodiscard]] std::set<std::string> uncounted() const;

 private:
  static constexpr std::size_t kNoCall = SIZE_MAX;

  struct Call {
    LayerId layer;
    Phase phase;
    std::size_t parent;
    std::array<WorkCount, kPhases.size()> self;
    std::array<bool, kPhases.size()> replaced{};
    std::set<std::pair<Phase, std::string>> uncounted;
    bool reached = false;  ///< By the backward pass.
  };

  /// The index of the call that the current work belongs to, or kNoCall.
  std::size_t locate(const AutogradState& autograd);
  void mark(std::uint64_t first_node, std::size_t call);
  /// For each call and phase, whether a user's rule on an enclosing call replaces its MACs.
  [[nodiscard]] std::vector<std::array<bool, kPhases.size()>> covered() const;

  std::vector<LayerId> parents_;
  std::vector<Call> calls_;
  std::vector<std::size_t> open_;
  std::vector<std::pair<std::uint64_t, std::size_t>> owners_;  // From each node on, by number.
  std::size_t last_owner_ = 0;
  std::array<std::vector<LayerTensor>, kSizeKinds> held_;
  UnseenWork unseen_;
};

/// Which optional figures were measured. The rest are reported as unknown.
struct CountCoverage {
  bool backward = false;
  bool saved = false;
  bool optimizer = false;
};

/// `layers` describes the counter's layers, each parent before its children.
Counts summarize(const ModelCounter& counter, const std::vector<LayerInfo>& layers,
                 const CountCoverage& coverage);

}  // namespace layerwatt::count
