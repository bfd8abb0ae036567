#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <unordered_map>

#include "bindings/thread_spans.hpp"
#include "session/session.hpp"

namespace layerwatt::python {

namespace nb = nanobind;

/// What a call of a module means.
enum class Role : std::uint8_t {
  layer,
  wrapper,  ///< The same as the layer that it wraps.
  loss,
  criterion,  ///< The loss module that the user named, whose results are kept.
  foreign,    ///< No part of the model. Inside a layer it is that layer's work.
  guest,      ///< Seen only inside other work so far; to be looked at again if called on its own.
};

/// Turns the calls that Python reports into spans. Every method needs the GIL.
class Capture {
 public:
  /// `resolve(module, nested)` binds a module that is not bound yet. `next_sequence()` gives the
  /// number of the next autograd node of this thread.
  Capture(std::shared_ptr<Session> session, nb::callable resolve, nb::callable next_sequence);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() = default;

  void bind(Token module, Role role, LayerId layer) { modules_[module] = {role, layer}; }
  void unbind(Token module) { modules_.erase(module); }

  /// The call's output is wanted: as a loss, or for `tag_outputs`.
  static constexpr unsigned kWantsOutput = 1;
  /// It is a forward call of a layer, inside no other.
  static constexpr unsigned kTopLevel = 2;

  /// Gives those of the flags above that hold.
  unsigned enter_module(nb::handle module, nb::handle arguments, nb::handle token);
  void enter_activity(Activity activity, Token token);
  /// Closes the span and whatever was left open in it. An unknown token is ignored.
  void leave(Token token);
  void mark(EventKind kind, std::uint32_t value) {
    current().track.mark(kind, value);
    devices.mark(kind, value);
  }
  /// Lets go of Python's objects. Later calls are ignored.
  void close();

  [[nodiscard]] Session& session() { return *session_; }
  ThreadSpans& own();
  /// The spans that this thread's work belongs to.
  ThreadSpans& current();
  [[nodiscard]] ThreadSpans& home() { return *home_; }
  Origins::Sequence next_sequence();
  /// `module` and `arguments`, if given, tell on which device the work is.
  void push(ThreadSpans& spans, Frame frame, Origins::Sequence next, nb::handle module = {},
            nb::handle arguments = {});
  void pop_to(ThreadSpans& spans, std::size_t depth, Origins::Sequence next);

  /// Set once a node carries the table of the thread that made it.
  bool has_tags = false;
  DeviceMarks devices;

 private:
  struct Binding {
    Role role;
    LayerId layer;
  };

  std::shared_ptr<Session> session_;
  nb::object resolve_;
  nb::object next_sequence_;
  std::unordered_map<Token, Binding> modules_;
  std::unordered_map<unsigned long, ThreadSpans> threads_;
  unsigned long last_thread_ = 0;
  ThreadSpans* last_spans_ = nullptr;
  ThreadSpans* home_;
};

inline Token token_of(nb::handle object) { return reinterpret_cast<Token>(object.ptr()); }

}  // namespace layerwatt::python
