// Reads one counter's readings from a run, in time order.
#pragma once

#include <optional>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt {

std::optional<std::uint32_t> cpu_time_counter_of(const RunInfo& info);

class ReadingStream {
 public:
  ReadingStream(const Run& run, std::uint32_t counter) : run_{&run}, counter_{counter} {}
  std::optional<Reading> next();

 private:
  const Run* run_;
  std::uint32_t counter_;
  std::size_t batch_ = 0;
  std::size_t position_ = 0;
  std::vector<Reading> readings_;
};

}  // namespace layerwatt
