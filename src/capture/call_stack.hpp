// The span stack of a thread that Python's capture follows. Beside each span it keeps what counting
// and device timing need to know of the call.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "capture/device_spans.hpp"
#include "record/span_stack.hpp"
#include "schema/counts.hpp"

namespace layerwatt::capture {

/// Names an open span: the address of an object that lives as long as the call does.
using Token = std::uintptr_t;

/// A call, in the table of the thread that made it.
struct CallRef {
  std::uint64_t thread = 0;
  Origins::CallId id = Origins::kNoCall;

  auto operator<=>(const CallRef&) const = default;
};

/// What the spans around a frame, and its own, mean for the work inside it.
struct Context {
  LayerId layer = kNoLayer;  ///< The innermost.
  Site charged;              ///< Whose operators these are, if it is a layer.
  bool in_backward = false;
  bool busy = false;    ///< Some span is being recorded.
  bool sealed = false;  ///< In input or loss, whose modules are no part of a model.
  bool unsampled = false;
  /// A user's rule stands for the MACs of the forward pass, or of the backward one.
  bool forward_replaced = false;
  bool backward_replaced = false;
  /// In a backward pass: the top-level call that it is going through, and the layer that kept the
  /// tensors which it reads. While a block is recomputed, that is the block.
  CallRef top_call;
  LayerId top_layer = kNoLayer;
  LayerId keeper = kNoLayer;

  [[nodiscard]] bool nested() const { return layer != kNoLayer || sealed; }
  [[nodiscard]] bool replaced(Phase phase) const {
    return phase == Phase::backward ? backward_replaced : forward_replaced;
  }
  /// The context inside a span of the site.
  [[nodiscard]] Context inside(Site site) const;
};

struct Frame {
  enum class Kind : std::uint8_t {
    call,      ///< Of a module, or an activity.
    pass,      ///< It marks where a backward pass begins.
    backward,  ///< Autograd is running the nodes that `origin` made.
    function,  ///< A checkpointed function runs again, outside any module.
    gradient,  ///< A gradient from a compiled graph is added to its parameter's.
  };

  Token token = 0;
  Site site;
  Kind kind = Kind::call;
  bool recorded = true;    ///< Otherwise it only marks a place, or owns autograd nodes.
  bool wrapper = false;    ///< It stands for a layer that it is about to call.
  bool top_level = false;  ///< It is a forward call of a layer, inside no other.
  bool known = false;      ///< `work` is what it will do, so its operators are not watched.
  /// If not 0, every call with this key does the same work. Unless that is known, `work` sums it.
  std::uint64_t key = 0;
  WorkCount work;
  std::size_t functions = 0;  ///< The autograd functions that were running when it began.
  CallRef origin;
  Origins::CallId call = Origins::kNoCall;
  Context context;
  DeviceSpan on_device;
};

class CallStack : public SpanStack<Frame> {
 public:
  CallStack(Recorder& recorder, DeviceSpans& devices) : SpanStack{recorder}, devices_{&devices} {}

  [[nodiscard]] const Context& context() const {
    static constexpr Context kOutside;
    return frames_.empty() ? kOutside : frames_.back().context;
  }

  /// How many frames lie below the innermost one with the token, or all if none has it.
  [[nodiscard]] std::size_t depth_of(Token token) const {
    for (std::size_t depth = frames_.size(); depth-- > 0;) {
      if (frames_[depth].token == token) return depth;
    }
    return frames_.size();
  }

  /// The frame comes with its context.
  Frame& push(const Frame& frame, NextSequence next, const DeviceStart& start = {});
  /// `memory` is the device's, if it has just been read.
  void pop_to(std::size_t depth, Origins::Sequence next,
              const std::optional<DeviceMemory>& memory = {});
  /// Has the rest of the innermost call's operators watched, and its nodes too. Only a container
  /// can be known and get here, and it has done no work so far.
  void forget_work();
  /// Closes the innermost span if it is a checkpointed function's.
  void end_function() {
    if (!frames_.empty() && frames_.back().kind == Frame::Kind::function) {
      pop_to(frames_.size() - 1, 0);
    }
  }

 private:
  DeviceSpans* devices_;
  const DeviceRecorder* stamped_ = nullptr;  // It has the latest of a series of adjoining edges.
};

}  // namespace layerwatt::capture
