// Instants and durations, in nanoseconds.
#pragma once

#include <chrono>
#include <cstdint>

namespace layerwatt {

/// An instant on the host's monotonic clock, or a duration.
using Nanos = std::int64_t;

inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;

inline Nanos now() noexcept {
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

constexpr double to_seconds(Nanos duration) { return static_cast<double>(duration) / 1e9; }
constexpr Nanos to_nanos(double seconds) { return static_cast<Nanos>(seconds * 1e9); }

struct TimeRange {
  Nanos begin = 0;
  Nanos end = 0;

  [[nodiscard]] constexpr Nanos length() const { return end - begin; }
};

}  // namespace layerwatt
