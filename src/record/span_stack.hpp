// One thread's open spans. It writes their edges to the recorder, and remembers which of them made
// each autograd node. Python's capture and the C++ API both build on it.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "record/origins.hpp"
#include "record/recorder.hpp"

namespace layerwatt {

/// The number of this thread's next autograd node. Without it, a span owns no nodes.
using NextSequence = std::optional<Origins::Sequence>;

/// `Frame` is what its user keeps of an open span. It has a `site`, a `call` for the stack to fill
/// in, and `recorded`, which is false for a frame that only marks a place or owns autograd nodes.
template <typename Frame>
class SpanStack {
 public:
  explicit SpanStack(Recorder& recorder) : track_{recorder} { frames_.reserve(32); }

  [[nodiscard]] std::vector<Frame>& frames() { return frames_; }
  [[nodiscard]] const std::vector<Frame>& frames() const { return frames_; }
  [[nodiscard]] Origins& origins() { return origins_; }
  [[nodiscard]] Track& track() { return track_; }

  /// Charges the thread's time to "other" until `resume`, or until a span opens or closes.
  void pause() {
    if (paused_ || std::ranges::none_of(frames_, &Frame::recorded)) return;
    paused_ = true;
    track_.enter(Activity::other);
  }
  void resume() {
    if (std::exchange(paused_, false)) track_.exit();
  }

 protected:
  /// `before_entry` gets a recorded frame just before its span starts on the host.
  Frame& open(const Frame& frame, NextSequence next, std::optional<DevicePlace> place,
              auto before_entry) {
    resume();
    const Origins::CallId parent = frames_.empty() ? Origins::kNoCall : frames_.back().call;
    Frame& pushed = frames_.emplace_back(frame);
    if (next) pushed.call = origins_.open(frame.site, parent, *next, place);
    if (!frame.recorded) return pushed;
    before_entry(pushed);
    track_.enter(frame.site);
    return pushed;
  }

  /// Closes spans until `depth` are left. `after_exit` gets each frame as its span ends.
  void close_to(std::size_t depth, NextSequence next, auto after_exit) {
    resume();
    for (; frames_.size() > depth; frames_.pop_back()) {
      const Frame& frame = frames_.back();
      if (frame.recorded) track_.exit();
      after_exit(frame);
      if (next) {
        origins_.close(frame.call, *next);
      } else {
        origins_.abandon(frame.call);
      }
    }
  }

  std::vector<Frame> frames_;

 private:
  Track track_;
  Origins origins_;
  bool paused_ = false;
};

}  // namespace layerwatt
