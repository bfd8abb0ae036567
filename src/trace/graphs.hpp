// Pairs the replays of CUDA and HIP graphs with their captures. While a graph is captured,
// operators launch work that does not run. A replay runs that work, with no operator around it.
#pragma once

#include <span>
#include <vector>

#include "trace/launches.hpp"

namespace layerwatt::trace {

/// Device work of a replay, and the launch that stood for it in the capture.
struct CapturedLaunch {
  Place call;
  std::size_t work_process = 0;  ///< The replay may be in another file than the capture.
  Place work;
};

struct GraphCapture {
  TimeRange range;
  std::uint64_t replays = 0;
};

struct ProcessGraphs {
  std::vector<GraphCapture> captures;    ///< In order, and disjoint.
  std::vector<CapturedLaunch> launches;  ///< Of these captures, in the order of the calls' places.
  std::vector<Place> matched_replays;    ///< Its replays whose capture was found, in order.

  /// How often the work of an operator that starts at this time ran.
  [[nodiscard]] std::uint64_t runs_at(Nanos time) const;
};

/// By process, like `launches`. A replay is matched only if a single capture of its rank fits it.
std::vector<ProcessGraphs> match_graphs(const Trace& trace,
                                        std::span<const std::vector<Launch>> launches);

}  // namespace layerwatt::trace
