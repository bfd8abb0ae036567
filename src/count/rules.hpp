// What each operator costs. docs/counting.md states the conventions.
#pragma once

#include <optional>
#include <string_view>

#include "count/formulas.hpp"

namespace layerwatt::count {

struct Rule {
  enum class Kind : std::uint8_t {
    none,
    free,
    elementwise,  ///< It costs the elements of its largest tensor.
    product,
  };

  /// The bytes that the operator reads and writes.
  enum class Traffic : std::uint8_t {
    all,  ///< Its arguments and its results.
    none,
    copy,     ///< Twice its results.
    fill,     ///< Its results.
    scatter,  ///< Twice the arguments that it puts into the largest.
  };

  Kind kind = Kind::none;
  const Formula* formula = nullptr;  ///< Of a product.
  Traffic traffic = Traffic::all;
};

Rule find_rule(std::string_view name, Hint hint);
/// Empty if there is no rule, or none for such arguments.
std::optional<WorkCount> apply(const Rule& rule, const OperatorCall& call);
/// Finds the operator's rule, and applies it.
std::optional<WorkCount> count_operator(const OperatorCall& call);

/// Whether `count()` takes the operator as a whole, also where torch could break it up.
bool has_formula(std::string_view name);

}  // namespace layerwatt::count
