// The MACs and memory of one call of a model, as `layerwatt.count()` reports them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "schema/site.hpp"
#include "schema/work.hpp"

namespace layerwatt {

struct WorkCount {
  std::uint64_t macs = 0;
  std::uint64_t elementwise = 0;
  bool estimated = false;  ///< The MACs depend on values that were not read.
  // These two are known only where operators are observed.
  bool half = false;  ///< Some of the MACs are in 16 bits or fewer.
  std::uint64_t bytes = 0;

  /// For work whose MACs a user's rule stands for.
  [[nodiscard]] WorkCount without_macs() const {
    return {.elementwise = elementwise, .bytes = bytes};
  }
  bool operator==(const WorkCount&) const = default;
};

struct CountedLayer {
  std::string name;
  std::string short_name;
  std::string type;
  std::size_t depth = 0;
  std::uint64_t calls = 0;
  std::uint64_t params = 0;
  std::array<WorkCount, kPhases.size()> self;
  std::array<WorkCount, kPhases.size()> total;  ///< With the children.
  Memory memory;
  bool complete = true;  ///< No operator without a rule ran in it or its children.
};

struct Counts {
  std::vector<CountedLayer> layers;  ///< The model first, and each parent before its children.
  bool backward = false;
  std::vector<std::string> uncounted;  ///< The operators without a rule.
};

}  // namespace layerwatt
