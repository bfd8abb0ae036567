// Which counters a run's energy is taken from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/increments.hpp"

namespace layerwatt {

/// One counter that feeds the total, and what a first look at its readings showed.
struct Feed {
  Meter meter;
  std::string name;
  std::optional<Nanos> period;
  std::size_t updates = 0;  ///< During the run.
  /// It kept its rhythm past the end of the run, so the increments at both ends can be cut to fit.
  bool outlasts_run = false;
  double joules = 0;  ///< With the whole of the increments at the ends.
  double mean_watts = 0;
  std::optional<std::uint64_t> last_value;
  std::vector<Gap> gaps;
  Part part = Part::processor;
  bool sampled = false;               ///< It shows power, not a running total.
  std::optional<Nanos> window;        ///< As stated for the sensor.
  std::optional<std::size_t> device;  ///< Whose timeline it follows, if not the host's.
  bool steady = false;                ///< Its power hardly changed.
};

struct Feeds {
  Source source = Source::none;
  std::string method;
  double range_factor = 1;  ///< An estimate may be this many times too high or too low.
  std::vector<Feed> live;
  std::vector<Feed> dead;  ///< Counters that gave no energy at all.
};

Meter meter_for(const RunInfo& info, std::uint32_t counter, std::optional<double> watts_per_core);

/// Two listings of one counter show the same number, to within the updates between their reads.
bool is_mirror(const RunInfo& info, const Feed& a, const Feed& b);

/// False for a GPU that the job is known not to have used.
bool is_jobs(const RunInfo& info, const CounterInfo& counter);

/// The energy counters that moved, each physical counter once; if none did, CPU time at
/// `watts_per_core`.
Feeds choose_feeds(const Run& run, std::optional<double> watts_per_core,
                   std::vector<std::string>& warnings);

}  // namespace layerwatt
