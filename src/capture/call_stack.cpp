#include "capture/call_stack.hpp"

namespace layerwatt::capture {

Context Context::inside(Site site) const {
  Context inner = *this;
  inner.busy = true;
  if (site.is_layer()) {
    inner.layer = site.layer();
    inner.charged = site;
    const bool is_recomputing =
        charged.is_layer() && charged.phase() == Phase::recompute && keeper != kNoLayer;
    const bool starts_recompute = site.phase() == Phase::recompute && !is_recomputing;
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

Frame& CallStack::push(const Frame& frame, NextSequence next, const DeviceStart& start) {
  if (!start.adjoins) stamped_ = nullptr;
  return open(frame, next, start.place, [&](Frame& pushed) {
    if (!start.place) return;
    pushed.on_device = devices_->enter(frame.site, this, start, stamped_);
    stamped_ = pushed.on_device.recorder;
  });
}

void CallStack::pop_to(std::size_t depth, Origins::Sequence next,
                       const std::optional<DeviceMemory>& memory) {
  stamped_ = nullptr;
  close_to(depth, next, [&](const Frame& frame) {
    if (frame.on_device.recorder == nullptr) return;
    devices_->exit(frame.site, frame.on_device, memory, stamped_, track().latest());
    stamped_ = frame.on_device.recorder;
  });
}

void CallStack::forget_work() {
  if (frames_.empty() || frames_.back().key == 0) return;
  Frame& frame = frames_.back();
  frame.known = false;
  frame.key = 0;
  if (origins().find(frame.call) != nullptr) origins().edit(frame.call).key = 0;
}

}  // namespace layerwatt::capture
