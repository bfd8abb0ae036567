#include "trace/traced.hpp"

#include <fmt/format.h>

#include <ranges>

#include "trace/study.hpp"
#include "trace/trace_run.hpp"

namespace layerwatt::trace {
namespace {

/// Passes on the power alone.
class PowerOnly final : public SpanSink {
 public:
  explicit PowerOnly(SpanSink& sink) : sink_{&sink} {}
  std::uint32_t track(std::string_view /*group*/, std::string_view /*name*/) override { return 0; }
  void span(const Span& /*span*/) override {}
  void power(std::string_view domain, TimeRange range, double watts) override {
    sink_->power(domain, range, watts);
  }

 private:
  SpanSink* sink_;
};

/// A run counts a call at each span, but backward nodes and graph operators are parts of calls.
void put_calls(const Owners& owners, Profile& profile) {
  for (Layer& layer : profile.layers) {
    for (const Phase phase : kPhases) {
      auto& cost = layer.phases[static_cast<std::size_t>(phase)];
      if (!cost) continue;
      const std::size_t site = Site{layer.id, phase}.index();
      cost->calls = site < owners.calls.size() ? owners.calls[site] : 0;
      if (owners.from_scopes || phase == Phase::backward) cost->call_stddev_seconds.reset();
    }
  }
}

void put_device_seconds(const Study& study, Profile& profile) {
  const std::vector<LayerInfo>& layers = study.owners.layers;
  std::vector<double> own(Site::count(layers.size()));
  study.each_on_device(
      [&](const TraceEvent& event, Site site) { own[site.index()] += to_seconds(event.length); });
  std::vector<double> total = own;
  for (Layer& layer : std::views::reverse(profile.layers)) {  // Children come first.
    layer.total.seconds = 0;
    for (const Phase phase : kPhases) {
      auto& cost = layer.phases[static_cast<std::size_t>(phase)];
      if (!cost) continue;
      const std::size_t site = Site{layer.id, phase}.index();
      cost->host_seconds = cost->host_seconds.value_or(cost->total.seconds);
      cost->device_seconds = cost->total.seconds = total[site];
      cost->self_seconds = own[site];
      cost->call_stddev_seconds.reset();
      layer.total.seconds += total[site];
      if (layer.depth > 0) total[Site{layers[layer.id].parent, phase}.index()] += total[site];
    }
  }
}

void note_steps(const Study& study, std::vector<std::string>& warnings) {
  const bool pytorch = study.trace.framework == "pytorch";
  std::size_t dropped = 0;
  bool unmarked = false;
  for (const ProcessSteps& steps : study.steps) {
    dropped += steps.dropped;
    unmarked = unmarked || steps.source == "window";
  }
  if (unmarked) {
    warnings.push_back(
        fmt::format("The trace has no step markers, so all of it counts as one step. {}",
                    pytorch ? "Give the profiler a schedule, and call its step() after each step."
                            : "Wrap each step in the profiler's step annotation."));
  }
  if (dropped > 0) {
    warnings.push_back(fmt::format(
        "Left out of the step figures, as empty or cut off by the end of the recording: {} step{}.",
        dropped, dropped == 1 ? "" : "s"));
  }
}

void note_gaps(const Study& study, bool live, std::vector<std::string>& warnings) {
  std::size_t unlaunched = 0;
  study.each_on_device([&](const TraceEvent&, Site) { ++unlaunched; });
  for (const auto& launches : study.launches) unlaunched -= launches.size();
  if (unlaunched > 0 && !study.owners.from_scopes) {
    warnings.push_back(fmt::format(
        "{} device events have no launch in the trace. They count in the kernels and the step "
        "breakdown, but for no operator or layer.",
        unlaunched));
  }
  if (!live && !study.has_device_work()) {
    warnings.emplace_back("The trace holds no device kernels, so all its times are the host's.");
  }
  if (study.owners.overflowed) {
    warnings.emplace_back(
        "The trace has over 20,000 layers, or nests them over 64 deep. The rest count as their "
        "parents.");
  }
  if (!study.owners.layers.empty()) return;
  warnings.emplace_back(
      study.trace.framework == "pytorch"
          ? "The trace names no layers. Record it with with_stack=True, or mark them with "
            "record_function."
          : "The trace names no layers, which come from the name scopes of a compiled function. "
            "Operators that run eagerly have none.");
}

}  // namespace

Traced Traced::whole(Trace trace, Sensing sensing) {
  Traced traced;
  traced.live_ = sensing.live != nullptr;
  traced.shift_ = sensing.shift;
  std::vector<std::string>& warnings = sensing.about.warnings;
  warnings.insert(warnings.end(), trace.warnings.begin(), trace.warnings.end());
  Owners owners = trace.framework == "pytorch" ? owners_by_frames(trace)
                                               : owners_by_scopes(trace, sensing.about.layers);
  traced.study_ = std::make_shared<Study>(std::move(trace), std::move(owners));
  traced.run_ = traced.as_run_ = std::make_shared<TraceRun>(*traced.study_, std::move(sensing));
  return traced;
}

void Traced::complete(Profile& profile) const {
  tabulate_operations(*study_, profile.operations);
  if (window_) {
    complete_window(profile);
  } else {
    complete_whole(profile);
  }
}

void Traced::complete_whole(Profile& profile) const {
  as_run_->fold(study_->trace, profile);
  summarise_steps(study_->trace, study_->steps, profile);
  put_calls(study_->owners, profile);
  if (study_->has_device_work()) put_device_seconds(*study_, profile);
  if (run_->info().counters.empty()) {
    profile.method =
        "A trace holds no power readings. `layerwatt report --power` joins a log of them.";
  }
  note_steps(*study_, profile.warnings);
  note_gaps(*study_, live_, profile.warnings);
}

void Traced::replay(const Analysis& analysis, SpanSink& sink) const {
  const TimeRange range = run_->info().range;
  if (window_) analysis.replay(sink);
  replay_study(*study_, shift_ - range.begin, range.length(), !window_, sink);
  if (window_ || analysis.tariffs().empty()) return;
  PowerOnly power{sink};
  analysis.replay(power);
}

}  // namespace layerwatt::trace
