#include "api/nest.hpp"

#include <utility>

namespace layerwatt::v1::detail {

std::size_t Nest::floor() const {
  std::size_t depth = frames_.size();
  while (depth > 0 && !frames_[depth - 1].scoped) --depth;
  return depth;
}

void Nest::push(Frame frame, Next next) {
  resume();
  const Origins::CallId parent = frames_.empty() ? Origins::kNoCall : frames_.back().call;
  if (next) frame.call = origins_.open(frame.site, parent, *next);
  frames_.push_back(frame);
  track_.enter(frame.site);
}

void Nest::pop_to(std::size_t depth, Next next) {
  resume();
  for (; frames_.size() > depth; frames_.pop_back()) {
    track_.exit();
    if (next) {
      origins_.close(frames_.back().call, *next);
    } else {
      origins_.abandon(frames_.back().call);
    }
  }
}

void Nest::pause() {
  if (paused_ || frames_.empty() || floor() > 0) return;
  paused_ = true;
  track_.enter(layerwatt::Activity::other);
}

void Nest::resume() {
  if (std::exchange(paused_, false)) track_.exit();
}

}  // namespace layerwatt::v1::detail
