// Who owns backward work. The rule is the same on every route:
//
//   1. An autograd node belongs to the innermost call of a layer during which it was made.
//   2. A node that adds to a parameter's gradient has no number, and goes with the node before it.
//      If that is a compiled graph, live capture gives it to the layer that uses the parameter.
//   3. A call has a backward pass once any node of its own, or of a call inside it, has run.
//   4. A layer that is called during a backward pass is being recomputed.
//
// Live capture and the C++ API look nodes up here. count/model_counter.cpp and trace/frames.cpp
// apply the rule to what they have instead: the nodes of one whole call, and a trace's links
// between events.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "record/device_clock.hpp"
#include "schema/site.hpp"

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
    Sequence begin = 0;
    Sequence end = 0;
    CallId parent = kNoCall;
    Site site;
    /// Then `key` is those MACs, by the user's rule. Otherwise it is the key of the call's work, or
    /// 0 if that may differ each time.
    bool has_backward_macs = false;
    std::uint64_t key = 0;
    std::optional<DevicePlace> place;  ///< Autograd runs a node on the stream of its forward call.
  };

  /// `capacity` is a power of two.
  explicit Origins(std::size_t capacity = std::size_t{1} << 18U) : capacity_{capacity} {}

  CallId open(Site site, CallId parent, Sequence next, std::optional<DevicePlace> on_device = {}) {
    if (end_ - first_ == capacity_) ++first_;
    const std::size_t place = place_of(end_);
    if (place == calls_.size()) calls_.emplace_back();
    calls_[place] = {next, kOpen, parent, site, false, 0, on_device};
    return end_++;
  }

  void close(CallId id, Sequence next) {
    if (find(id) == nullptr) return;
    Call& call = calls_[place_of(id)];
    call.end = next;
    if (call.begin == next && id + 1 == end_) --end_;  // It made no node.
  }

  /// Closes a call at the latest number known.
  void abandon(CallId id) { close(id, first_ == end_ ? 0 : at(end_ - 1).begin); }

  /// The call, or null if it is forgotten.
  [[nodiscard]] const Call* find(CallId id) const {
    return id >= first_ && id < end_ ? &at(id) : nullptr;
  }
  /// Only for a call that is not forgotten.
  Call& edit(CallId id) { return calls_[place_of(id)]; }
  /// The innermost call that made the node, or kNoCall.
  [[nodiscard]] CallId owner(Sequence node) const;
  /// Whether the node is too old to have an owner.
  [[nodiscard]] bool forgotten(Sequence node) const;

 private:
  /// The last call that began at or before the node.
  [[nodiscard]] CallId latest_before(Sequence node) const;
  [[nodiscard]] std::size_t place_of(CallId id) const { return id & (capacity_ - 1); }
  [[nodiscard]] const Call& at(CallId id) const { return calls_[place_of(id)]; }

  std::size_t capacity_;
  CallId first_ = 0;
  CallId end_ = 0;
  mutable CallId last_found_ = kNoCall;
  // A ring, in order of entry and so of `begin`. Small blocks that lived long would scatter the
  // job's own allocations, which slows it.
  std::vector<Call> calls_;
};

}  // namespace layerwatt
