#pragma once

#include "model/profile.hpp"

namespace layerwatt::count {

/// Fills in what follows from the cost of the work. Without all its MACs, or time, that stays
/// unknown.
inline void set_rates(Work& work, const Cost& cost) {
  if (work.complete != false && work.macs > 0 && cost.seconds > 0) {
    work.gflops_per_second = 2 * work.macs / 1e9 / cost.seconds;
    if (cost.energy) work.joules_per_gmac = cost.energy->joules * 1e9 / work.macs;
  }
}

}  // namespace layerwatt::count
