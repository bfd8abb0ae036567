// Tells which of a machine's cards each of a trace's GPUs was. A trace numbers only those that its
// process could see, so its GPU 0 may be any of them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "schema/trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt::trace {

/// A GPU that has readings.
struct Card {
  std::string id;  ///< As in `CounterInfo::device`.
  std::string name;
  std::int64_t number = 0;  ///< As nvidia-smi shows it.
  std::int64_t place = 0;   ///< The number that a trace gives it, unless the job hides some.
};

/// The place in `cards` of each of `sensors.devices`, until either runs out, with a warning that
/// gives the reason for each choice. A trace with no device gets one card. `wanted` is the user's
/// own choice, if any: names or numbers between commas, in the order of the trace's GPUs. Throws
/// Error if it names no card.
std::vector<std::optional<std::size_t>> choose_cards(const Trace& trace, TraceSensors& sensors,
                                                     std::span<const Card> cards,
                                                     std::string_view wanted);

}  // namespace layerwatt::trace
