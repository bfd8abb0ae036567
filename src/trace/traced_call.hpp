// Makes a call that the counting rules understand from what a trace recorded of an operator.
#pragma once

#include <string_view>

#include "count/operator_call.hpp"
#include "schema/trace.hpp"

namespace layerwatt::trace {

/// A trace has no results, so the result's shape is worked out for the products and convolutions
/// whose rules need it. Every tensor is taken to need a gradient.
count::OperatorCall traced_call(std::string_view name, const TraceArguments& arguments);

/// What torch would say of an operator that has no rule.
count::Hint hint_for(std::string_view name);

}  // namespace layerwatt::trace
