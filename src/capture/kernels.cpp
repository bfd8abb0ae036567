// The spans of a compiled graph's kernels.
#include "capture/capture.hpp"
#include "capture/threads.hpp"

namespace layerwatt::capture {
namespace {

/// A kernel runs where the call around it does, and its span starts as the one before it ends.
DeviceStart inside_innermost(const std::vector<Frame>& frames) {
  return {.place = frames.empty() ? std::nullopt : frames.back().on_device.place, .adjoins = true};
}

}  // namespace

std::optional<Site> Capture::graph_owner() {
  if (!is_open()) return std::nullopt;
  ThreadState& thread = own();
  const std::scoped_lock lock{thread.lock};
  const Context& context = thread.spans.context();
  if (thread.spans.frames().empty() || context.unsampled) return std::nullopt;
  const Site site = thread.spans.frames().back().site;
  if (site == Activity::compiled || site == Activity::compiled_backward) return Activity::compiled;
  return context.charged.is_layer() ? std::optional{context.charged} : std::nullopt;
}

void Capture::enter_kernel(const Kernel& kernel, Token token) {
  if (!is_open()) return;
  ThreadState& thread = own();
  const Origins::Sequence next = engine_->next_node();
  {
    const Unblocked unblocked{devices_.probe(), devices_.active()};
    const std::scoped_lock lock{thread.lock};
    if (thread.closed) return;
    const std::vector<Frame>& frames = thread.spans.frames();
    const std::size_t depth = thread.spans.depth_of(token);
    if (depth < frames.size() && counts_) finish_call(thread, frames[depth], false);
    thread.spans.pop_to(depth, next);
    const Context& outer = thread.spans.context();
    const Phase ahead = outer.in_backward ? Phase::recompute : Phase::forward;
    const Site site{kernel.layer, kernel.is_backward ? Phase::backward : ahead};
    thread.spans.push({.token = token,
                       .site = site,
                       .functions = thread.counter.functions(),
                       .context = outer.inside(site)},
                      std::nullopt, inside_innermost(frames));
    thread.after_graph = thread.after_graph || kernel.is_backward;
    choose_watch(thread);
  }
  update_watch(*engine_);
  if (kernel.hides_products) note_unseen(Diagnostic{Code::macs_in_generated_kernels});
}

void Capture::set_accumulator(std::uintptr_t parameter, LayerId kernel) {
  const std::scoped_lock lock{mutex_};
  accumulators_[parameter] = kernel;
}

/// The kernel that stands for the running node, if that adds to the gradient of a known parameter.
LayerId Capture::find_accumulator() {
  const auto parameter = reinterpret_cast<std::uintptr_t>(engine_->accumulated());
  const std::scoped_lock lock{mutex_};
  const auto found = accumulators_.find(parameter);
  return found == accumulators_.end() ? kNoLayer : found->second;
}

/// A whole graph is one node, so the node before tells nothing of whose gradient this is. The
/// thread's lock is held.
void Capture::follow_gradient(ThreadState& thread, LayerId accumulator) {
  const std::vector<Frame>& frames = thread.spans.frames();
  const bool is_open = frames.back().kind == Frame::Kind::gradient;
  if (is_open && frames.back().site.layer() == accumulator) return;
  thread.spans.pop_to(frames.size() - (is_open ? 1 : 0), 0);
  if (accumulator == kNoLayer) return;
  const Site site{accumulator, Phase::backward};
  thread.spans.push({.site = site,
                     .kind = Frame::Kind::gradient,
                     .functions = thread.counter.functions(),
                     .context = thread.spans.context().inside(site)},
                    std::nullopt, inside_innermost(frames));
}

}  // namespace layerwatt::capture
