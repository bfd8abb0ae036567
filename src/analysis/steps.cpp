#include "analysis/steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/statistics.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kStepsKept = 512;
constexpr std::size_t kTopLevelSitesKept = 256;

template <typename Parts>
double sum_of(const Parts& parts) {
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace

void StepFinder::segment(const Segment& segment) {
  const Site site = segment.site;
  Part part = kCompute;
  if (site == Activity::input) part = kInput;
  if (site == Activity::collective) part = kCollectives;
  if (site == Activity::compile) part = kCompile;
  if (site == Activity::other || site == Activity::idle || site == Activity::profiler) {
    part = kOther;
  }
  clock_[part] += to_seconds(segment.range.length()) * segment.weight;
}

void StepFinder::entered(const Event& event, Site site, std::size_t depth) {
  last_depths_[event.lane] = depth;
  const bool is_call = site.is_layer() && site.phase() == Phase::forward;
  if (depth > 0 || !(is_call || site == Activity::compiled)) return;
  const auto known = std::ranges::find(by_calls_, site, &std::pair<Site, Series>::first);
  if (known != by_calls_.end()) {
    known->second.extend(last_work_);
    known->second.cut();
  } else if (by_calls_.size() < kTopLevelSitesKept) {
    by_calls_.emplace_back(site, Series{});
  }
}

void StepFinder::exited(const Event& /*event*/, Site site, std::size_t depth) {
  // The loss and the backward pass belong to the call before them, the wait for input to the next.
  if (depth == 0 && site != Activity::input && site != Activity::profiler) last_work_ = clock_;
}

void StepFinder::marked(const Event& event) {
  if (event.kind == EventKind::unsampled_call) {
    entered(event, Site::at(event.value), last_depths_[event.lane]);
    return;
  }
  if (event.kind == EventKind::user_step) {
    by_marks_.extend(clock_);
    by_marks_.cut();
    return;
  }
  // Optimizers that take turns, as in a GAN, share a step; a newcomer later on starts its own.
  const bool newcomer = by_optimizer_.count() > 0 && !in_last_step_.contains(event.value);
  if (in_step_.contains(event.value) || newcomer) {
    by_optimizer_.cut();
    in_last_step_ = std::exchange(in_step_, {});
  }
  in_step_.insert(event.value);
  by_optimizer_.extend(clock_);
}

/// The calls of the largest whole model; or, where only its parts are called, of the part that
/// recurs least often.
StepFinder::Series& StepFinder::choose_calls(const RunInfo& info, Series& none) {
  for (auto& [site, series] : by_calls_) {
    series.extend(last_work_);
    series.cut();
  }
  const auto best = std::ranges::max_element(by_calls_, {}, [&](const auto& candidate) {
    const auto& [site, series] = candidate;
    const bool whole = site.is_layer() && info.layers[site.layer()].parent == kNoLayer;
    return std::tuple{whole ? info.layers[site.layer()].params.value_or(1) : 0, series.count() > 1,
                      -static_cast<double>(series.count())};
  });
  return best == by_calls_.end() ? none : best->second;
}

Steps StepFinder::finish(const RunInfo& info, std::vector<std::string>& warnings) {
  Series none;
  const std::array<std::pair<Series*, const char*>, 3> choices{
      {{&by_optimizer_, "optimizer"}, {&choose_calls(info, none), "calls"}, {&by_marks_, "marks"}}};
  for (const auto& [series, source] : choices) {
    series->cut();
    if (series->count() == 0) continue;
    Steps steps = series->summarise(info.unseen);
    steps.source = source;
    if (by_marks_.count() > 0 && by_marks_.count() != steps.count) {
      warnings.push_back(
          fmt::format("run.step() was called {} times, but the step figures follow the {} {}, "
                      "which come first.",
                      by_marks_.count(), steps.count,
                      series == &by_optimizer_ ? "optimizer steps" : "top-level calls"));
    }
    return steps;
  }
  return {.source = "none"};
}

void StepFinder::Moments::add(const Seconds& step) {
  ++count;
  for (std::size_t part = 0; part < kParts; ++part) {
    sum[part] += step[part];
    squares[part] += square(step[part]);
  }
  sum_of_squares += square(sum_of(step));
}

void StepFinder::Series::cut() {
  if (!pending_) return;
  Seconds step{};
  std::ranges::transform(*pending_, start_, step.begin(), std::minus{});
  start_ = *pending_;
  pending_.reset();
  if (first_.size() < kStepsKept) {
    first_.push_back(step);
  } else {
    later_.add(step);
  }
}

/// The first step, which holds the set-up, and those after it for as long as they stand out.
std::size_t StepFinder::Series::warmup() const {
  if (first_.size() < 2) return 0;
  const std::size_t half = first_.size() / 2;
  std::vector<double> settled;
  for (std::size_t i = half; i < first_.size(); ++i) settled.push_back(sum_of(first_[i]));
  const double typical = median(settled);
  for (double& seconds : settled) seconds = std::abs(seconds - typical);
  const double limit = typical + std::max(0.25 * typical, 6 * median(settled));
  std::size_t count = 1;
  while (count < half && sum_of(first_[count]) > limit) ++count;
  return count;
}

Steps StepFinder::Series::summarise(Unseen unseen) const {
  Steps steps{.count = count(), .warmup = warmup()};
  Moments moments = later_;
  for (std::size_t i = steps.warmup; i < first_.size(); ++i) moments.add(first_[i]);
  const double n = moments.count;
  const double mean = sum_of(moments.sum) / n;
  steps.mean_seconds = mean;
  const auto zero_unless = [](bool hidden) { return hidden ? std::nullopt : std::optional{0.0}; };
  const auto as_breakdown = [&](const Seconds& parts) {
    return Breakdown{
        .input = parts[kInput],
        .host_compute = parts[kCompute] + (unseen.collectives ? parts[kCollectives] : 0),
        .kernel_launch = zero_unless(unseen.device),
        .device_compute = zero_unless(unseen.device),
        .device_copy = zero_unless(unseen.device),
        .collectives = unseen.collectives ? std::nullopt : std::optional{parts[kCollectives]},
        .compile = parts[kCompile],
        .other = parts[kOther]};
  };
  Seconds parts{};
  std::ranges::transform(moments.sum, parts.begin(), [&](double sum) { return sum / n; });
  steps.breakdown = as_breakdown(parts);
  if (n < 2) return steps;
  const auto stddev = [&](double sum, double squares) {
    return std::sqrt(std::max(0.0, squares - (sum * sum / n)) / (n - 1));
  };
  steps.stddev_seconds = stddev(sum_of(moments.sum), moments.sum_of_squares);
  std::ranges::transform(moments.sum, moments.squares, parts.begin(), stddev);
  steps.breakdown_stddev = as_breakdown(parts);
  return steps;
}

}  // namespace layerwatt
