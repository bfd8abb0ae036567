// Summarises and ranks the trials of `benchmark()`, which runs one model under several settings.
#pragma once

#include <vector>

#include "bench/steady_state.hpp"
#include "schema/bench_results.hpp"

namespace layerwatt {

/// `loop` must have one call in each round. With `on_accelerator`, the energy is unknown unless a
/// sensor covers the device, since the host's alone would mislead.
Trial summarize_trial(Setting setting, const SteadyStateMeter& meter, const TimedLoop& loop,
                      bool on_accelerator);

/// Speed-ups are over the first trial that ran. An estimate is never ranked against a measurement.
Benchmark rank_trials(std::vector<Trial> trials);

}  // namespace layerwatt
