#include "bindings/capture.hpp"

#include "bindings/gil.hpp"

namespace layerwatt::python {

Capture::Capture(std::shared_ptr<Session> session, nb::callable resolve, nb::object next_sequence)
    : session_{std::move(session)},
      resolve_{std::move(resolve)},
      next_sequence_{std::move(next_sequence)},
      home_{&own()} {
  if (nb::isinstance<nb::int_>(next_sequence_)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it comes from ctypes.
    peek_ = reinterpret_cast<NextSequence>(nb::cast<std::uintptr_t>(next_sequence_));
  }
}

void Capture::change_thread(const void* thread) {
  last_spans_ = &threads_.try_emplace(thread, session_->recorder()).first->second;
  last_thread_ = thread;
}

ThreadSpans& Capture::current() {
  ThreadSpans& spans = own();
  return spans.serves != nullptr && spans.serves->context().backward != 0 ? *spans.serves : spans;
}

Origins::Sequence Capture::ask_next_sequence() {
  return next_sequence_ ? nb::cast<Origins::Sequence>(next_sequence_()) : 0;
}

const Binding* Capture::resolve(nb::handle module, Token token, bool nested) {
  const nb::object bind = resolve_;  // Another thread may close the capture meanwhile.
  push(current(), {.token = token, .site = Activity::profiler}, next_sequence());
  outlive_python([&] { bind(module, nested); });
  leave(token);
  return modules_.find(token_of(module));
}

bool Capture::is_sampled(Site site) {
  return site.phase() == Phase::forward ? sampler.wants(site.layer(), now())
                                        : sampler.wants_recompute(site.layer());
}

const Binding* Capture::binding_of(nb::handle module, Token token, const Context& context) {
  const Binding* const binding = modules_.find(token_of(module));
  if (context.unsampled) {  // Only losses are kept in every step.
    return binding != nullptr && binding->role == Role::criterion ? binding : nullptr;
  }
  const bool is_known = binding != nullptr && (binding->role != Role::guest || context.nested());
  return is_known ? binding : resolve(module, token, context.nested());
}

unsigned Capture::enter_module(nb::handle module, nb::handle arguments, nb::handle token) {
  if (!resolve_) return 0;
  ThreadSpans& spans = current();
  const Context context = spans.context();
  const Binding* const binding = binding_of(module, token_of(token), context);
  if (binding == nullptr) return 0;

  const bool nested = context.nested();
  const Role role = binding->role;
  const LayerId layer = binding->layer;
  const bool in_backward = context.backward != 0;
  Frame frame{.token = token_of(token), .wrapper = role == Role::wrapper};
  if (role == Role::layer || role == Role::wrapper) {
    frame.site = {layer, in_backward ? Phase::recompute : Phase::forward};
    if (context.layer == layer && spans.frames.back().wrapper) return 0;
  } else if (role == Role::loss || role == Role::criterion) {
    frame.site = role == Role::loss || in_backward ? Activity::loss : Activity::criterion;
  } else if (nested) {
    return 0;
  } else {
    frame.recorded = false;
  }
  const bool outermost = frame.recorded && !in_backward && context.layer == kNoLayer;
  const Site called = frame.site;
  // A checkpoint after the last layer passes for the loss until it recomputes.
  const bool is_free = in_backward ? context.layer == kNoLayer : !nested;
  if (called.is_layer() && is_free && !is_sampled(called)) frame.site = Activity::unsampled;
  const Origins::Sequence next = next_sequence();
  if (ThreadSpans& caller = own(); !std::exchange(caller.ran_forward, true)) {
    caller.unhooked_from = next;
  }
  push(spans, frame, next, module, arguments);
  if (frame.site != called && outermost) mark(EventKind::unsampled_call, called.index());
  if (frame.site == Activity::criterion) return kWantsOutput;
  const bool travels = outermost && !nested && &spans != home_ && !spans.ran_backward;
  return (travels ? kWantsOutput : 0) | (outermost && frame.site.is_layer() ? kTopLevel : 0);
}

void Capture::enter_activity(Activity activity, Token token) {
  if (!resolve_) return;
  ThreadSpans& spans = current();
  if (activity == Activity::compiled) {
    if (spans.context().busy) return;  // Inside a layer, it is that layer's work.
    sampler.await_backward();
  }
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

void Capture::push(ThreadSpans& spans, const Frame& opened, Origins::Sequence next,
                   nb::handle module, nb::handle arguments) {
  const Site site = opened.site;
  const Context outer = spans.context();
  const DeviceSpan on_device =
      opened.recorded ? devices.enter(site, &spans, !outer.busy, module, arguments) : DeviceSpan{};
  Origins& origins = own().origins;
  const CallRef parent = spans.frames.empty() ? CallRef{} : spans.frames.back().call;
  Frame& frame = spans.frames.emplace_back(opened);
  frame.on_device = on_device;
  frame.call = {&origins,
                origins.open(site, parent.table == &origins ? parent.id : Origins::kNoCall, next)};
  frame.context = {
      .layer = site.is_layer() ? site.layer() : outer.layer,
      .backward = opened.context.backward != 0 ? opened.context.backward : outer.backward,
      .busy = outer.busy || opened.recorded,
      .sealed = outer.sealed || site == Activity::input || site == Activity::loss ||
                site == Activity::criterion,
      .unsampled = outer.unsampled || site == Activity::unsampled};
  if (opened.recorded) spans.track.enter(site);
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
    } else {
      abandon(frame.call);
    }
  }
}

/// It was opened by one of autograd's workers, whose numbers this thread cannot read.
void Capture::abandon(CallRef call) {
  for (auto& [thread, other] : threads_) {
    if (&other.origins == call.table) other.origins.abandon(call.id);
  }
}

void Capture::close() {
  resolve_.reset();
  next_sequence_.reset();
  modules_.clear();
  devices.close();
}

}  // namespace layerwatt::python
