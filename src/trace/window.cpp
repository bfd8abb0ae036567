// Analyses a live run in which torch.profiler traced a window of a few steps.

#include "base/error.hpp"
#include "timeline/activity.hpp"
#include "trace/resolved_trace.hpp"
#include "trace/trace_analysis.hpp"

namespace layerwatt::trace {

TraceAnalysis TraceAnalysis::window(Trace trace, std::shared_ptr<const Run> live,
                                    const Window& window) {
  const Nanos late = trace.unix_start.value_or(0) - window.unix_start;
  if (!trace.unix_start || late > window.disturbed.length() || late < -trace.length) {
    throw Error{"Its clock does not match the run's."};
  }
  TraceAnalysis traced;
  traced.window_ = window;
  traced.shift_ = window.disturbed.begin + late;
  Owners owners = owners_by_run(trace, *live, traced.shift_);
  traced.resolved_ = std::make_shared<ResolvedTrace>(std::move(trace), std::move(owners));
  traced.run_ = std::move(live);
  return traced;
}

AnalysedRun TraceAnalysis::analyse_window(const AnalysisOptions& options) const {
  AnalysedRun analysed = analyse_run(run_, options);
  warn_of_hidden_layers(analysed.costs);
  auto& [table, summary, trace] = analysed.costs;
  append(summary.warnings, resolved_->trace.warnings);
  tabulate_operations(*resolved_, {}, {}, analysed.costs);
  TraceSummary inside;
  summarise_steps(resolved_->trace, resolved_->steps, inside, summary.warnings);
  trace.devices = std::move(inside.devices);
  trace.window_steps = window_->steps;

  // The profiler slows its steps, so they count as warm-up if there are enough others.
  const double seconds = to_seconds(window_->disturbed.length());
  Steps others = measure_activity(*run_, window_->disturbed).steps;
  if (others.count <= 1 || others.count > summary.steps.count) {
    summary.warnings.push_back({Code::operator_window_included, window_->steps, seconds});
    return analysed;
  }
  const std::uint64_t left_out = summary.steps.count - others.count;
  summary.warnings.push_back({Code::operator_window, window_->steps, seconds,
                              static_cast<double>(left_out) * others.mean_seconds.value_or(0)});
  others.warmup += left_out;
  others.count += left_out;
  summary.steps = others;
  summary.throughput.step_energy.reset();  // The builder works it out from the other steps.
  return analysed;
}

}  // namespace layerwatt::trace
