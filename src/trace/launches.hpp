// Pairs work on a device with the call on the host that launched it.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "schema/trace.hpp"

namespace layerwatt::trace {

/// Where an event is in its process.
struct Place {
  std::uint32_t track = 0;
  std::uint32_t index = 0;

  auto operator<=>(const Place&) const = default;
};

inline const TraceEvent& event_at(const TraceProcess& process, Place place) {
  return process.tracks[place.track].events[place.index];
}

struct Launch {
  Place call;  ///< On the host.
  Place work;  ///< On a device. One call can launch many.
};

/// The device work of a process whose launch was recorded, in the order of the calls' places.
std::vector<Launch> match_launches(const TraceProcess& process);

}  // namespace layerwatt::trace
