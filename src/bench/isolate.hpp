// From the replays of a model's layers to a CostTable.
//
// Each replay lasts as long as its sensor needs, so a brief layer is called far more often than a
// slow one, and their totals cannot be added. The rows therefore hold only as many whole passes of
// the model as every replay covered. The rest of the energy is the profiler's.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "bench/steady.hpp"
#include "profile/cost_table.hpp"
#include "schema/replays.hpp"

namespace layerwatt {

struct Replay {
  Stretch stretch;
  /// The same loop without the layer, where each call needs fresh inputs.
  std::optional<Stretch> baseline;
};

/// One call in one pass of the model. Each comes after the call that made it.
struct ReplayedCall {
  LayerId layer = 0;
  std::optional<std::size_t> caller;
  /// Forward, then backward.
  std::array<bool, 2> ran{};
  /// Where it ran and has none, it costs what the calls inside it do.
  std::array<std::optional<std::size_t>, 2> replays;
};

struct Isolated {
  Profile profile;
  Isolation isolation;  ///< The cost of one call.
};

/// `run` holds all the replays, and `whole` is its summary. `in_run` may be null. Throws Error for
/// an index that points nowhere.
Isolated isolate(const Run& run, const RunSummary& whole, const std::vector<ReplayedCall>& calls,
                 const std::vector<Replay>& replays, const Profile* in_run);

}  // namespace layerwatt
