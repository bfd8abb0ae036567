#pragma once

#include <cstdint>
#include <vector>

#include "bindings/device_marks.hpp"
#include "record/origins.hpp"
#include "record/recorder.hpp"

namespace layerwatt::python {

/// Names an open span: the address of an object that lives as long as the call does.
using Token = std::uintptr_t;

/// A call, in the table of the thread that made it.
struct CallRef {
  const Origins* table = nullptr;
  Origins::CallId id = Origins::kNoCall;

  bool operator==(const CallRef&) const = default;
};

/// What the spans around a frame, and its own, mean for the calls inside it.
struct Context {
  LayerId layer = kNoLayer;  ///< The innermost.
  Token backward = 0;        ///< The innermost backward pass, if any.
  bool busy = false;         ///< Some span is being recorded.
  bool sealed = false;       ///< In input or loss, whose modules are no part of a model.
  bool unsampled = false;

  [[nodiscard]] bool nested() const { return layer != kNoLayer || sealed; }
};

struct Frame {
  Token token = 0;
  Site site;
  bool recorded = true;  ///< Otherwise it only marks a place, or owns autograd nodes.
  bool wrapper = false;  ///< It stands for a layer that it is about to call.
  CallRef replays;       ///< For a backward span, the call whose nodes it runs.
  CallRef call;
  Context context;
  DeviceSpan on_device;
};

/// One thread's open spans. The GIL guards it.
struct ThreadSpans {
  explicit ThreadSpans(Recorder& recorder) : track{recorder} { frames.reserve(64); }

  [[nodiscard]] Context context() const {
    return frames.empty() ? Context{} : frames.back().context;
  }

  Track track;
  Origins origins;
  std::vector<Frame> frames;
  /// For one of autograd's workers, the thread that it last worked for. It carries on that
  /// thread's spans while that is in a backward pass.
  ThreadSpans* serves = nullptr;
  /// No node from this number on has been given a hook that stays.
  Origins::Sequence unhooked_from = Origins::kOpen;
  bool ran_forward = false;
  bool ran_backward = false;
};

}  // namespace layerwatt::python
