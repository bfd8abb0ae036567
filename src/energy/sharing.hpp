// Divides a counter that several processes read. At each moment, it is split equally among those
// that are recording.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt {

class CounterSharers {
 public:
  /// When each process was recording, on the clock that they share.
  explicit CounterSharers(std::span<const TimeRange> ranges);

  /// The mean share, from 0 to 1, of a process that is recording throughout `range`.
  [[nodiscard]] double share(TimeRange range) const;

 private:
  struct Change {
    Nanos time;
    double share;    ///< From then on.
    double seconds;  ///< The integral of the part until then.
  };

  [[nodiscard]] double integral(Nanos time) const;

  std::vector<Change> changes_;
};

/// By `counter_key`.
using Sharing = std::map<std::string, std::shared_ptr<const CounterSharers>>;

/// A key that is equal for all processes on one host since its last boot.
std::string host_key(const RunInfo& info);
/// A key that is equal for one physical counter in the runs of all processes. For CPU time it is
/// the host's key.
std::string counter_key(const RunInfo& info, std::uint32_t counter);

}  // namespace layerwatt
