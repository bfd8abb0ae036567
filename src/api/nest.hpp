#pragma once

#include <vector>

#include "api/core.hpp"
#include "record/origins.hpp"

namespace layerwatt::v1::detail {

/// An observed thread's open spans: the user's scopes, and those that were inferred around and
/// inside them. It remembers which of them made each autograd node.
class Nest {
 public:
  struct Frame {
    Site site;
    LayerRecord* layer = nullptr;
    bool scoped = false;                         ///< By the user. Otherwise it is inferred.
    Origins::CallId replays = Origins::kNoCall;  ///< For a backward span, the call that it undoes.
    Origins::CallId call = Origins::kNoCall;
  };
  /// Autograd's next number, or empty on a thread that numbers its nodes apart.
  using Next = std::optional<Origins::Sequence>;

  explicit Nest(Recorder& recorder) : track_{recorder} {}

  [[nodiscard]] const std::vector<Frame>& frames() const { return frames_; }
  [[nodiscard]] const Origins& origins() const { return origins_; }
  /// How many frames there are up to the innermost scope, which inference leaves alone.
  [[nodiscard]] std::size_t floor() const;

  void push(Frame frame, Next next);
  void pop_to(std::size_t depth, Next next);
  /// Outside the user's scopes nothing says that a layer is still at work between its operators, so
  /// that time is "other", until `resume` or the next change.
  void pause();
  void resume();

 private:
  Track track_;
  Origins origins_;
  std::vector<Frame> frames_;
  bool paused_ = false;
};

}  // namespace layerwatt::v1::detail
