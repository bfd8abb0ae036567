// Analyses a live run in which torch.profiler traced a window of a few steps.

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "timeline/activity.hpp"
#include "trace/resolved_trace.hpp"
#include "trace/trace_analysis.hpp"

namespace layerwatt::trace {

namespace {

/// Makes the other files parts of the window's process that did no work, and gives its place.
std::size_t join_captures(Trace& trace) {
  const auto window = std::ranges::max_element(
      trace.processes, {}, [](const TraceProcess& one) { return one.range.begin; });
  for (TraceProcess& process : trace.processes) {
    if (&process == &*window) continue;
    process.rank = window->rank;
    process.devices.clear();
    std::erase_if(process.tracks, [](const TraceTrack& one) { return one.device.has_value(); });
  }
  std::erase_if(trace.warnings,
                [](const Diagnostic& one) { return one.code() == Code::trace_ranks_numbered; });
  return static_cast<std::size_t>(window - trace.processes.begin());
}

/// Each kernel's time at the watts that its device drew in the span that launched it. For a graph's
/// kernel that is the replay's, since the layer that was captured did not run then.
KernelJoules joules_of_kernels(const ResolvedTrace& resolved, const FittedRun& fitted) {
  std::unordered_map<const TraceEvent*, Site> replayed;
  for (std::size_t i = 0; i < resolved.launches.size(); ++i) {
    for (const auto& [call, work] : resolved.launches[i]) {
      if (!std::ranges::binary_search(resolved.graphs[i].matched_replays, call)) continue;
      replayed[&event_at(resolved.trace.processes[i], work)] =
          resolved.owners.sites[i][call.track][call.index];
    }
  }
  KernelJoules joules;
  const auto devices = static_cast<double>(fitted.run().info().devices.size());
  for (const PowerModel& model : fitted.models()) {
    if (!model.sensor.device) continue;
    resolved.each_on_device([&](const TraceEvent& event, Site owner) {
      if (!event.is_kernel()) return;
      const auto replay = replayed.find(&event);
      const Site span = replay == replayed.end() ? owner : replay->second;
      joules[{owner.index(), event.name}] +=
          to_seconds(event.length) * model.watts[span.index()] / devices;
    });
  }
  return joules;
}

/// Events cannot tell a device's work from its waits inside a layer, and a trace can. Tracing slows
/// the host and not the kernels, so the host gets what the kernels leave of an ordinary step.
void refine_breakdown(const Steps& traced, std::uint64_t traced_steps, Steps& steps) {
  if (!traced.breakdown || !steps.breakdown || !steps.breakdown->device_compute) return;
  const Breakdown& inside = *traced.breakdown;
  Breakdown& step = *steps.breakdown;
  double left = *step.device_compute + step.kernel_launch.value_or(0);
  const double scale = static_cast<double>(traced.steady_count()) /
                       static_cast<double>(std::max<std::uint64_t>(traced_steps, 1));
  for (const auto part : {&Breakdown::device_compute, &Breakdown::device_copy}) {
    step.*part = std::min(left, (inside.*part).value_or(0) * scale);
    left -= *(step.*part);
  }
  const double host = inside.host_compute.value_or(0) + inside.kernel_launch.value_or(0);
  step.host_compute = host > 0 ? left * inside.host_compute.value_or(0) / host : 0;
  step.kernel_launch = left - *step.host_compute;
  if (auto& spread = steps.breakdown_stddev) {
    spread->device_compute = spread->kernel_launch = std::nullopt;
  }
}

}  // namespace

TraceAnalysis TraceAnalysis::window(Trace trace, std::shared_ptr<const Run> live,
                                    const Window& window) {
  const Nanos late = trace.unix_start.value_or(0) - window.unix_start;
  if (!trace.unix_start || late > window.disturbed.length() || late < -trace.length) {
    throw Error{"Its clock does not match the run's."};
  }
  TraceAnalysis traced;
  traced.window_ = window;
  traced.shift_ = window.disturbed.begin + late;
  const std::size_t place = join_captures(trace);
  Owners owners = owners_by_run(trace, *live, traced.shift_);
  auto resolved = std::make_shared<ResolvedTrace>(std::move(trace), std::move(owners));
  for (std::size_t i = 0; i < resolved->steps.size(); ++i) {
    if (i == place) continue;
    resolved->steps[i] = {};
    // Operators whose kernels were not found would seem to have launched none.
    if (resolved->graphs[i].launches.empty()) resolved->trace.processes[i].tracks.clear();
  }
  traced.resolved_ = std::move(resolved);
  traced.run_ = std::move(live);
  return traced;
}

AnalysedRun TraceAnalysis::analyse_window(const AnalysisOptions& options) const {
  AnalysedRun analysed = analyse_run(run_, options);
  warn_of_hidden_layers(analysed.costs);
  auto& [table, summary, trace] = analysed.costs;
  append(summary.warnings, resolved_->trace.warnings);
  tabulate_operations(*resolved_, joules_of_kernels(*resolved_, analysed.fitted), {},
                      analysed.costs);
  TraceSummary inside;
  const Steps traced =
      summarise_steps(resolved_->trace, resolved_->steps, inside, summary.warnings);
  trace.devices = std::move(inside.devices);
  trace.window_steps = window_->steps;

  // The profiler slows its steps, so they count as warm-up if there are enough others.
  const double seconds = to_seconds(window_->disturbed.length());
  Steps others = measure_activity(*run_, window_->disturbed).steps;
  // The window may have counted something briefer than the run's steps, such as a graph's replays.
  const bool has_whole_steps = summary.steps.count >= others.count + window_->steps;
  if (others.count <= 1 || others.count > summary.steps.count) {
    summary.warnings.push_back({Code::operator_window_included, window_->steps, seconds});
  } else {
    const std::uint64_t left_out = summary.steps.count - others.count;
    summary.warnings.push_back({Code::operator_window, window_->steps, seconds,
                                static_cast<double>(left_out) * others.mean_seconds.value_or(0)});
    others.warmup += left_out;
    others.count += left_out;
    summary.steps = others;
    summary.throughput.step_energy.reset();  // The builder works it out from the other steps.
  }
  if (resolved_->has_device_work() && has_whole_steps) {
    refine_breakdown(traced, window_->steps, summary.steps);
  }
  return analysed;
}

}  // namespace layerwatt::trace
