// The span stack of a thread that the C++ API observes. It holds the user's scopes, and the spans
// that were inferred around and inside them.
#pragma once

#include "api/core.hpp"
#include "record/span_stack.hpp"

namespace layerwatt::v1::detail {

struct ScopeFrame {
  Site site;
  LayerRecord* layer = nullptr;
  bool scoped = false;                              ///< By the user. Otherwise it is inferred.
  Origins::CallId forward_call = Origins::kNoCall;  ///< Set for a backward span.
  Origins::CallId call = Origins::kNoCall;
  bool recorded = true;
};

class ScopeStack : public SpanStack<ScopeFrame> {
 public:
  using SpanStack::SpanStack;

  /// How many frames there are up to the innermost scope. Inference leaves those alone.
  [[nodiscard]] std::size_t floor() const {
    std::size_t depth = frames_.size();
    while (depth > 0 && !frames_[depth - 1].scoped) --depth;
    return depth;
  }

  void push(const ScopeFrame& frame, NextSequence next) {
    open(frame, next, std::nullopt, [](ScopeFrame&) {});
  }
  void pop_to(std::size_t depth, NextSequence next) {
    close_to(depth, next, [](const ScopeFrame&) {});
  }
  /// Outside the user's scopes, nothing shows that a layer is still at work between two of its
  /// operators, so that time is "other".
  void pause_unless_scoped() {
    if (floor() == 0) pause();
  }
};

}  // namespace layerwatt::v1::detail
