// What a trace adds to the analysis of a run, or puts in its place.
#pragma once

#include <memory>
#include <optional>

#include "analysis/analysis.hpp"
#include "model/trace.hpp"
#include "trace/sensing.hpp"

namespace layerwatt::trace {

struct Study;
class TraceRun;

class Traced {
 public:
  /// A trace that is the whole subject of a report.
  static Traced whole(Trace trace, Sensing sensing);

  /// Some steps of a live PyTorch run.
  struct Window {
    TimeRange disturbed;   ///< From the end of one step to the end of a later one.
    Nanos unix_start = 0;  ///< `disturbed.begin` on the wall clock.
    std::uint64_t steps = 0;
  };
  static Traced window(Trace trace, std::shared_ptr<const Run> live, const Window& window);

  /// What to analyse.
  [[nodiscard]] const std::shared_ptr<const Run>& run() const { return run_; }
  /// Completes the profile of `run()`.
  void complete(Profile& profile) const;
  void replay(const Analysis& analysis, SpanSink& sink) const;

 private:
  void complete_whole(Profile& profile) const;
  void complete_window(Profile& profile) const;

  std::shared_ptr<const Study> study_;
  std::shared_ptr<const Run> run_;
  std::shared_ptr<const TraceRun> as_run_;
  std::optional<Window> window_;
  Nanos shift_ = 0;  // From the trace's times to the run's.
  bool live_ = false;
};

}  // namespace layerwatt::trace
