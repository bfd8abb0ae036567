#include "trace/traced.hpp"

#include "trace/study.hpp"
#include "trace/trace_run.hpp"

namespace layerwatt::trace {
namespace {

/// Replaces the call counts from `analyse_run`, which counts each span as a call. In a trace,
/// backward nodes and graph operators are spans but only fragments of calls.
void fill_calls(const Owners& owners, CostTable& table) {
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    SelfCost& cost = table.sites[index];
    cost.calls = index < owners.calls.size() ? owners.calls[index] : 0;
    if (owners.from_scopes || Site::at(index).phase() == Phase::backward)
      cost.call_stddev_seconds.reset();
  }
}

/// A layer's seconds are those of the device work that it owns, on every device, sensor or not.
void fill_device_seconds(const Study& study, CostTable& table) {
  table.devices_timed = true;
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    if (!Site::at(index).is_layer()) continue;
    SelfCost& cost = table.sites[index];
    cost.on_device = true;
    cost.seconds = 0;
    cost.call_stddev_seconds.reset();
  }
  study.each_on_device([&](const TraceEvent& event, Site site) {
    if (!site.is_layer()) return;
    table.at(site).ran = true;  // A layer that XLA compiled is seen on the device only.
    table.at(site).seconds += to_seconds(event.length);
  });
}

KernelJoules kernel_joules(const TraceRun& run, std::span<const std::optional<double>> joules) {
  KernelJoules known;
  for (std::size_t i = 0; i < joules.size(); ++i) {
    const auto& [owner, name] = run.info().kernels[i];
    if (joules[i] && !run.unkeyed().contains(name)) known[{owner.index(), name}] = *joules[i];
  }
  return known;
}

void note_steps(const Study& study, Diagnostics& warnings) {
  const bool pytorch = study.trace.framework == "pytorch";
  std::size_t dropped = 0;
  bool unmarked = false;
  for (const ProcessSteps& steps : study.steps) {
    dropped += steps.dropped;
    unmarked = unmarked || steps.source == StepSource::window;
  }
  if (unmarked) {
    warnings.push_back({Code::trace_no_steps, pytorch});
  }
  if (dropped > 0) {
    warnings.push_back({Code::trace_steps_dropped, dropped});
  }
}

void note_gaps(const Study& study, bool live, Diagnostics& warnings) {
  std::size_t unlaunched = 0;
  study.each_on_device([&](const TraceEvent&, Site) { ++unlaunched; });
  for (const auto& launches : study.launches) unlaunched -= launches.size();
  if (unlaunched > 0 && !study.owners.from_scopes) {
    warnings.push_back({Code::trace_no_launch, unlaunched});
  }
  if (!live && !study.has_device_work()) {
    warnings.push_back({Code::trace_no_kernels});
  }
  if (study.owners.overflowed) {
    warnings.push_back({Code::trace_too_many_layers});
  }
  if (study.owners.layers.empty())
    warnings.push_back({Code::trace_no_layers, study.trace.framework == "pytorch"});
}

}  // namespace

Traced Traced::whole(Trace trace, Sensing sensing) {
  Traced traced;
  traced.live_ = sensing.live != nullptr;
  traced.shift_ = sensing.shift;
  append(sensing.about.warnings, trace.warnings);
  Owners owners = trace.framework == "pytorch" ? owners_by_frames(trace)
                                               : owners_by_scopes(trace, sensing.about.layers);
  traced.study_ = std::make_shared<Study>(std::move(trace), std::move(owners));
  traced.run_ = traced.as_run_ = std::make_shared<TraceRun>(*traced.study_, std::move(sensing));
  return traced;
}

AnalysedRun Traced::analyse(const AnalysisOptions& options) const {
  return window_ ? analyse_window(options) : analyse_whole(options);
}

AnalysedRun Traced::analyse_whole(const AnalysisOptions& options) const {
  AnalysedRun analysed = analyse_run(run_, options);
  auto& [table, summary, trace] = analysed.costs;
  fill_calls(study_->owners, table);
  if (study_->has_device_work()) fill_device_seconds(*study_, table);
  tabulate_operations(*study_, kernel_joules(*as_run_, analysed.kernel_joules), analysed.costs);
  summary.steps = summarise_steps(study_->trace, study_->steps, trace);
  if (!run_->info().kernels.empty()) {
    // Here "idle" is the devices' time between kernels, and not the machine at rest.
    if (as_run_->idle_seconds() > 0) table.at(Activity::idle).seconds = as_run_->idle_seconds();
    summary.idle_watts.reset();
  }
  if (run_->info().counters.empty()) summary.method = {Diagnostic{Code::method_no_power_log}};
  if (const std::size_t unkeyed = as_run_->unkeyed().size(); unkeyed > 0) {
    summary.warnings.push_back({Code::trace_too_many_kernels, TraceRun::kMostKernels, unkeyed});
  }
  note_steps(*study_, summary.warnings);
  note_gaps(*study_, live_, summary.warnings);
  return analysed;
}

void Traced::play(const FittedRun& fitted, SpanSink& sink) const {
  const TimeRange range = run_->info().range;
  if (window_) {
    fitted.play_spans(sink);
    fitted.play_power(sink);
  }
  play_study(*study_, shift_ - range.begin, range.length(), !window_, sink);
  if (!window_) fitted.play_power(sink);
}

}  // namespace layerwatt::trace
