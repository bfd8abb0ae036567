#include "timeline/steps.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace layerwatt {
namespace {

constexpr std::size_t kStepsKept = 512;
constexpr std::size_t kDriftBlocks = 5;
constexpr std::size_t kTopLevelSitesKept = 256;

template <typename Parts>
double sum_of(const Parts& parts) {
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace

void StepStatistics::add(const StepSeconds& step) {
  whole_.add(sum_of(step));
  for (std::size_t part = 0; part < step.size(); ++part) parts_[part].add(step[part]);
}

void StepStatistics::describe(Steps& steps, std::span<const StepPart::Index> unseen) const {
  if (count() == 0) return;
  const auto breakdown = [&](const auto& figure) {
    std::array<std::optional<double>, kStepParts.size()> parts;
    std::ranges::transform(parts_, parts.begin(), figure);
    for (const StepPart::Index part : unseen) {
      // If not all collectives can be seen, count those that were as host compute.
      if (part == StepPart::collectives) accumulate(parts[StepPart::host_compute], parts[part]);
      parts[part].reset();
    }
    return breakdown_of(parts);
  };
  steps.mean_seconds = whole_.mean();
  steps.breakdown = breakdown(&Moments::mean);
  steps.stddev_seconds = whole_.stddev();
  steps.margin_seconds = mean_margin(steps.stddev_seconds, count());
  if (steps.stddev_seconds) steps.breakdown_stddev = breakdown(&Moments::stddev);
}

bool StepFinder::is_left_out(const Event& event) const {
  return left_out_ && event.time >= left_out_->begin && event.time <= left_out_->end;
}

StepFinder::StepFinder(const RunInfo& info, const Requests& requests,
                       std::optional<TimeRange> left_out)
    : left_out_{left_out},
      clock_{info.range.begin},
      request_ends_{requests.ends},
      in_requests_{requests.busy} {
  by_optimizer_.start(clock_);
  by_marks_.start(clock_);
  by_requests_.start(clock_);
  if (!requests.busy.empty()) first_request_ = requests.busy.front().begin;
}

void StepFinder::segment(const Segment& segment) {
  Segment rest = segment;
  const auto advance_to = [&](Nanos time) {
    advance(rest, std::max(time, rest.range.begin));
    rest.range.begin = std::max(time, rest.range.begin);
  };
  if (first_request_ && *first_request_ <= segment.range.end) {
    advance_to(*std::exchange(first_request_, std::nullopt));
    by_requests_.start(clock_);
  }
  for (; !request_ends_.empty() && request_ends_.front() <= segment.range.end;
       request_ends_ = request_ends_.subspan(1)) {
    advance_to(request_ends_.front());
    if (is_left_out({.time = request_ends_.front()})) continue;
    by_requests_.extend(clock_);
    by_requests_.cut();
  }
  advance(rest, segment.range.end);
}

/// Moves the clock over the segment, as far as `until`.
void StepFinder::advance(const Segment& segment, Nanos until) {
  const Site site = segment.site;
  StepPart::Index part = StepPart::host_compute;
  if (site == Activity::input) part = StepPart::input;
  if (site == Activity::collective) part = StepPart::collectives;
  if (site == Activity::compile) part = StepPart::compile;
  if (site == Activity::other || site == Activity::idle || site == Activity::profiler) {
    part = StepPart::other;
  }
  const Nanos begin = segment.range.begin;
  const Nanos hidden =
      left_out_ ? std::min(until, left_out_->end) - std::max(begin, left_out_->begin) : 0;
  const double seconds = to_seconds(until - begin - std::max<Nanos>(0, hidden)) * segment.weight;
  clock_.time = until;
  clock_.parts[part] += seconds;
  if (site == Activity::idle) clock_.idle += seconds;
  if (part == StepPart::host_compute) {
    compute_in_requests_ += to_seconds(in_requests_.overlap({begin, until})) * segment.weight;
  }
}

/// What comes before the job's first work is start-up, and no part of the first step.
void StepFinder::start_steps() {
  origin_ = clock_;
  by_optimizer_.start(clock_);
}

void StepFinder::entered(const Event& event, OpenSpans open) {
  if (!origin_ && open.back().site != Activity::profiler) start_steps();
  if (open.size() == 1 && !is_left_out(event)) note_top_level_call(open.back().site);
}

void StepFinder::note_top_level_call(Site site) {
  const bool is_call = site.is_layer() && site.phase() == Phase::forward;
  if (!is_call && site != Activity::compiled) return;
  const auto known = std::ranges::find(by_calls_, site, &std::pair<Site, Candidate>::first);
  if (known != by_calls_.end()) {
    known->second.extend(last_work_);
    known->second.cut();
  } else if (by_calls_.size() < kTopLevelSitesKept) {
    by_calls_.emplace_back(site, Candidate{}).second.start(origin_.value_or(clock_));
  }
}

void StepFinder::exited(const Event& event, OpenSpans open) {
  if (open.size() > 1 || is_left_out(event)) return;
  // A step ends with its last work. So the loss and the backward pass belong to the call before
  // them, and waiting for input belongs to the next.
  const Site site = open.back().site;
  if (site != Activity::input && site != Activity::profiler) last_work_ = clock_;
}

void StepFinder::marked(const Event& event, OpenSpans open) {
  if (is_left_out(event)) return;
  if (event.kind == EventKind::unsampled_call) {
    if (open.size() <= 1) note_top_level_call(Site::at(event.value));
    return;
  }
  if (event.kind == EventKind::user_step) {
    by_marks_.extend(clock_);
    by_marks_.cut();
    return;
  }
  if (event.kind != EventKind::optimizer_step) return;
  // Optimizers that take turns, as in a GAN, share a step. A new step starts when an optimizer
  // repeats, or when one appears that was not in the previous step.
  const bool newcomer = by_optimizer_.count() > 0 && !in_last_step_.contains(event.value);
  if (in_step_.contains(event.value) || newcomer) {
    by_optimizer_.cut();
    in_last_step_ = std::exchange(in_step_, {});
  }
  in_step_.insert(event.value);
  by_optimizer_.extend(clock_);
}

/// Chooses the top-level site whose calls mark the steps: the root model with the most parameters
/// or, if only submodules are called, the one that repeats least often.
StepFinder::Candidate StepFinder::choose_calls(const RunInfo& info) {
  for (auto& [site, steps] : by_calls_) {
    steps.extend(last_work_);
    steps.cut();
  }
  const auto best = std::ranges::max_element(by_calls_, {}, [&](const auto& candidate) {
    const auto& [site, steps] = candidate;
    const bool whole = site.is_layer() && info.layers[site.layer()].parent == kNoLayer;
    return std::tuple{whole ? info.layers[site.layer()].params.value_or(1) : 0, steps.count() > 1,
                      -static_cast<double>(steps.count())};
  });
  return best == by_calls_.end() ? Candidate{} : best->second;
}

Steps StepFinder::finish(const RunInfo& info, Diagnostics& warnings) {
  by_optimizer_.cut();
  // A few requests among other work, such as a sample after an evaluation, are not its steps.
  const bool serves = compute_in_requests_ > clock_.parts[StepPart::host_compute] / 2;
  const std::map<StepSource, Candidate> candidates{
      {StepSource::optimizer, by_optimizer_},
      {StepSource::requests, serves ? by_requests_ : Candidate{}},
      {StepSource::calls, choose_calls(info)},
      {StepSource::marks, by_marks_}};
  for (const StepSource source : step_sources(Recording::live)) {
    if (candidates.at(source).count() == 0) continue;
    Steps steps = candidates.at(source).summarise(info.unseen);
    steps.source = source;
    if (by_marks_.count() > 0 && by_marks_.count() != steps.count) {
      warnings.push_back(
          {Code::step_marks_ignored, by_marks_.count(), steps.count,
           source == StepSource::requests ? 2 : int{source == StepSource::optimizer}});
    }
    return steps;
  }
  return {};
}

void StepFinder::Candidate::cut() {
  if (!pending_) return;
  StepSeconds step{};
  std::ranges::transform(pending_->parts, start_.parts, step.begin(), std::minus{});
  start_ = *pending_;
  pending_.reset();
  if (first_.size() < kStepsKept) {
    first_.push_back(step);
    first_ends_.push_back(start_);
  } else {
    later_.add(step);
  }
}

/// The number of warm-up steps: the first, which includes set-up, and those that follow it for as
/// long as they are unusually slow.
std::size_t StepFinder::Candidate::warmup() const {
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

/// The margin of the mean step, from the means of a few consecutive blocks. Unlike the spread of
/// single steps, it shows a host that speeds up and slows down.
std::optional<double> StepFinder::Candidate::drift_margin(std::size_t warmup) const {
  const std::size_t length = (first_.size() - warmup) / kDriftBlocks;
  if (length < 2) return std::nullopt;
  Moments blocks;
  for (std::size_t begin = warmup; blocks.count() < kDriftBlocks; begin += length) {
    double sum = 0;
    for (std::size_t i = begin; i < begin + length; ++i) sum += sum_of(first_[i]);
    blocks.add(sum / static_cast<double>(length));
  }
  return mean_margin(blocks.stddev(), kDriftBlocks);
}

Steps StepFinder::Candidate::summarise(UnseenStepParts unseen) const {
  Steps steps{.count = count(), .warmup = warmup()};
  StepStatistics statistics = later_;
  for (std::size_t i = steps.warmup; i < first_.size(); ++i) statistics.add(first_[i]);
  std::vector<StepPart::Index> parts;
  if (unseen.device) {
    parts = {StepPart::kernel_launch, StepPart::device_compute, StepPart::device_copy};
  }
  if (unseen.collectives) parts.push_back(StepPart::collectives);
  statistics.describe(steps, parts);
  const Moment& settled = steps.warmup > 0 ? first_ends_[steps.warmup - 1] : origin_;
  steps.steady = {settled.time, start_.time};
  steps.idle_seconds = (start_.idle - settled.idle) / static_cast<double>(steps.steady_count());
  steps.margin_seconds = std::max(steps.margin_seconds, drift_margin(steps.warmup));
  return steps;
}

std::optional<Steps> steps_of_busiest_device(std::span<const Steps> devices) {
  std::optional<Steps> busiest;
  for (const Steps& steps : devices) {
    if (!steps.breakdown) continue;
    if (!busiest || steps.breakdown->host_compute > busiest->breakdown->host_compute) {
      busiest = steps;
    }
  }
  if (!busiest) return busiest;
  // StepFinder counts all work as `host_compute`, even on a device's timeline, so move it.
  for (auto* parts : {&busiest->breakdown, &busiest->breakdown_stddev}) {
    if (*parts) (*parts)->device_compute = std::exchange((*parts)->host_compute, 0);
  }
  return busiest;
}

Steps steps_of_ranks(std::span<const Steps> ranks) {
  Steps job;
  Moments whole;
  Moments idle;
  std::array<Moments, kStepParts.size()> means;
  std::array<bool, kStepParts.size()> unseen{};
  std::array<std::optional<double>, kStepParts.size()> spreads;
  for (const Steps& steps : ranks) {
    if (!steps.mean_seconds || !steps.breakdown) continue;
    if (whole.count() == 0) job.source = steps.source;
    if (steps.count > job.count) {
      job.count = steps.count;
      job.warmup = steps.warmup;
    }
    whole.add(*steps.mean_seconds);
    if (steps.idle_seconds) idle.add(*steps.idle_seconds);
    job.stddev_seconds = std::max(job.stddev_seconds, steps.stddev_seconds);
    job.margin_seconds = std::max(job.margin_seconds, steps.margin_seconds);
    for (std::size_t part = 0; part < means.size(); ++part) {
      const std::optional<double> mean = parts_of(steps.breakdown)[part];
      means[part].add(mean.value_or(0));
      unseen[part] = unseen[part] || !mean;
      spreads[part] = std::max(spreads[part], parts_of(steps.breakdown_stddev)[part]);
    }
  }
  if (whole.count() == 0) return job;
  std::array<std::optional<double>, kStepParts.size()> parts;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (means[part].mean() > 0 || !unseen[part]) {
      parts[part] = means[part].mean();
    } else {
      spreads[part].reset();
    }
  }
  job.mean_seconds = whole.mean();
  if (idle.count() == whole.count()) job.idle_seconds = idle.mean();
  job.breakdown = breakdown_of(parts);
  if (job.stddev_seconds) job.breakdown_stddev = breakdown_of(spreads);
  return job;
}

}  // namespace layerwatt
