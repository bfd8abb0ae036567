#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "model/site.hpp"
#include "model/time.hpp"

namespace layerwatt {

/// Chooses the top-level calls whose layers are recorded.
///
/// It decides for whole rounds, and a round ends when a layer is called again. Recorded rounds come
/// in stretches, because a slow counter tells layers apart only while they are recorded without a
/// break. The stretches grow with the run, so that a short one keeps to its share too.
class StepSampler {
 public:
  /// Throws Error unless `share` is above 0 and at most 1.
  static void check(double share);

  explicit StepSampler(double share = 1);

  /// Whether to record this top-level call.
  bool wants(LayerId layer, Nanos time);
  /// Something other than a layer was recorded that has a backward pass.
  void note_recorded() { passes_to_follow_ = kPassesFollowed; }
  /// Whether the backward pass that begins may hold the nodes of a recorded call.
  bool follows_backward();

 private:
  static constexpr int kPassesFollowed = 4;  // A GAN runs two or three after its generator's call.

  void start_round(Nanos time);

  double share_;
  bool recording_ = true;
  int passes_to_follow_ = 0;
  std::uint64_t round_ = 1;
  std::vector<std::uint64_t> last_round_;  // By layer.
  double recorded_ = 0;                    // Rounds, as are the next two.
  double in_stretch_ = 0;
  double slack_ = 0;
  Nanos stretch_start_ = 0;
  std::minstd_rand random_;  // Its own, since the job's generators must stay as they are.
};

}  // namespace layerwatt
