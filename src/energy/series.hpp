// One layer's calls in time order, as TensorBoard and the GATorch interface show them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/statistics.hpp"
#include "schema/profile.hpp"

namespace layerwatt {

/// The forward and then the backward site of each layer. kNoLayer is the attached loss module.
std::vector<Site> sites_of(std::span<const LayerId> layers);

/// The passes of one layer, in order.
class Series {
 public:
  struct Side {
    std::vector<Pass> passes;
    std::optional<double> sum = 0;  ///< Unknown if any pass is.

    [[nodiscard]] std::optional<double> mean() const {
      return sum && !passes.empty() ? std::optional{*sum / static_cast<double>(passes.size())}
                                    : sum;
    }
  };

  void append(std::span<const Pass> more_forward, std::span<const Pass> more_backward);
  /// Each forward pass with the backward passes that followed from it.
  [[nodiscard]] std::vector<Pass> totals() const;

  Side forward;
  Side backward;
};

}  // namespace layerwatt
