// The reader of each trace format.
#pragma once

#include "import/builder.hpp"

namespace layerwatt::import {

/// Reads torch.profiler's Chrome JSON. False, having added nothing, for JSON that is no trace.
bool read_kineto(const TraceSource& source, TraceBuilder& builder);

/// Reads the XSpace that TensorFlow and JAX write.
void read_xspace(const TraceSource& source, TraceBuilder& builder);

}  // namespace layerwatt::import
