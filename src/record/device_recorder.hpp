// Records when a device, rather than the host, began and ended each span.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "record/device_clock.hpp"
#include "schema/run.hpp"

namespace layerwatt {

/// Times spans on one device. The job queues a stamp at each edge and never waits; another thread
/// reads the stamps once the device has reached them. Each side is for one thread at a time.
class DeviceRecorder {
 public:
  using Lane = std::uint16_t;
  static constexpr std::size_t kDefaultCapacity = std::size_t{1} << 15U;

  explicit DeviceRecorder(std::unique_ptr<DeviceClock> clock,
                          std::size_t capacity = kDefaultCapacity);
  DeviceRecorder(const DeviceRecorder&) = delete;
  DeviceRecorder& operator=(const DeviceRecorder&) = delete;
  ~DeviceRecorder();

  // The job's side.

  /// Opens a span in the stack that `owner` has on `stream`. Nothing if it was dropped; otherwise
  /// the lane takes one `exit`. `adjoins` says that the owner has launched nothing since its last
  /// edge on this device, so that the two may share a stamp.
  std::optional<Lane> enter(Site site, const void* owner, DeviceClock::Stream stream,
                            bool adjoins = false) noexcept;
  /// `time` is the host's, read just before.
  void exit(Lane lane, bool adjoins = false, Nanos time = now()) noexcept;
  /// Whether an adjoining edge would share the latest stamp, and so not call the driver.
  [[nodiscard]] bool can_share(const void* owner, DeviceClock::Stream stream) const noexcept;
  /// Marks the end of a step, behind the work of the latest lane.
  void mark(EventKind kind, std::uint32_t value) noexcept;

  // The reader's side.

  /// Reads the stamps that the device has reached. True if that was all of them.
  bool read();
  /// Moves out the events that nothing can come before any more, in order of time. Gives the time
  /// up to which all are out.
  Nanos take(std::vector<Event>& out);
  [[nodiscard]] bool used() const { return written_.load(std::memory_order_relaxed) > 0; }
  /// Spans that were not timed, or not to their end.
  [[nodiscard]] std::uint64_t dropped() const { return dropped_.load(std::memory_order_relaxed); }

 private:
  struct Slot {
    DeviceClock::Stamp stamp = nullptr;
    bool queued = false;
    bool shares_stamp = false;  ///< That of the slot before it.
    Event event;                ///< With the host's time, which the device's cannot be before.
  };
  struct LaneStack {
    const void* owner = nullptr;
    DeviceClock::Stream stream = 0;
    std::size_t depth = 0;
    std::uint64_t written = 0;  ///< Up to its latest stamp.
  };
  /// What the reader knows of a lane.
  struct LaneState {
    Nanos time = 0;
    std::vector<Site> open;
    bool was_prompt = false;  ///< The device reached its latest stamp as soon as that was queued.
    Nanos starved = 0;        ///< Since the last mark of that.
  };

  [[nodiscard]] bool has_room_for(std::size_t events) const noexcept;
  Lane lane_for(const void* owner, DeviceClock::Stream stream) noexcept;
  bool push(const Event& event, bool shares_stamp) noexcept;
  void set_anchor();
  std::optional<Nanos> since_anchor(const Slot& slot);
  std::optional<Nanos> time_of(const Slot& slot);
  void keep(Event event, Nanos reached);

  std::unique_ptr<DeviceClock> clock_;
  std::vector<Slot> slots_;
  std::atomic<std::uint64_t> written_{0};
  std::atomic<std::uint64_t> read_{0};
  std::atomic<std::uint64_t> dropped_{0};

  std::array<LaneStack, kMaxLanes> stacks_{};
  std::size_t lanes_ = 0;
  std::size_t open_ = 0;
  Lane latest_ = 0;
  Event last_queued_{.lane = kMaxLanes};  // Its lane is `kMaxLanes` if the latest stamp failed.

  DeviceClock::Stamp anchor_ = nullptr;  // A stamp whose time on the host's clock is known.
  DeviceClock::Stamp next_anchor_ = nullptr;
  std::optional<Nanos> anchor_time_;
  std::array<LaneState, kMaxLanes> lane_states_{};
  Nanos last_reached_ = 0;  // The time of the slot that was read last.
  std::vector<Event> ready_;
  Nanos complete_until_ = 0;
};

}  // namespace layerwatt
