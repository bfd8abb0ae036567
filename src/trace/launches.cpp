#include "trace/launches.hpp"

#include <algorithm>

namespace layerwatt::trace {

std::vector<Launch> match_launches(const TraceProcess& process) {
  const auto each_linked = [&](bool on_device, const auto& visit) {
    for (std::uint32_t track = 0; track < process.tracks.size(); ++track) {
      if (process.tracks[track].device.has_value() != on_device) continue;
      const TraceEvents& events = process.tracks[track].events;
      for (std::uint32_t index = 0; index < events.size(); ++index) {
        const TraceEvent& event = events[index];
        if (event.link != 0 && event.role >= TraceRole::launch) {
          visit(event.link, Place{track, index});
        }
      }
    }
  };
  if (process.devices.empty()) return {};
  using Call = std::pair<std::uint32_t, Place>;
  std::vector<Call> calls;
  each_linked(false, [&](std::uint32_t link, Place place) { calls.emplace_back(link, place); });
  std::ranges::stable_sort(calls, {}, &Call::first);

  std::vector<Launch> launches;
  launches.reserve(calls.size());
  each_linked(true, [&](std::uint32_t link, Place place) {
    const auto call = std::ranges::lower_bound(calls, link, {}, &Call::first);
    if (call != calls.end() && call->first == link) launches.push_back({call->second, place});
  });
  calls = std::vector<Call>{};
  std::ranges::stable_sort(launches, {}, &Launch::call);
  return launches;
}

}  // namespace layerwatt::trace
