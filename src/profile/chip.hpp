// The peak rates of the chip that a job ran on, and how near its layers come to them.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "profile/cost_table.hpp"

namespace layerwatt {

/// Throws Error unless it is a plausible number of FLOP/s.
void check_peak_flops(double flops);

/// Empty if its peak is unknown. `given` replaces the run's own `peak_flops`.
std::optional<Chip> find_chip(const RunInfo& info, const CostTable& table,
                              std::optional<double> given);

std::optional<Bound> bound_of(const PhaseCost& cost, const Chip& chip);

Roofline roofline_of(std::span<const Layer> roles);

/// The FLOP/s of the forward and backward passes, without recompute, over the peak.
std::optional<double> mfu_of(const ProfileDraft& profile);

}  // namespace layerwatt
