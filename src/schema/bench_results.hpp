// The results of `isolate()`, which replays each layer alone, and of `benchmark()`, which times a
// whole model under several settings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

struct CallCost {
  double seconds = 0;
  std::optional<Energy> energy;
};

/// One call of one layer in one phase, with its children.
struct IsolatedLayer {
  std::string name;
  std::string type;
  std::size_t depth = 0;
  Phase phase = Phase::forward;
  CallCost alone;
  bool settled = true;
  std::optional<std::string> same_as;  ///< The earlier layer whose replay stands for this one.
  std::optional<CallCost> in_run;
  std::optional<double> difference;  ///< In-run joules over those alone, less 1.
};

struct Isolation {
  Source source = Source::none;
  Diagnostics method;
  std::uint64_t passes = 0;  ///< Of the model, which the profile's rows amount to.
  std::optional<Source> in_run_source;
  std::vector<IsolatedLayer> layers;
  Diagnostics warnings;
};

struct Setting {
  std::string device;
  std::string precision;
  std::optional<std::uint64_t> batch_size;
};

struct Timing {
  std::uint64_t calls = 0;
  double median = 0;
  double lower_quartile = 0;
  double upper_quartile = 0;
  double samples_per_second = 0;
};

/// One setting of a benchmark. It has a timing or an error.
struct Trial {
  Setting setting;
  std::optional<std::string> error;
  std::optional<Timing> timing;
  std::optional<double> speedup;
  Source source = Source::none;
  Diagnostics method;
  std::optional<Energy> energy;  ///< Of one call.
  std::optional<double> joules_per_sample;
  bool settled = false;
  Diagnostics warnings;
};

struct Benchmark {
  std::vector<Trial> trials;
  std::optional<std::size_t> cheapest;
  std::optional<std::size_t> fastest;
  Diagnostics warnings;
};

}  // namespace layerwatt
