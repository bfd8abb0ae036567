// What each operator costs. docs/counting.md states the conventions.
#pragma once

#include <optional>
#include <string_view>

#include "count/operator_call.hpp"
#include "model/counts.hpp"

namespace layerwatt::count {

/// Empty if there is no rule for the operator, or none for such arguments.
std::optional<Amount> count_operator(const OperatorCall& call);

/// Whether the table has a rule for the operator's MACs.
bool has_formula(std::string_view name);

}  // namespace layerwatt::count
