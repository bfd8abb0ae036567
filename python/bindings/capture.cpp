#include "bindings/capture.hpp"

namespace layerwatt::python {

Capture::Capture(std::shared_ptr<Session> session, nb::callable resolve, nb::callable next_sequence)
    : session_{std::move(session)},
      resolve_{std::move(resolve)},
      next_sequence_{std::move(next_sequence)},
      home_{&own()} {}

ThreadSpans& Capture::own() {
  const unsigned long thread = PyThread_get_thread_ident();
  if (last_spans_ == nullptr || thread != last_thread_) {
    last_thread_ = thread;
    last_spans_ = &threads_.try_emplace(thread, session_->recorder()).first->second;
  }
  return *last_spans_;
}

ThreadSpans& Capture::current() {
  ThreadSpans& spans = own();
  if (spans.serves != nullptr && !spans.serves->context().backward) spans.serves = nullptr;
  return spans.serves != nullptr ? *spans.serves : spans;
}

Origins::Sequence Capture::next_sequence() {
  return next_sequence_ ? nb::cast<Origins::Sequence>(next_sequence_()) : 0;
}

unsigned Capture::enter_module(nb::handle module, nb::handle arguments, nb::handle token) {
  if (!resolve_) return 0;
  ThreadSpans& spans = current();
  const Context context = spans.context();
  const bool nested = context.layer != kNoLayer || context.sealed;
  auto found = modules_.find(token_of(module));
  if (found == modules_.end() || (found->second.role == Role::guest && !nested)) {
    const nb::object resolve = resolve_;  // Another thread may close the capture meanwhile.
    resolve(module, nested);
    found = modules_.find(token_of(module));
    if (found == modules_.end()) return 0;
  }

  const auto [role, layer] = found->second;
  Frame frame{.token = token_of(token), .wrapper = role == Role::wrapper};
  if (role == Role::layer || role == Role::wrapper) {
    frame.site = {layer, context.backward ? Phase::recompute : Phase::forward};
    if (context.layer == layer && spans.frames.back().wrapper) return 0;
  } else if (role == Role::loss || role == Role::criterion) {
    frame.site = role == Role::loss || context.backward ? Activity::loss : Activity::criterion;
  } else if (nested) {
    return 0;
  } else {
    frame.recorded = false;
  }
  own().ran_forward = true;
  push(spans, frame, next_sequence(), module, arguments);
  if (frame.site == Activity::criterion) return kWantsOutput;
  const bool outermost = frame.recorded && !context.backward && context.layer == kNoLayer;
  const bool travels = outermost && !nested && &spans != home_ && !spans.ran_backward;
  return (travels ? kWantsOutput : 0) | (outermost && frame.site.is_layer() ? kTopLevel : 0);
}

void Capture::enter_activity(Activity activity, Token token) {
  if (!resolve_) return;
  ThreadSpans& spans = current();
  // A compiled function inside a layer is that layer's work.
  if (activity == Activity::compiled && spans.context().busy) return;
  push(spans, {.token = token, .site = activity}, next_sequence());
}

void Capture::leave(Token token) {
  ThreadSpans& spans = current();
  for (std::size_t depth = spans.frames.size(); depth-- > 0;) {
    if (spans.frames[depth].token != token) continue;
    pop_to(spans, depth, next_sequence());
    return;
  }
}

void Capture::push(ThreadSpans& spans, Frame frame, Origins::Sequence next, nb::handle module,
                   nb::handle arguments) {
  if (frame.recorded) {
    frame.on_device = devices.enter(frame.site, &spans, !spans.context().busy, module, arguments);
  }
  Origins& origins = own().origins;
  const CallRef parent = spans.frames.empty() ? CallRef{} : spans.frames.back().call;
  frame.call = {
      &origins,
      origins.open(frame.site, parent.table == &origins ? parent.id : Origins::kNoCall, next)};
  const Context outer = spans.context();
  frame.context = {.layer = frame.site.is_layer() ? frame.site.layer() : outer.layer,
                   .backward = outer.backward || frame.context.backward,
                   .busy = outer.busy || frame.recorded,
                   .sealed = outer.sealed || frame.site == Activity::input ||
                             frame.site == Activity::loss || frame.site == Activity::criterion};
  spans.frames.push_back(frame);
  if (frame.recorded) spans.track.enter(frame.site);
}

void Capture::pop_to(ThreadSpans& spans, std::size_t depth, Origins::Sequence next) {
  Origins& origins = own().origins;
  while (spans.frames.size() > depth) {
    const Frame frame = spans.frames.back();
    spans.frames.pop_back();
    if (frame.recorded) spans.track.exit();
    if (frame.on_device.recorder != nullptr) devices.exit(frame.site, frame.on_device);
    if (frame.call.table == &origins) {
      origins.close(frame.call.id, next);
      continue;
    }
    // It was opened by one of autograd's workers, whose numbers this thread cannot read.
    for (auto& [thread, other] : threads_) {
      if (&other.origins == frame.call.table) other.origins.abandon(frame.call.id);
    }
  }
}

void Capture::close() {
  resolve_.reset();
  next_sequence_.reset();
  modules_.clear();
  devices.close();
}

}  // namespace layerwatt::python
