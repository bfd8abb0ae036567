// The loss curve: how the training loss fell against the energy spent.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "energy/allocation.hpp"

namespace layerwatt {

/// Fills in how far a block's mean loss fell from the previous block's, and the joules for each
/// unit.
void set_loss_progress(LossBlock& block, const LossBlock& before);
/// The same for each block, from the latest before it that has a mean.
void set_loss_progress(std::span<LossBlock> blocks);

/// The point after which the share of the energy most exceeds the share of the improvement.
std::optional<DiminishingReturns> find_diminishing_returns(std::span<const LossBlock> blocks);

/// The run's training losses in about twenty blocks, each with all the energy spent meanwhile.
std::vector<LossBlock> loss_curve(const Run& run, std::span<const PowerModel> models,
                                  Diagnostics& warnings);

}  // namespace layerwatt
