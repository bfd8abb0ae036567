#include "record/step_sampler.hpp"

#include <fmt/format.h>

#include <utility>

#include "model/error.hpp"

namespace layerwatt {
namespace {

constexpr Nanos kLongestStretch = 2 * kSecond;
constexpr double kStretchGrowth = 1.0 / 8;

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
  if (last_round_.size() <= layer) last_round_.resize(layer + 1);
  if (last_round_[layer] == round_) start_round(time);
  last_round_[layer] = round_;
  if (recording_) note_recorded();
  return recording_;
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

bool StepSampler::follows_backward() {
  if (share_ == 1 || recording_) return true;
  if (passes_to_follow_ == 0) return false;
  --passes_to_follow_;
  return true;
}

}  // namespace layerwatt
