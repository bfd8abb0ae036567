// A window of torch.profiler within a live run.
#include <fmt/format.h>

#include "analysis/device_steps.hpp"
#include "analysis/device_view.hpp"
#include "analysis/steps.hpp"
#include "model/error.hpp"
#include "trace/study.hpp"
#include "trace/traced.hpp"

namespace layerwatt::trace {
namespace {

/// Finds steps as if a stretch of whole steps had never run.
class StepsAround final : public TimelineObserver {
 public:
  explicit StepsAround(TimeRange hole) : hole_{hole} {}

  void segment(const Segment& segment) override {
    const auto [begin, end] = segment.range;
    const Nanos hidden = std::min(end, hole_.end) - std::max(begin, hole_.begin);
    Segment rest = segment;
    rest.range.end -= std::max<Nanos>(0, hidden);
    finder.segment(rest);
  }
  void entered(const Event& event, Site site, std::size_t depth) override {
    if (counts(event)) finder.entered(event, site, depth);
  }
  void exited(const Event& event, Site site, std::size_t depth) override {
    if (counts(event)) finder.exited(event, site, depth);
  }
  void marked(const Event& event) override {
    if (counts(event)) finder.marked(event);
  }

  StepFinder finder;

 private:
  [[nodiscard]] bool counts(const Event& event) const {
    return event.time < hole_.begin || event.time > hole_.end;
  }

  TimeRange hole_;
};

}  // namespace

Traced Traced::window(Trace trace, std::shared_ptr<const Run> live, const Window& window) {
  const Nanos late = trace.unix_start.value_or(0) - window.unix_start;
  if (!trace.unix_start || late > window.disturbed.length() || late < -trace.length) {
    throw Error{"Its clock does not match the run's."};
  }
  Traced traced;
  traced.window_ = window;
  traced.shift_ = window.disturbed.begin + late;
  Owners owners = owners_by_run(trace, *live, traced.shift_);
  traced.study_ = std::make_shared<Study>(std::move(trace), std::move(owners));
  traced.run_ = std::move(live);
  return traced;
}

void Traced::complete_window(Profile& profile) const {
  const Trace& trace = study_->trace;
  profile.warnings.insert(profile.warnings.end(), trace.warnings.begin(), trace.warnings.end());
  Profile inside;
  summarise_steps(trace, study_->steps, inside);
  profile.operations.devices = std::move(inside.operations.devices);
  profile.operations.window_steps = window_->steps;

  const auto steps_around = [&](const Run& timeline) {
    StepsAround around{window_->disturbed};
    Timeline::replay(timeline, around);
    std::vector<std::string> repeated;
    return around.finder.finish(run_->info(), repeated);
  };
  const Timelines timelines{*run_};
  std::map<std::size_t, RunActivity> on_devices;
  for (const auto& [device, view] : timelines.devices()) {
    on_devices[device].steps = steps_around(view);
  }
  Steps steps = steps_on_devices(run_->info(), on_devices).value_or(steps_around(*run_));
  const bool enough = steps.count > 1 && steps.count <= profile.steps.count;
  std::string effect = "They are in every figure, as there are too few other steps.";
  if (enough) {
    const double usual =
        static_cast<double>(profile.steps.count - steps.count) * *steps.mean_seconds;
    effect = fmt::format(
        "They are left out of the step figures, by which they would have taken {:.3g} s, but are "
        "in the layers' and the run's totals.",
        usual);
    steps.warmup += profile.steps.count - steps.count;
    steps.count = profile.steps.count;
    profile.steps = std::move(steps);
  }
  profile.warnings.push_back(fmt::format(
      "Operators and kernels cover {} step{} under torch.profiler, which took {:.3g} s with its "
      "start and stop. {}",
      window_->steps, window_->steps == 1 ? "" : "s", to_seconds(window_->disturbed.length()),
      effect));
}

}  // namespace layerwatt::trace
