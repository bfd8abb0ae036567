// Classifies trace events by their names.
#pragma once

#include <optional>
#include <string_view>

#include "schema/trace.hpp"

namespace layerwatt::import {

/// Whether a kernel, a type or a list of types names a format of 16 bits or fewer.
bool names_half(std::string_view text);
/// A kernel, a collective or a copy.
TraceRole role_on_device(std::string_view name);

/// The role of the ranges that PyTorch opens by itself. Empty for any other name.
std::optional<TraceRole> role_in_pytorch(std::string_view name);

struct GraphOp {
  std::string_view node;  ///< "model/dense/MatMul"
  std::string_view type;  ///< "MatMul"
};

/// Splits TensorFlow's "node:Type".
std::optional<GraphOp> parse_graph_op(std::string_view name);

}  // namespace layerwatt::import
