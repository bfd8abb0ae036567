#include "analysis/activity.hpp"

#include "analysis/statistics.hpp"
#include "analysis/steps.hpp"
#include "analysis/timeline.hpp"

namespace layerwatt {
namespace {

struct Survey final : TimelineObserver {
  std::vector<SiteUse> sites;
  StepFinder steps;
  std::vector<std::size_t> open_layers = std::vector<std::size_t>(kMaxLanes);
  std::vector<std::vector<Nanos>> starts{kMaxLanes};

  void segment(const Segment& segment) override {
    SiteUse& use = sites[segment.site.index()];
    ++use.visits;
    use.seconds += to_seconds(segment.range.length());
    use.wall_seconds += to_seconds(segment.range.length()) * segment.weight;
    use.squared_seconds += square(to_seconds(segment.range.length()));
    use.log_lengths += log_length(segment.range);
    steps.segment(segment);
  }
  void entered(const Event& event, Site site, std::size_t depth) override {
    ++sites[site.index()].calls;
    starts[event.lane].push_back(event.time);
    if (site.is_layer()) {
      // A lane's spans can be lost without their exits.
      std::size_t& open = open_layers[event.lane] = std::min(open_layers[event.lane], depth);
      if (open++ == 0 && site.phase() == Phase::forward) {
        ++sites[site.index()].top_level.recorded_calls;
      }
    }
    steps.entered(event, site, depth);
  }
  void exited(const Event& event, Site site, std::size_t depth) override {
    if (std::vector<Nanos>& open = starts[event.lane]; !open.empty()) {
      if (SiteUse& use = sites[site.index()]; use.calls > 1) {
        const double seconds = to_seconds(event.time - open.back());
        ++use.timed_calls;
        use.call_seconds += seconds;
        use.call_squares += square(seconds);
      }
      open.pop_back();
    }
    if (site.is_layer() && open_layers[event.lane] > 0) --open_layers[event.lane];
    steps.exited(event, site, depth);
  }
  void continued(Site site) override {
    if (std::uint64_t& calls = sites[site.index()].calls; calls > 1) --calls;
  }
  void marked(const Event& event) override {
    if (event.kind == EventKind::unsampled_call) ++sites[event.value].top_level.skipped_calls;
    steps.marked(event);
  }
};

}  // namespace

SiteUse& SiteUse::operator+=(const SiteUse& other) {
  calls += other.calls;
  visits += other.visits;
  seconds += other.seconds;
  wall_seconds += other.wall_seconds;
  squared_seconds += other.squared_seconds;
  log_lengths += other.log_lengths;
  top_level += other.top_level;
  timed_calls += other.timed_calls;
  call_seconds += other.call_seconds;
  call_squares += other.call_squares;
  return *this;
}

RunActivity survey_activity(const Run& run, std::vector<std::string>& warnings) {
  Survey survey;
  survey.sites.resize(Site::count(run.info().layers.size()));
  Timeline::replay(run, survey);
  return {std::move(survey.sites), survey.steps.finish(run.info(), warnings)};
}

}  // namespace layerwatt
