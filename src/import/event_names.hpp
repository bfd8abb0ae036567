// Classifies trace events by their names.
#pragma once

#include <optional>
#include <string_view>

#include "schema/trace.hpp"

namespace layerwatt::import {

/// Whether a kernel, a type or a list of types names a format of 16 bits or fewer.
bool names_half(std::string_view text);
/// A kernel, a collective or a copy. Empty for what is no work, such as a wait for another stream.
std::optional<TraceRole> role_on_device(std::string_view name);
/// The same for an instruction of XLA. Empty for a loop or a call, whose parts are listed too.
std::optional<TraceRole> role_on_tpu(std::string_view instruction);

/// Whether a call on the host can block until the device has caught up.
bool may_wait(std::string_view name);
/// For the names of CUDA's runtime and driver, and HIP's.
RuntimeCall runtime_call_named(std::string_view name);
/// Whether a Python frame is the profiler's own start or stop.
bool is_profiler_itself(std::string_view name);

/// The role of the ranges that PyTorch opens by itself. Empty for any other name.
std::optional<TraceRole> role_in_pytorch(std::string_view name);

struct GraphOp {
  std::string_view node;  ///< "model/dense/MatMul"
  std::string_view type;  ///< "MatMul"
};

/// Splits TensorFlow's "node:Type".
std::optional<GraphOp> parse_graph_op(std::string_view name);

}  // namespace layerwatt::import
