#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <unordered_map>

#include "bindings/module_table.hpp"
#include "record/step_sampler.hpp"
#include "session/session.hpp"

namespace layerwatt::python {

namespace nb = nanobind;

/// Turns the calls that Python reports into spans. Every method needs the GIL.
class Capture {
 public:
  /// Gives the number of this thread's next autograd node.
  using NextSequence = Origins::Sequence (*)();

  /// `resolve(module, nested)` binds a module that is not bound yet. `next_sequence` is a callable,
  /// or the address of a NextSequence.
  Capture(std::shared_ptr<Session> session, nb::callable resolve, nb::object next_sequence);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() = default;

  void bind(Token module, Role role, LayerId layer) { modules_.bind({module, role, layer}); }
  void unbind(Token module) { modules_.unbind(module); }

  /// The call's output is wanted: as a loss, or for `tag_outputs`.
  static constexpr unsigned kWantsOutput = 1;
  /// It is a forward call of a layer, inside no other.
  static constexpr unsigned kTopLevel = 2;

  /// Gives those of the flags above that hold.
  [[gnu::flatten]] unsigned enter_module(nb::handle module, nb::handle arguments, nb::handle token);
  void enter_activity(Activity activity, Token token);
  /// Closes the span and whatever was left open in it. An unknown token is ignored.
  [[gnu::flatten]] void leave(Token token);
  void mark(EventKind kind, std::uint32_t value) {
    current().track.mark(kind, value);
    devices.mark(kind, value);
  }
  /// Lets go of Python's objects. Later calls are ignored.
  void close();

  [[nodiscard]] Session& session() { return *session_; }
  ThreadSpans& own() {
    if (const void* const thread = __builtin_thread_pointer(); thread != last_thread_)
      change_thread(thread);
    return *last_spans_;
  }
  /// The spans that this thread's work belongs to.
  ThreadSpans& current();
  [[nodiscard]] ThreadSpans& home() { return *home_; }
  Origins::Sequence next_sequence() { return peek_ != nullptr ? peek_() : ask_next_sequence(); }
  /// `module` and `arguments`, if given, tell on which device the work is.
  void push(ThreadSpans& spans, const Frame& opened, Origins::Sequence next, nb::handle module = {},
            nb::handle arguments = {});
  void pop_to(ThreadSpans& spans, std::size_t depth, Origins::Sequence next);

  /// Set once a node carries the table of the thread that made it.
  bool has_tags = false;
  DeviceMarks devices;
  StepSampler sampler;

 private:
  /// Null if the module is to be passed over.
  const Binding* binding_of(nb::handle module, Token token, const Context& context);
  // What is rare stays out of line, so that the rest takes few lines of the processor's cache.
  [[gnu::noinline]] const Binding* resolve(nb::handle module, Token token, bool nested);
  [[gnu::noinline]] bool is_sampled(Site site);
  [[gnu::noinline]] void abandon(CallRef call);
  [[gnu::noinline]] Origins::Sequence ask_next_sequence();
  [[gnu::noinline]] void change_thread(const void* thread);

  std::shared_ptr<Session> session_;
  nb::object resolve_;
  nb::object next_sequence_;
  NextSequence peek_ = nullptr;
  std::unordered_map<const void*, ThreadSpans> threads_;
  const void* last_thread_ = nullptr;
  ThreadSpans* last_spans_ = nullptr;
  ThreadSpans* home_;
  ModuleTable modules_;
};

inline Token token_of(nb::handle object) { return reinterpret_cast<Token>(object.ptr()); }

}  // namespace layerwatt::python
