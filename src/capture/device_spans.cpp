#include "capture/device_spans.hpp"

#include <algorithm>
#include <bit>
#include <string>

namespace layerwatt::capture {

void DeviceSpans::watch(SessionDevices& devices, std::shared_ptr<DeviceProbe> probe) {
  devices_ = &devices;
  probe_ = std::move(probe);
}

void DeviceSpans::add(int ordinal) {
  const std::scoped_lock lock{mutex_};
  if (devices_ == nullptr || recorders_.contains(ordinal)) return;
  recorders_[ordinal] =
      devices_->add({cuda_uuid(ordinal), "cuda:" + std::to_string(ordinal)}, cuda_clock(ordinal));
}

void DeviceSpans::close() {
  const std::scoped_lock lock{mutex_};
  devices_ = nullptr;
  recorders_.clear();
}

DeviceStart DeviceSpans::locate(Site site, Caller caller) {
  active_ = active_ || probe_->active();
  if (!active_ || site == Activity::profiler) return {};
  DeviceStart start{probe_->locate(caller)};
  if (start.place && site.is_layer()) {
    // Reading the allocator's figures is slow, so it is done in calls 1, 2, 4, 8 and so on.
    calls_.resize(std::max<std::size_t>(calls_.size(), site.index() + 1));
    if (std::has_single_bit(++calls_[site.index()])) start.memory = memory(start.place->device);
  }
  return start;
}

DeviceSpan DeviceSpans::enter(Site site, const void* owner, const DeviceStart& start,
                              const DeviceRecorder* stamped) {
  const auto let_go = [&] {
    if (start.unblocked != nullptr) start.unblocked->let_go();
  };
  std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock) {  // Its holder may be blocked in the driver.
    let_go();
    lock.lock();
  }
  const auto found = recorders_.find(start.place->device);
  if (found == recorders_.end() || found->second == nullptr) return {};
  const bool shares = found->second == stamped && stamped->can_share(owner, start.place->stream);
  if (!shares) let_go();
  const auto lane = found->second->enter(site, owner, start.place->stream, shares);
  if (!lane) return {};
  return {found->second, *lane, start.place, site.is_layer() ? start.memory : std::nullopt};
}

void DeviceSpans::exit(Site site, const DeviceSpan& span, const std::optional<DeviceMemory>& after,
                       const DeviceRecorder* stamped, Nanos time) {
  const std::scoped_lock lock{mutex_};
  if (devices_ == nullptr) return;
  span.recorder->exit(span.lane, span.recorder == stamped, time);
  if (!span.memory || !after || after->device != span.memory->device) return;
  const std::uint64_t inside = after->peak > span.memory->peak ? after->peak : 0;
  devices_->note_peak(site, std::max({span.memory->allocated, after->allocated, inside}));
}

void DeviceSpans::mark(EventKind kind, std::uint32_t value) {
  const std::scoped_lock lock{mutex_};
  for (const auto& [ordinal, recorder] : recorders_) {
    if (recorder != nullptr) recorder->mark(kind, value);
  }
}

}  // namespace layerwatt::capture
