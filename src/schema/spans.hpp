// The interface that sends a run or trace to the timeline viewers, as tracks of spans. Spans are
// streamed from a source to a sink, since a long run's would not fit in memory.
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

  /// Adds a track for one thread or stream, under the process or device `group`. Returns the number
  /// to put in `Span::track`.
  virtual std::uint32_t track(std::string_view group, std::string_view name) = 0;
  /// Spans may come in any order. Those of one track are nested or disjoint.
  virtual void span(const Span& span) = 0;
  /// A domain's mean watts over `range`. Calls come in time order.
  virtual void power(std::string_view domain, TimeRange range, double watts) = 0;
};

class SpanSource {
 public:
  virtual ~SpanSource() = default;
  /// Sends every track, span and power reading to `sink`. It may be called repeatedly.
  virtual void emit(SpanSink& sink) const = 0;
};

}  // namespace layerwatt
