// Builds the profile of `isolate()` from replays, in each of which one layer is run alone.
//
// Each replay lasts as long as its sensor needs, so a brief layer is called far more often than a
// slow one, and their totals cannot be added. The rows therefore hold only as many whole passes of
// the model as every replay covered. The rest of the energy is charged to the profiler.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "bench/steady_state.hpp"
#include "profile/cost_table.hpp"
#include "schema/bench_results.hpp"

namespace layerwatt {

struct Replay {
  TimedLoop loop;
  /// The same loop without the layer, where each call needs fresh inputs.
  std::optional<TimedLoop> baseline;
};

/// One layer call in one pass of the model. In a list of these, a caller comes before its callees.
struct ReplayedCall {
  LayerId layer = 0;
  std::optional<std::size_t> caller;
  /// Forward, then backward.
  std::array<bool, 2> ran{};
  /// The index of its replay in each phase. A call that ran but has no replay costs the sum of the
  /// calls inside it.
  std::array<std::optional<std::size_t>, 2> replays;
};

struct Isolated {
  Profile profile;
  Isolation isolation;  ///< The cost of one call.
};

/// `run` holds all the replays, and `whole` is its summary. `in_run` may be null. Throws Error if
/// an index in `calls` is out of range.
Isolated isolate(const Run& run, const RunSummary& whole, const std::vector<ReplayedCall>& calls,
                 const std::vector<Replay>& replays, const Profile* in_run);

}  // namespace layerwatt
