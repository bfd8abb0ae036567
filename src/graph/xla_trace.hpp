// Gives name scopes to the operators that XLA ran on a CPU.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph_work.hpp"

namespace layerwatt::graph {

/// On a CPU, XLA's events bear only the names of its instructions, such as "dot.3". Their scopes
/// and shapes are in the compiled programs, which the same trace holds.
///
/// This returns the XSpace with those events named "scope/instruction:Type", as TensorFlow names
/// its own, and without the programs. It adds their work to `work`. Each run of a program is also
/// marked as a call of a function, from which steps can be found. A trace without such events, or
/// a damaged one, comes back as it is.
std::string label_xla_operators(std::string_view xspace, GraphWork& work);

}  // namespace layerwatt::graph
