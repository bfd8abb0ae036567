// The diagnostics about live runs of frameworks other than PyTorch. diagnostic_codes.hpp gives the
// rules.
#pragma once

// clang-format off
#define LAYERWATT_FRAMEWORKS_DIAGNOSTICS(X) \
  X(jax_trace_lost, "JAX's trace could not be kept: {}: {}") \
  X(keras_window_ended, "Layers and steps cover only part of the job, and the rest is in " \
    "`other`: TensorFlow's profiler was stopped {}. Choose another part with " \
    "layerwatt.tensorflow.profile().") \
  X(macs_graph_unread, "MACs are unknown: a graph could not be read ({}: {}).") \
  X(macs_graph_uncounted, "The MACs marked + are incomplete: these have no rule, or their sizes " \
    "or their number of runs depend on the data: {}.") \
  X(macs_graph_estimated, "The MACs marked ~ are an estimate: the inputs took too many shapes to " \
    "count each, so some were scaled from the nearest.")
// clang-format on
