// What the readers of runs and of traces both say of a file that neither can read.
#pragma once

#include <string_view>

namespace layerwatt {

inline constexpr std::string_view kUnsupportedFormat =
    "its format is unsupported: it is not a layerwatt run or a trace of PyTorch, TensorFlow, JAX "
    "or ONNX Runtime";
inline constexpr std::string_view kGiveSupportedFile =
    "Record the job with `layerwatt run -- COMMAND`, torch.profiler's export_chrome_trace(), "
    "tf.profiler, jax.profiler or ONNX Runtime's enable_profiling. Unpack an archive first.";

}  // namespace layerwatt
