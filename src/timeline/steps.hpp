// Finds steps, computes their statistics, and combines those of devices and ranks. A trace's steps
// come from time ranges and a live run's from events, but both use the rules here.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/statistics.hpp"
#include "schema/profile.hpp"
#include "schema/step_parts.hpp"
#include "timeline/periods.hpp"
#include "timeline/timeline.hpp"

namespace layerwatt {

enum class Recording : std::uint8_t { live, trace };

/// The order in which the sources of steps are tried: the first that shows any steps is used.
///
/// Marks come first in a trace, where they are the profiler's own schedule and the optimizer may
/// not be seen. They come last in a live run, which sees every optimizer step and call for itself,
/// and where `run.step()` is often called only to give a loss.
inline std::vector<StepSource> step_sources(Recording recording) {
  using enum StepSource;
  if (recording == Recording::trace) return {marks, calls, window};
  return {optimizer, requests, calls, marks};
}

/// The parts of a step, in the order of `kStepParts`.
struct StepPart {
  enum Index : std::uint8_t {
    input,
    host_compute,
    kernel_launch,
    device_compute,
    device_copy,
    collectives,
    compile,
    other
  };
};
using StepSeconds = std::array<double, kStepParts.size()>;

/// The mean and spread of steps, and of each of their parts.
class StepStatistics {
 public:
  void add(const StepSeconds& step);
  [[nodiscard]] std::uint64_t count() const { return whole_.count(); }
  /// Fills in the times of `steps`. The parts in `unseen` are unknown, and not 0. `means` replaces
  /// those of the steps that were added, if they were only a sample.
  void describe(Steps& steps, std::span<const StepPart::Index> unseen,
                const std::optional<StepSeconds>& means = std::nullopt) const;

 private:
  Moments whole_;
  std::array<Moments, kStepParts.size()> parts_;
};

/// Optimizers that take turns, as in a GAN, share a step. A new step starts when an optimizer
/// repeats, or when one appears that was not in the previous step.
class OptimizerTurns {
 public:
  bool starts_step(std::uint32_t optimizer);

 private:
  std::set<std::uint32_t> in_step_;
  std::set<std::uint32_t> in_last_step_;
};

/// Finds the steps on one timeline of a live run.
class StepFinder final : public TimelineObserver {
 public:
  /// `requests` must outlive it.
  StepFinder(const RunInfo& info, const Requests& requests, std::optional<TimeRange> left_out);

  void segment(const Segment& segment) override;
  void entered(const Event& event, OpenSpans open) override;
  void exited(const Event& event, OpenSpans open) override;
  void marked(const Event& event, OpenSpans open) override;

  void summed(TimeRange range, const EventSums& sums) override;
  Steps finish(const RunInfo& info, Diagnostics& warnings);

 private:
  /// A point of the run, with the time that has gone into each part of a step by then.
  struct Moment {
    Nanos time = 0;
    StepSeconds parts{};
    double idle = 0;
  };

  /// The steps that one StepSource would give. Only the first few hundred are stored individually,
  /// to find where the warm-up ends.
  class Candidate {
   public:
    /// Moves the provisional end of the current step to `clock`. `cut` makes it final.
    void extend(const Moment& clock) { pending_ = clock; }
    /// Sets where the first step begins.
    void start(const Moment& clock) { origin_ = start_ = clock; }
    void cut();
    /// Adds steps of which only the number is known. They end at `clock`.
    void add_summed(std::uint64_t steps, const Moment& clock);
    [[nodiscard]] std::uint64_t count() const { return first_.size() + later_.count() + summed_; }
    [[nodiscard]] Steps summarise(UnseenStepParts unseen) const;

   private:
    [[nodiscard]] std::size_t warmup() const;
    [[nodiscard]] std::optional<double> drift_margin(std::size_t warmup) const;

    Moment origin_;
    Moment start_;
    std::optional<Moment> pending_;
    std::vector<StepSeconds> first_;
    std::vector<Moment> first_ends_;
    StepStatistics later_;
    std::uint64_t summed_ = 0;
    bool began_in_sum_ = false;  // So the current step's length is not known.
  };

  [[nodiscard]] bool is_left_out(const Event& event) const;
  Candidate* calls_of(Site site, std::uint64_t& calls);
  void note_top_level_call(Site site);
  void note_replays(Site site, std::uint64_t calls);
  void note_starved(Nanos time);
  std::uint64_t take_requests(TimeRange range, double compute);
  void advance(const Segment& segment, Nanos until);
  void start_steps();
  Candidate choose_calls(const RunInfo& info);

  std::optional<TimeRange> left_out_;
  Moment clock_;
  std::optional<Moment> origin_;         // Where start-up ended.
  std::span<const Nanos> request_ends_;  // Those still to come.
  std::span<const Region> summed_requests_;
  OverlapCursor in_requests_;
  std::optional<Nanos> first_request_;
  double compute_in_requests_ = 0;
  Candidate by_requests_;
  Candidate by_optimizer_;
  std::vector<std::pair<Site, Candidate>> by_calls_;  // For each site called at the top level.
  Candidate by_marks_;
  // Top-level replays of graphs since the last optimizer step, with no model call between them.
  std::uint64_t replays_in_series_ = 0;
  std::uint64_t most_replays_in_series_ = 0;
  Moment last_work_;
  OptimizerTurns turns_;
};

/// The steps on the timeline of the busiest timed device. The host runs ahead of a device and then
/// waits for it, so the host's timeline shows neither a step's length nor what limits it.
std::optional<Steps> steps_of_busiest_device(std::span<const Steps> devices);

/// The ranks of a job take each step together, so it counts once. Its times are their mean, and
/// each spread is the largest that any of them has.
Steps steps_of_ranks(std::span<const Steps> ranks);

}  // namespace layerwatt
