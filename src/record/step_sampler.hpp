// Sampling for long jobs: records the layers of only some steps.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "base/time.hpp"
#include "schema/site.hpp"

namespace layerwatt {

/// Chooses the top-level calls whose layers are recorded.
///
/// It decides for whole rounds, and a round ends when a layer is called again. Recorded rounds come
/// in stretches, because a slow counter tells layers apart only while they are recorded without a
/// break. The stretches grow with the run, so that a short one keeps to its share too. A
/// layer's first call is always recorded, so that none goes unseen.
class StepSampler {
 public:
  /// Throws Error unless `share` is above 0 and at most 1.
  static void check(double share);

  explicit StepSampler(double share = 1);

  /// Whether to record this top-level call.
  bool wants(LayerId layer, Nanos time);
  /// Whether to record this top-level recompute: there is one for each recorded call at most.
  bool wants_recompute(LayerId layer);
  /// A call was recorded that may have a backward pass.
  void await_backward();
  /// Whether the backward pass that begins may hold the nodes of a recorded call.
  bool follows_backward();
  /// A pass held the nodes of so many recorded top-level calls.
  void found_in_backward(std::uint64_t calls);

 private:
  struct Calls {
    std::uint64_t last_round = 0;
    std::uint64_t not_recomputed = 0;
  };

  void start_round(Nanos time);

  double share_;
  bool recording_ = true;
  int passes_to_follow_ = 0;
  std::uint64_t awaited_ = 0;
  std::uint64_t round_ = 1;
  std::vector<Calls> by_layer_;
  double recorded_ = 0;  // Rounds, as are the next two.
  double in_stretch_ = 0;
  double slack_ = 0;
  Nanos stretch_start_ = 0;
  std::minstd_rand random_;  // Its own, since the job's generators must stay as they are.
};

}  // namespace layerwatt
