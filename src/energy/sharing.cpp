#include "energy/sharing.hpp"

#include <algorithm>

namespace layerwatt {

CounterSharers::CounterSharers(std::span<const TimeRange> ranges) {
  std::map<Nanos, int> arrivals;
  for (const TimeRange& range : ranges) {
    ++arrivals[range.begin];
    --arrivals[range.end];
  }
  int recording = 0;
  for (const auto& [time, more] : arrivals) {
    recording += more;
    changes_.push_back({time, 1.0 / std::max(recording, 1), changes_.empty() ? 0 : integral(time)});
  }
}

double CounterSharers::integral(Nanos time) const {
  const auto next = std::ranges::upper_bound(changes_, time, {}, &Change::time);
  if (next == changes_.begin()) return to_seconds(time - next->time);
  const Change& last = *std::prev(next);
  return last.seconds + (last.share * to_seconds(time - last.time));
}

double CounterSharers::share(TimeRange range) const {
  if (changes_.empty() || range.length() <= 0) return 1;
  return std::clamp((integral(range.end) - integral(range.begin)) / to_seconds(range.length()), 0.0,
                    1.0);
}

std::string host_key(const RunInfo& info) { return info.host + '\n' + info.member.boot_id; }

std::string counter_key(const RunInfo& info, std::uint32_t counter) {
  const CounterInfo& about = info.counters[counter];
  if (about.quantity == Quantity::cpu_nanoseconds) return host_key(info);
  if (about.device.empty()) return host_key(info) + '\n' + about.origin + '\n' + about.name;
  // Containers that share a device have different host names but the same boot id.
  return (info.member.boot_id.empty() ? info.host : info.member.boot_id) + "\n\n\n" + about.device;
}

}  // namespace layerwatt
