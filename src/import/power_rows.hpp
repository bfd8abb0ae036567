// What the pattern of a power log's rows shows: several GPUs taking turns, times that have lost
// their fractions, or a sensor that is polled faster than it updates.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"

namespace layerwatt {

struct PowerRow {
  Nanos time = 0;
  std::optional<double> watts;
  std::uint32_t gpu = 0;
};
/// In time order.
using PowerRows = std::vector<PowerRow>;

/// For a log that does not say which GPU a row is about. nvidia-smi writes a row for each GPU at
/// every poll, always in one order, so this numbers the rows by their place in the poll. Rows of
/// a poll that is incomplete lose their watts. Returns the count of GPUs, or nothing if there seem
/// to be several that cannot be told apart.
std::optional<std::uint32_t> number_gpus_by_turn(PowerRows& rows);

/// Spreads rows that share a whole second over that second. Returns whether there were any.
bool spread_whole_seconds(PowerRows& rows);

/// Whether a repeated value only means that the sensor has not updated yet. A real sensor's values
/// are noisy and change periodically. An external meter's or a model's may repeat because the power
/// is constant. Every row must have watts.
bool holds_between_updates(const PowerRows& rows, std::optional<Nanos> window);

}  // namespace layerwatt
