// A counter that several processes read belongs, at each moment, in equal parts to those recording.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt {

class Sharers {
 public:
  /// When each process was recording, on the clock that they share.
  explicit Sharers(std::span<const TimeRange> ranges);

  /// The mean part, from 0 to 1, of a process that is recording throughout `range`.
  [[nodiscard]] double part(TimeRange range) const;

 private:
  struct Change {
    Nanos time;
    double part;     ///< From then on.
    double seconds;  ///< The integral of the part until then.
  };

  [[nodiscard]] double integral(Nanos time) const;

  std::vector<Change> changes_;
};

/// By `counter_key`.
using Sharing = std::map<std::string, std::shared_ptr<const Sharers>>;

/// Equal for the processes of one host since it last started.
std::string host_key(const RunInfo& info);
/// Equal for one physical counter in the runs of all processes; for CPU time, in those of a host.
std::string counter_key(const RunInfo& info, std::uint32_t counter);

}  // namespace layerwatt
