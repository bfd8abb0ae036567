// Gives the operators and tensors of one call of a model to its layers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "count/holdings.hpp"
#include "count/operator_call.hpp"
#include "count/unseen_work.hpp"
#include "schema/counts.hpp"
#include "schema/run.hpp"

namespace layerwatt::count {

enum class Holding : std::uint8_t { elements, parameters, gradients, optimizer, outputs, saved };
inline constexpr std::size_t kHoldings = 6;

/// One layer's part in one call of a model.
struct LayerTally {
  std::array<std::uint64_t, kPhases.size()> calls{};
  std::array<Amount, kPhases.size()> self;
  std::array<std::uint64_t, kHoldings> held{};  ///< With the children, each tensor once.
  bool complete = true;                         ///< Of its own operators.
};

using LayerTallies = std::map<LayerId, LayerTally>;

/// Where autograd stands as something happens.
struct Moment {
  std::uint64_t next_node = 0;                ///< The number that its next node will get.
  std::optional<std::uint64_t> running_node;  ///< Set in a backward pass.
  bool recording = false;                     ///< Whether it is making nodes.
  bool in_function = false;  ///< In the forward pass of a user's own autograd function.
};

class Tally {
 public:
  /// Each layer's parent, by id.
  explicit Tally(std::vector<LayerId> parents) : parents_{std::move(parents)} {}

  void enter(LayerId layer, const Moment& moment);
  /// The MACs given stand for all that happens inside the call, in that direction.
  void leave(const Moment& moment, std::optional<std::uint64_t> forward_macs,
             std::optional<std::uint64_t> backward_macs);
  /// `macs` is the user's own count of it.
  void add(const OperatorCall& call, std::optional<std::uint64_t> macs, const Moment& moment);
  /// The innermost call has work that cannot be counted.
  void add_uncounted(const std::string& name);
  /// Comes last.
  void settle();
  /// `tensor` is equal for what must be counted once.
  void hold(LayerId layer, Holding kind, std::uint64_t tensor, std::uint64_t size);

  [[nodiscard]] LayerTallies layers() const;
  [[nodiscard]] std::set<std::string> uncounted() const;

 private:
  static constexpr std::size_t kNoCall = SIZE_MAX;

  struct Call {
    LayerId layer;
    Phase phase;
    std::size_t parent;
    std::array<Amount, kPhases.size()> self;
    std::array<bool, kPhases.size()> replaced{};
    std::set<std::pair<Phase, std::string>> uncounted;
    bool reached = false;  ///< By the backward pass.
  };

  /// The call whose work is being done.
  std::size_t locate(const Moment& moment);
  void mark(std::uint64_t first_node, std::size_t call);
  /// For each call and phase, whether a rule on a call around it stands for its work.
  [[nodiscard]] std::vector<std::array<bool, kPhases.size()>> covered() const;

  std::vector<LayerId> parents_;
  std::vector<Call> calls_;
  std::vector<std::size_t> open_;
  std::vector<std::pair<std::uint64_t, std::size_t>> owners_;  // From each node on, by number.
  std::size_t last_owner_ = 0;
  std::array<std::vector<Held>, kHoldings> held_;
  UnseenWork unseen_;
};

/// What a report of counts cannot know unless it was looked for.
struct Observed {
  bool backward = false;
  bool saved = false;
  bool optimizer = false;
};

/// `layers` describes the tally's layers, each parent before its children.
Counts summarize(const Tally& tally, const std::vector<LayerInfo>& layers,
                 const Observed& observed);

}  // namespace layerwatt::count
