#pragma once

#include <cstdint>
#include <deque>

#include "model/site.hpp"

namespace layerwatt {

/// Which call made each autograd node. Autograd numbers a thread's nodes as it makes them, so the
/// numbers at a call's entry and exit enclose its nodes. Only recent calls are remembered.
class Origins {
 public:
  using CallId = std::uint64_t;
  using Sequence = std::uint64_t;
  static constexpr CallId kNoCall = UINT64_MAX;
  static constexpr Sequence kOpen = UINT64_MAX;

  struct Call {
    Sequence begin;
    Sequence end;
    CallId parent;
    Site site;
  };

  explicit Origins(std::size_t capacity = std::size_t{1} << 18U) : capacity_{capacity} {}

  CallId open(Site site, CallId parent, Sequence next);
  void close(CallId id, Sequence next);
  /// Closes a call at the latest number known.
  void abandon(CallId id) { close(id, calls_.empty() ? 0 : calls_.back().begin); }

  /// The call, or null if it is forgotten.
  [[nodiscard]] const Call* find(CallId id) const;
  /// The innermost call that made the node, or kNoCall.
  [[nodiscard]] CallId owner(Sequence node) const;
  /// Whether the node is too old to have an owner.
  [[nodiscard]] bool forgotten(Sequence node) const;
  /// A copy that holds the call and those after it.
  [[nodiscard]] Origins since(CallId id) const;

 private:
  std::size_t capacity_;
  CallId first_ = 0;
  std::deque<Call> calls_;  // In order of entry, and so of `begin`.
};

}  // namespace layerwatt
