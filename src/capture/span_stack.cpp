#include "capture/span_stack.hpp"

#include <algorithm>

namespace layerwatt::capture {

Context Context::inside(Site site) const {
  Context inner = *this;
  inner.busy = true;
  if (site.is_layer()) {
    inner.layer = site.layer();
    inner.charged = site;
    const bool starts_recompute =
        site.phase() == Phase::recompute &&
        !(charged.is_layer() && charged.phase() == Phase::recompute && keeper != kNoLayer);
    if (site.phase() == Phase::backward || starts_recompute) inner.keeper = site.layer();
    return inner;
  }
  const bool is_loss = site == Activity::loss || site == Activity::criterion;
  inner.sealed = sealed || is_loss || site == Activity::input;
  inner.unsampled = unsampled || site == Activity::unsampled;
  // A loss or a collective inside a layer is still that layer's work.
  if (!is_loss && site != Activity::criterion_backward && site != Activity::collective) {
    inner.charged = {};
  }
  return inner;
}

Frame& SpanStack::push(const Frame& frame, Next next, const DeviceStart& start) {
  resume();
  const Origins::CallId parent = frames_.empty() ? Origins::kNoCall : frames_.back().call;
  Frame& pushed = frames_.emplace_back(frame);
  if (next) pushed.call = origins_.open(frame.site, parent, *next, start.place);
  if (!frame.recorded) return pushed;
  if (start.place) pushed.on_device = devices_->enter(frame.site, this, start);
  track_.enter(frame.site);
  return pushed;
}

void SpanStack::pop_to(std::size_t depth, Origins::Sequence next,
                       const std::optional<DeviceMemory>& memory) {
  resume();
  for (; frames_.size() > depth; frames_.pop_back()) {
    const Frame& frame = frames_.back();
    if (frame.recorded) track_.exit();
    if (frame.on_device.recorder != nullptr) devices_->exit(frame.site, frame.on_device, memory);
    origins_.close(frame.call, next);
  }
}

void SpanStack::forget_work() {
  if (frames_.empty() || frames_.back().key == 0) return;
  Frame& frame = frames_.back();
  frame.known = false;
  frame.key = 0;
  if (origins_.find(frame.call) != nullptr) origins_.edit(frame.call).key = 0;
}

void SpanStack::pause() {
  if (paused_ || std::ranges::none_of(frames_, &Frame::recorded)) return;
  paused_ = true;
  track_.enter(Activity::other);
}

}  // namespace layerwatt::capture
