// Fills a CostTable from a trace: either a whole trace, or one that covers a few steps of a live
// run.
#pragma once

#include <memory>
#include <optional>

#include "profile/run_costs.hpp"
#include "schema/trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt::trace {

struct ResolvedTrace;
class TraceRun;

class TraceAnalysis {
 public:
  /// For a report on a whole trace.
  static TraceAnalysis whole(Trace trace, TraceSensors sensors);

  /// The steps of a live PyTorch run that torch.profiler traced.
  struct Window {
    TimeRange disturbed;   ///< From the end of one step to the end of a later one.
    Nanos unix_start = 0;  ///< `disturbed.begin` on the wall clock.
    std::uint64_t steps = 0;
  };
  /// The trace's latest file is the window. Any others hold captures of the graphs that it replays.
  static TraceAnalysis window(Trace trace, std::shared_ptr<const Run> live, const Window& window);

  [[nodiscard]] AnalysedRun analyse(const AnalysisOptions& options) const;
  /// Sends spans and power to `sink`. `fitted` is the one that `analyse` returned.
  void emit(const FittedRun& fitted, SpanSink& sink) const;

 private:
  [[nodiscard]] AnalysedRun analyse_whole(const AnalysisOptions& options) const;
  [[nodiscard]] AnalysedRun analyse_window(const AnalysisOptions& options) const;

  std::shared_ptr<const ResolvedTrace> resolved_;
  std::shared_ptr<const Run> run_;
  std::shared_ptr<const TraceRun> as_run_;
  std::optional<Window> window_;
  Nanos shift_ = 0;  // From the trace's times to the run's.
  bool live_ = false;
};

}  // namespace layerwatt::trace
