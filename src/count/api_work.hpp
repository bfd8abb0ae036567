// Work that was counted as it ran, as the C++ API stores it. docs/cpp.md describes the format.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "profile/cost_table.hpp"
#include "schema/run.hpp"

namespace layerwatt::count {

inline constexpr std::string_view kObservedAttachment = "observed";

/// Totals over the run, each without the layer's children.
struct ObservedWork {
  bool launch_times = false;  ///< Layers' seconds are only those of launching work on a device.
  std::map<std::uint32_t, Work> sites;                            ///< By index, where it is known.
  std::map<std::pair<LayerId, std::string>, Operator> operators;  ///< kNoLayer is outside them all.
};

std::string encode(const ObservedWork& work);

/// Fills in the layers' work and the operators, if the run holds them.
void add_observed(const Run& run, ProcessCosts& costs);

}  // namespace layerwatt::count
