// One model under several settings, side by side.
#pragma once

#include <vector>

#include "bench/steady.hpp"
#include "schema/replays.hpp"

namespace layerwatt {

/// `stretch` has one call to a round. On an accelerator, the host's energy alone is no figure.
Trial summarize_trial(Setting setting, const Gauge& gauge, const Stretch& stretch,
                      bool on_accelerator);

/// Speed-ups are over the first trial that ran. An estimate is never ranked against a measurement.
Benchmark rank_trials(std::vector<Trial> trials);

}  // namespace layerwatt
