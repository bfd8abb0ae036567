// Selects as many of a run's spans and power readings as fit in an HTML page, in one pass and with
// bounded memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schema/spans.hpp"

namespace layerwatt {

/// Holds every span that overlaps `detail`, and elsewhere every span longer than `longer_than`.
struct Excerpt {
  struct Track {
    std::string group;
    std::string name;
  };
  struct Item {
    TimeRange range;
    std::uint32_t track;
    std::uint32_t depth;
    SpanKind kind;
    std::string name;
  };
  struct Level {
    TimeRange range;
    double watts;
  };
  /// Single readings around the middle of the run, and means of several elsewhere.
  struct Power {
    std::string domain;
    std::vector<Level> levels;  ///< In the order of time.
  };

  std::vector<Track> tracks;
  std::vector<Item> spans;  ///< By track, depth and time.
  std::vector<Power> power;
  std::uint64_t all_spans = 0;
  Nanos end = 0;
  std::optional<TimeRange> detail;  ///< Empty if no span is left out.
  Nanos longer_than = 0;
  bool power_averaged = false;
};

/// At most `most_spans` spans, and about a quarter as many levels of power. `length` is the run's.
Excerpt take_excerpt(const SpanSource& source, Nanos length, std::size_t most_spans);

}  // namespace layerwatt
