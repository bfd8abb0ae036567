// The reader of each trace format.
#pragma once

#include "import/builder.hpp"

namespace layerwatt::import {

/// Reads the Chrome JSON of PyTorch, TensorFlow, JAX or ONNX Runtime. False, having added nothing,
/// for any other JSON.
bool read_chrome_json(const TraceSource& source, TraceBuilder& builder);

/// Reads the XSpace that TensorFlow and JAX write.
void read_xspace(const TraceSource& source, TraceBuilder& builder);

}  // namespace layerwatt::import
