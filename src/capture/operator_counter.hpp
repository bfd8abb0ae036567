// Counts the operators that one thread runs, for Python and LibTorch alike.
//
// Operators nest: `linear` calls `addmm`, which calls `copy_`. The one that counts is the outermost
// that is not merely made of others, and whose tensors are the real ones. Under `vmap` or a tensor
// subclass that is an inner call.
#pragma once

#include <array>
#include <layerwatt/detail/engine.hpp>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "count/rules.hpp"

namespace layerwatt::capture {

using v1::detail::Call;
using OperatorNames = std::set<std::string, std::less<>>;

/// One overload of an operator.
struct Overload {
  std::string name;
  v1::detail::Nature nature = v1::detail::Nature::note;
  count::Rule rule;
  bool has_user_rule = false;
  bool allocates = false;
  bool is_built_in = false;
  std::uint32_t inner_calls = 0;  ///< The operators that it called when they were last seen.
};

/// An operator that has run, and that counts.
struct CountedOperator {
  const Overload* overload;
  std::optional<WorkCount> amount;  ///< Empty if no rule fits, or if the user has one.
  /// Its values are there if they were asked for, if it allocates, or if the user has a rule.
  count::OperatorCall call;
};

class OperatorCounter {
 public:
  OperatorCounter() = default;
  /// `user_rules` names the operators that the user counts, and must outlive this.
  explicit OperatorCounter(const OperatorNames* user_rules) : user_rules_{user_rules} {}

  /// Whether an operator that begins now is inside one that counts, and so is of no interest.
  [[nodiscard]] bool is_covered() const { return covered_; }
  /// Says that one did begin.
  void pass_over() { ++inner_calls_; }
  /// Whether it has so many inside it that turning the engine's reports off for them pays.
  [[nodiscard]] bool is_muted() const { return muted_; }
  /// Only if not covered. Gives the overload if this call may count. `with_values` asks for its
  /// arguments and results.
  const Overload* begin(const Call& call, bool with_values = false);
  /// Whether this call is of interest as it ends.
  [[nodiscard]] bool is_innermost(const Call& call) const {
    return !open_.empty() && open_.back().id == call.id();
  }
  /// Only for the innermost.
  std::optional<CountedOperator> end(const Call& call);

  /// How many of the user's own autograd functions are in their forward pass.
  [[nodiscard]] std::size_t functions() const { return functions_; }

 private:
  enum class Part : std::uint8_t {
    whole,     ///< It counts, and nothing inside it does.
    ignored,   ///< Neither counts.
    fallback,  ///< It counts only if nothing inside it does.
    unknown,   ///< It has no rule, but what it calls may have.
    function,
  };
  struct Open {
    const void* id;
    Overload* overload;
    Part part;
    bool with_values = false;
    v1::detail::Sizes sizes;  ///< Of its arguments.
    std::uint64_t products_before = 0;
    std::uint64_t counted_before = 0;
    std::vector<count::Value> arguments;
  };

  Overload* overload_of(const Call& call);

  const OperatorNames* user_rules_ = nullptr;
  std::unordered_map<const char*, Overload> overloads_;
  // The map's nodes lie far apart, so a compact cache stands in front of it.
  std::array<std::pair<const char*, Overload*>, 64> recent_{};
  std::vector<Open> open_;
  std::uint32_t inner_calls_ = 0;
  bool muted_ = false;
  bool covered_ = false;  // The innermost of those is `whole` or `ignored`.
  std::size_t functions_ = 0;
  std::uint64_t products_ = 0;
  std::uint64_t counted_ = 0;
};

}  // namespace layerwatt::capture
