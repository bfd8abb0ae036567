#include "trace/trace_analysis.hpp"

#include "trace/resolved_trace.hpp"
#include "trace/trace_run.hpp"
#include "trace/work.hpp"

namespace layerwatt::trace {
namespace {

/// Replaces the call counts from `analyse_run`, which counts each span as a call. In a trace,
/// backward nodes and graph operators are spans but only fragments of calls.
void fill_calls(const Owners& owners, CostTable& table) {
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    SelfCost& cost = table.sites[index];
    cost.calls = index < owners.calls.size() ? owners.calls[index] : 0;
    if (owners.from_scopes || Site::at(index).phase() == Phase::backward) {
      cost.call_stddev_seconds = cost.call_mean_seconds = std::nullopt;
    }
  }
}

/// Every row's seconds are those of the device work that it owns, on every device, sensor or not.
void fill_device_seconds(const ResolvedTrace& resolved, CostTable& table) {
  table.devices_timed = true;
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    SelfCost& cost = table.sites[index];
    if (!Site::at(index).is_layer()) cost.host_seconds = cost.seconds;
    cost.on_device = true;
    cost.seconds = 0;
    cost.call_stddev_seconds = cost.call_mean_seconds = std::nullopt;
  }
  resolved.each_on_device([&](const TraceEvent& event, Site site) {
    // A layer that XLA compiled is seen on the device only.
    if (site.is_layer()) table.at(site).ran = true;
    table.at(site).seconds += to_seconds(event.length);
  });
}

/// Gives the layers their MACs if the trace has shapes, and returns the operators'.
OperatorMacs fill_work(const ResolvedTrace& resolved, CostTable& table, Diagnostics& warnings) {
  std::optional<TraceWork> work = count_work(resolved);
  if (!work) return {};
  bool complete = true;
  for (std::size_t index = 0; index < table.sites.size(); ++index) {
    table.sites[index].work = work->sites[index];
    if (Site::at(index).is_layer() && work->sites[index].complete == false) complete = false;
  }
  if (!complete) warnings.push_back({Code::trace_macs_incomplete});
  return std::move(work->products);
}

Owners find_owners(const Trace& trace, std::span<const LayerInfo> model) {
  if (trace.framework == "pytorch") return owners_by_frames(trace);
  if (trace.framework == "onnxruntime") return owners_by_nodes(trace);
  return owners_by_scopes(trace, model);
}

KernelJoules kernel_joules(const TraceRun& run, std::span<const std::optional<double>> joules) {
  KernelJoules known;
  for (std::size_t i = 0; i < joules.size(); ++i) {
    const auto& [owner, name] = run.info().kernels[i];
    if (joules[i] && !run.unkeyed().contains(name)) known[{owner.index(), name}] = *joules[i];
  }
  return known;
}

void note_steps(const ResolvedTrace& resolved, Diagnostics& warnings) {
  const bool pytorch = resolved.trace.framework == "pytorch";
  std::size_t dropped = 0;
  bool unmarked = false;
  for (const ProcessSteps& steps : resolved.steps) {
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

/// Warns of long times that are in no layer, for a reason that the user may not expect.
void note_outside(const ResolvedTrace& resolved, const CostTable& table, Diagnostics& warnings) {
  double on_devices = 0;
  resolved.each_on_device(
      [&](const TraceEvent& event, Site) { on_devices += to_seconds(event.length); });
  if (const double in_graphs = table.at(Activity::graph).seconds; in_graphs > 0) {
    warnings.push_back({Code::trace_graph_replays, 100 * in_graphs / on_devices});
  }
  const SelfCost& profiler = table.at(Activity::profiler);
  const double own = profiler.on_device ? profiler.host_seconds : profiler.seconds;
  if (own > to_seconds(resolved.trace.length) / 10) {
    warnings.push_back({Code::trace_profiler_time, own});
  }
}

void note_gaps(const ResolvedTrace& resolved, bool live, Diagnostics& warnings) {
  std::size_t unlaunched = 0;
  resolved.each_on_device([&](const TraceEvent&, Site) { ++unlaunched; });
  for (const auto& launches : resolved.launches) unlaunched -= launches.size();
  if (unlaunched > 0 && !resolved.owners.from_scopes) {
    warnings.push_back({Code::trace_no_launch, unlaunched});
  }
  if (!live && !resolved.has_device_work()) {
    warnings.push_back({Code::trace_no_kernels});
  }
  if (resolved.owners.overflowed) {
    warnings.push_back({Code::trace_too_many_layers});
  }
  if (resolved.owners.layers.empty()) {
    warnings.push_back({Code::trace_no_layers, resolved.trace.framework == "pytorch"});
  }
}

}  // namespace

TraceAnalysis TraceAnalysis::whole(Trace trace, TraceSensors sensors) {
  TraceAnalysis traced;
  traced.live_ = sensors.live != nullptr;
  traced.shift_ = sensors.shift;
  append(sensors.about.warnings, trace.warnings);
  Owners owners = find_owners(trace, sensors.about.layers);
  traced.resolved_ = std::make_shared<ResolvedTrace>(std::move(trace), std::move(owners));
  traced.run_ = traced.as_run_ = std::make_shared<TraceRun>(*traced.resolved_, std::move(sensors));
  return traced;
}

AnalysedRun TraceAnalysis::analyse(const AnalysisOptions& options) const {
  return window_ ? analyse_window(options) : analyse_whole(options);
}

AnalysedRun TraceAnalysis::analyse_whole(const AnalysisOptions& options) const {
  // A trace is cut from the middle of a job, and its steps are found below.
  AnalysisOptions without_periods = options;
  without_periods.periods = Periods{};
  AnalysedRun analysed = analyse_run(run_, without_periods);
  auto& [table, summary, trace] = analysed.costs;
  fill_calls(resolved_->owners, table);
  if (resolved_->has_device_work()) fill_device_seconds(*resolved_, table);
  const OperatorMacs macs = fill_work(*resolved_, table, summary.warnings);
  tabulate_operations(*resolved_, kernel_joules(*as_run_, analysed.kernel_joules), macs,
                      analysed.costs);
  summary.steps = summarise_steps(resolved_->trace, resolved_->steps, trace, summary.warnings);
  if (!run_->info().kernels.empty()) {
    // Here "idle" is the devices' time between kernels, and not the machine at rest.
    if (as_run_->idle_seconds() > 0) table.at(Activity::idle).seconds = as_run_->idle_seconds();
    summary.idle_watts.reset();
  }
  if (run_->info().counters.empty()) summary.method = {Diagnostic{Code::method_no_power_log}};
  if (const std::size_t unkeyed = as_run_->unkeyed().size(); unkeyed > 0) {
    summary.warnings.push_back({Code::trace_too_many_kernels, TraceRun::kMaxKernels, unkeyed});
  }
  note_steps(*resolved_, summary.warnings);
  note_outside(*resolved_, table, summary.warnings);
  note_gaps(*resolved_, live_, summary.warnings);
  return analysed;
}

void TraceAnalysis::emit(const FittedRun& fitted, SpanSink& sink) const {
  const TimeRange range = run_->info().range;
  if (window_) {
    fitted.emit_spans(sink);
    fitted.emit_power(sink);
  }
  emit_trace_spans(*resolved_, shift_ - range.begin, range.length(), !window_, sink);
  if (!window_) fitted.emit_power(sink);
}

}  // namespace layerwatt::trace
