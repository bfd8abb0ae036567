// Short measurements of how fast the processor is.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "schema/measures.hpp"

namespace layerwatt {

/// Keeps so many threads busy for about a tenth of a second, and takes 64 MB meanwhile. Never call
/// it while a job's steps run.
ProcessorPeaks measure_processor(std::uint32_t threads);

/// Follows how long the host takes over a fixed piece of work. That changes with its clock and its
/// neighbours.
class PaceMeter {
 public:
  /// It takes a few tens of microseconds.
  void sample();
  /// The median, once there are a few samples.
  [[nodiscard]] std::optional<Nanos> pace() const;

 private:
  std::vector<double> samples_;
  std::size_t taken_ = 0;
};

}  // namespace layerwatt
