// A run or trace as tracks of spans, for the viewers. It is played, not held, as it may be long.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/time.hpp"
#include "schema/site.hpp"

namespace layerwatt {

enum class SpanKind : std::uint8_t {
  step,
  forward,
  backward,
  recompute,
  input,
  outside,  ///< Any other activity or annotation.
  host_operator,
  launch,
  kernel,
  copy,
  collective,
};

constexpr SpanKind span_kind(Phase phase) {
  constexpr std::array kKinds{SpanKind::forward, SpanKind::backward, SpanKind::recompute};
  return kKinds[static_cast<std::size_t>(phase)];
}

/// Times count from the start of the run.
struct Span {
  std::uint32_t track = 0;
  std::uint32_t depth = 0;  ///< The spans of its track that enclose it.
  TimeRange range;
  SpanKind kind = SpanKind::outside;
  std::string_view name;  ///< Valid during the call only.
};

class SpanSink {
 public:
  virtual ~SpanSink() = default;

  /// Opens a thread or stream of a process or device, and gives the number for its spans.
  virtual std::uint32_t track(std::string_view group, std::string_view name) = 0;
  /// In any order. The spans of a track nest or are disjoint.
  virtual void span(const Span& span) = 0;
  /// A domain's mean watts over `range`, in the order of time.
  virtual void power(std::string_view domain, TimeRange range, double watts) = 0;
};

class SpanSource {
 public:
  virtual ~SpanSource() = default;
  /// It can be played any number of times.
  virtual void play(SpanSink& sink) const = 0;
};

}  // namespace layerwatt
