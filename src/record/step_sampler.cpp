#include "record/step_sampler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace layerwatt {
namespace {

constexpr Nanos kLongestStretch = 2 * kSecond;
constexpr double kStretchGrowth = 1.0 / 8;
constexpr int kPassesAwaited = 64;  // A call may have no backward pass at all.
constexpr int kPassesAfter = 2;     // Or several, if its graph is retained.

}  // namespace

void StepSampler::check(double share) {
  if (share > 0 && share <= 1) return;
  throw Error{fmt::format(
      "The sample cannot be {}. Give a share of the steps above 0 and up to 1, such as 0.1.",
      share)};
}

StepSampler::StepSampler(double share) : share_{share} { check(share); }

bool StepSampler::wants(LayerId layer, Nanos time) {
  if (share_ == 1) return true;
  if (by_layer_.size() <= layer) by_layer_.resize(layer + 1);
  Calls& calls = by_layer_[layer];
  if (calls.last_round == round_) start_round(time);
  if (std::exchange(calls.last_round, round_) > 0 && !recording_) return false;
  ++calls.not_recomputed;
  await_backward();
  return true;
}

bool StepSampler::wants_recompute(LayerId layer) {
  if (share_ == 1) return true;
  if (by_layer_.size() <= layer || by_layer_[layer].not_recomputed == 0) return false;
  --by_layer_[layer].not_recomputed;
  return true;
}

void StepSampler::start_round(Nanos time) {
  if (recording_) {
    ++recorded_;
    ++in_stretch_;
  }
  const double owed = (share_ * static_cast<double>(++round_)) - recorded_;
  if (!recording_) {
    recording_ = owed > slack_;
    stretch_start_ = time;
  } else if (owed < 1 && (in_stretch_ >= kStretchGrowth * recorded_ ||
                          time - stretch_start_ >= kLongestStretch)) {
    recording_ = false;
    // Pauses of one length would keep meeting the same part of an epoch.
    slack_ = std::uniform_real_distribution{0.0, 1 - share_}(random_)*std::exchange(in_stretch_, 0);
  }
}

void StepSampler::await_backward() {
  ++awaited_;
  passes_to_follow_ = kPassesAwaited;
}

bool StepSampler::follows_backward() {
  if (share_ == 1 || recording_) return true;
  if (passes_to_follow_ == 0) {
    awaited_ = 0;
    return false;
  }
  --passes_to_follow_;
  return true;
}

void StepSampler::found_in_backward(std::uint64_t calls) {
  if (calls == 0) return;
  awaited_ -= std::min(awaited_, calls);
  passes_to_follow_ = awaited_ > 0 ? kPassesAwaited : kPassesAfter;
}

}  // namespace layerwatt
