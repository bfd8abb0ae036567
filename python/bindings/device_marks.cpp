#include "bindings/device_marks.hpp"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <bit>
#include <string>

namespace layerwatt::python {

void DeviceMarks::watch(SessionDevices& devices, nb::object probe) {
  devices_ = &devices;
  probe_ = std::move(probe);
}

void DeviceMarks::add(int ordinal) {
  if (!probe_ || recorders_.contains(ordinal)) return;
  recorders_[ordinal] =
      devices_->add({cuda_uuid(ordinal), "cuda:" + std::to_string(ordinal)}, cuda_clock(ordinal));
}

void DeviceMarks::close() {
  probe_.reset();
  recorders_.clear();
}

DeviceSpan DeviceMarks::locate(Site site, const void* owner, nb::handle module,
                               nb::handle arguments) {
  const nb::object probe = probe_;  // Python may let another thread close the capture.
  active_ = active_ || nb::cast<bool>(probe.attr("active")());
  if (!active_ || site == Activity::profiler) return {};
  const nb::object place =
      probe.attr("locate")(module ? module : nb::none(), arguments ? arguments : nb::none());
  if (place.is_none()) return {};
  const auto [device, stream] = nb::cast<std::pair<int, DeviceClock::Stream>>(place);

  DeviceSpan span{.device = device};
  if (site.is_layer()) {
    // Reading the allocator's figures is slow, so it is done in calls 1, 2, 4, 8 and so on.
    calls_.resize(std::max<std::size_t>(calls_.size(), site.index() + 1));
    if (std::has_single_bit(++calls_[site.index()])) span.memory = read_memory(device);
  }
  const auto found = recorders_.find(device);
  if (found == recorders_.end() || found->second == nullptr) return span;
  if (const auto lane = found->second->enter(site, owner, stream)) {
    span.recorder = found->second;
    span.lane = *lane;
  }
  return span;
}

void DeviceMarks::exit(Site site, const DeviceSpan& span) {
  if (!probe_) return;
  if (span.recorder != nullptr) span.recorder->exit(span.lane);
  const auto after = span.memory ? read_memory(span.device) : std::nullopt;
  if (!after) return;
  const std::uint64_t inside = after->peak > span.memory->peak ? after->peak : 0;
  devices_->note_peak(site.layer(), std::max({span.memory->allocated, after->allocated, inside}));
}

void DeviceMarks::mark(EventKind kind, std::uint32_t value) {
  for (const auto& [ordinal, recorder] : recorders_) {
    if (recorder != nullptr) recorder->mark(kind, value);
  }
}

std::optional<DeviceMemory> DeviceMarks::read_memory(int device) const {
  const nb::object probe = probe_;
  const nb::object figures = probe ? probe.attr("memory")(device) : nb::none();
  if (figures.is_none()) return std::nullopt;
  const auto [allocated, peak] = nb::cast<std::pair<std::uint64_t, std::uint64_t>>(figures);
  return DeviceMemory{allocated, peak};
}

}  // namespace layerwatt::python
