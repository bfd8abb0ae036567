#include "timeline/steps.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace layerwatt {
namespace {

// Torch asks for 3 steps before a graph is captured, and 11 under DistributedDataParallel.
constexpr std::uint64_t kMostStepsBeforeCapture = 16;

constexpr std::size_t kStepsKept = 512;
constexpr std::size_t kDriftBlocks = 5;
constexpr std::size_t kTopLevelSitesKept = 256;

template <typename Parts>
double sum_of(const Parts& parts) {
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

StepPart::Index part_of(Site site) {
  if (site == Activity::input) return StepPart::input;
  if (site == Activity::collective) return StepPart::collectives;
  if (site == Activity::compile) return StepPart::compile;
  const bool is_other =
      site == Activity::other || site == Activity::idle || site == Activity::profiler;
  return is_other ? StepPart::other : StepPart::host_compute;
}

}  // namespace

bool OptimizerTurns::starts_step(std::uint32_t optimizer) {
  const bool is_first = in_step_.empty();
  const bool is_newcomer = !in_last_step_.empty() && !in_last_step_.contains(optimizer);
  const bool is_next = in_step_.contains(optimizer) || is_newcomer;
  if (is_next) in_last_step_ = std::exchange(in_step_, {});
  in_step_.insert(optimizer);
  return is_first || is_next;
}

void StepStatistics::add(const StepSeconds& step) {
  whole_.add(sum_of(step));
  for (std::size_t part = 0; part < step.size(); ++part) parts_[part].add(step[part]);
}

void StepStatistics::describe(Steps& steps, std::span<const StepPart::Index> unseen,
                              const std::optional<StepSeconds>& means) const {
  if (count() == 0 && !means) return;
  const auto breakdown = [&](const auto& figures, const auto& figure) {
    std::array<std::optional<double>, kStepParts.size()> parts;
    std::ranges::transform(figures, parts.begin(), figure);
    for (const StepPart::Index part : unseen) {
      // If not all collectives can be seen, count those that were as host compute.
      if (part == StepPart::collectives) accumulate(parts[StepPart::host_compute], parts[part]);
      parts[part].reset();
    }
    return breakdown_of(parts);
  };
  steps.mean_seconds = means ? sum_of(*means) : whole_.mean();
  steps.breakdown = means ? breakdown(*means, std::identity{}) : breakdown(parts_, &Moments::mean);
  steps.stddev_seconds = whole_.stddev();
  steps.margin_seconds = mean_margin(steps.stddev_seconds, count());
  if (steps.stddev_seconds) steps.breakdown_stddev = breakdown(parts_, &Moments::stddev);
}

bool StepFinder::is_left_out(const Event& event) const {
  return left_out_ && event.time >= left_out_->begin && event.time <= left_out_->end;
}

StepFinder::StepFinder(const RunInfo& info, const Requests& requests,
                       std::optional<TimeRange> left_out)
    : left_out_{left_out},
      clock_{info.range.begin},
      request_ends_{requests.ends},
      summed_requests_{requests.summed},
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
  const StepPart::Index part = part_of(site);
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

/// The steps of a site that has just had so many top-level calls, or null if it marks none. A step
/// ends at the next call, so a site's first call is taken off `calls`.
StepFinder::Candidate* StepFinder::calls_of(Site site, std::uint64_t& calls) {
  const bool is_call = site.is_layer() && site.phase() == Phase::forward;
  if (calls == 0 || (!is_call && site != Activity::compiled && site != Activity::graph)) {
    return nullptr;
  }
  const auto known = std::ranges::find(by_calls_, site, &std::pair<Site, Candidate>::first);
  if (known != by_calls_.end()) return &known->second;
  if (by_calls_.size() == kTopLevelSitesKept) return nullptr;
  --calls;
  by_calls_.emplace_back(site, Candidate{}).second.start(origin_.value_or(clock_));
  return &by_calls_.back().second;
}

void StepFinder::note_replays(Site site, std::uint64_t calls) {
  if (site.is_layer() && site.phase() == Phase::forward && calls > 0) replays_in_series_ = 0;
  if (site == Activity::graph) replays_in_series_ += calls;
  most_replays_in_series_ = std::max(most_replays_in_series_, replays_in_series_);
}

void StepFinder::note_top_level_call(Site site) {
  std::uint64_t calls = 1;
  note_replays(site, calls);
  Candidate* const steps = calls_of(site, calls);
  if (steps == nullptr || calls == 0) return;
  steps->extend(last_work_);
  steps->cut();
}

void StepFinder::note_starved(Nanos time) {
  clock_.parts[StepPart::host_compute] -= to_seconds(time);
  clock_.parts[StepPart::kernel_launch] += to_seconds(time);
}

/// The number of requests that end in a summed stretch with so many seconds of compute.
std::uint64_t StepFinder::take_requests(TimeRange range, double compute) {
  std::uint64_t count = 0;
  Nanos busy = in_requests_.overlap(range);
  for (; !request_ends_.empty() && request_ends_.front() <= range.end; ++count) {
    request_ends_ = request_ends_.subspan(1);
  }
  for (; !summed_requests_.empty(); summed_requests_ = summed_requests_.subspan(1)) {
    const Region& region = summed_requests_.front();
    if (std::midpoint(region.range.begin, region.range.end) > range.end) break;
    count += region.sums->calls;
    busy += region.sums->covered;
  }
  compute_in_requests_ += std::min(compute, to_seconds(busy));
  return count;
}

void StepFinder::summed(TimeRange range, const EventSums& sums) {
  const Moment before = clock_;
  const auto is_span = [](const SiteSums& one) {
    return one.calls > 0 && one.site != Activity::profiler;
  };
  if (!origin_ && std::ranges::any_of(sums.sites, is_span)) start_steps();
  clock_.time = range.end;
  for (const SiteSums& one : sums.sites) {
    clock_.parts[part_of(one.site)] += to_seconds(one.wall);
    if (one.site == Activity::idle) clock_.idle += to_seconds(one.wall);
  }
  const double compute =
      clock_.parts[StepPart::host_compute] - before.parts[StepPart::host_compute];
  note_starved(sums.starved);
  if (compute > 0) last_work_ = clock_;
  const std::uint64_t requests = take_requests(range, compute);
  if (first_request_ && (requests > 0 || *first_request_ <= range.end)) {
    first_request_.reset();
    by_requests_.start(before);
  }
  by_requests_.add_summed(requests, clock_);
  by_optimizer_.add_summed(sums.optimizer_steps, clock_);
  by_marks_.add_summed(sums.user_steps, clock_);
  const bool only_replays =
      sums.optimizer_steps == 0 && std::ranges::none_of(sums.sites, [](const SiteSums& one) {
        return one.site.is_layer() && one.outermost > 0;
      });
  if (!only_replays) replays_in_series_ = 0;
  if (sums.optimizer_steps > 0) most_replays_in_series_ = 0;
  for (const SiteSums& one : sums.sites) {
    std::uint64_t calls = one.outermost;
    if (only_replays) note_replays(one.site, calls);
    if (Candidate* const steps = calls_of(one.site, calls)) steps->add_summed(calls, clock_);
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
  if (event.kind == EventKind::starved) {
    note_starved(event.value * kMicrosecond);
    return;
  }
  if (event.kind == EventKind::user_step) {
    by_marks_.extend(clock_);
    by_marks_.cut();
    return;
  }
  if (event.kind != EventKind::optimizer_step) return;
  replays_in_series_ = most_replays_in_series_ = 0;
  if (turns_.starts_step(event.value)) by_optimizer_.cut();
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
  std::map<StepSource, Candidate> candidates{
      {StepSource::optimizer, by_optimizer_},
      {StepSource::requests, serves ? by_requests_ : Candidate{}},
      {StepSource::calls, choose_calls(info)},
      {StepSource::marks, by_marks_}};
  // A job that captures its whole step as a graph calls its model and optimizer only to warm up.
  const auto replays =
      std::ranges::find(by_calls_, Site{Activity::graph}, &std::pair<Site, Candidate>::first);
  const std::uint64_t others =
      by_optimizer_.count() > 0 ? by_optimizer_.count() : candidates[StepSource::calls].count();
  if (replays != by_calls_.end() && most_replays_in_series_ > others &&
      by_optimizer_.count() <= kMostStepsBeforeCapture) {
    candidates[StepSource::optimizer] = {};
    candidates[StepSource::calls] = replays->second;
  }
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
  if (std::exchange(began_in_sum_, false)) {
    ++summed_;
  } else if (first_.size() < kStepsKept && summed_ == 0) {
    first_.push_back(step);
    first_ends_.push_back(start_);
  } else {
    later_.add(step);
  }
}

void StepFinder::Candidate::add_summed(std::uint64_t steps, const Moment& clock) {
  if (steps == 0) return;
  cut();
  summed_ += steps;
  start_ = clock;
  began_in_sum_ = true;
}

/// The number of warm-up steps: the first, which includes set-up, and those that follow it for as
/// long as they are unusually slow.
std::size_t StepFinder::Candidate::warmup() const {
  if (first_.size() < 2) return summed_ > 0 ? first_.size() : 0;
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
    parts = {StepPart::device_compute, StepPart::device_copy};
    if (start_.parts[StepPart::kernel_launch] <= 0) parts.push_back(StepPart::kernel_launch);
  }
  if (unseen.collectives) parts.push_back(StepPart::collectives);
  const Moment& settled = steps.warmup > 0 ? first_ends_[steps.warmup - 1] : origin_;
  std::optional<StepSeconds> means;
  if (summed_ > 0) {
    std::ranges::transform(start_.parts, settled.parts, means.emplace().begin(),
                           [&](double end, double begin) {
                             return (end - begin) / static_cast<double>(steps.steady_count());
                           });
  }
  statistics.describe(steps, parts, means);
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
  // StepFinder counts all work as `host_compute`, even on a device's timeline, so move it. Where
  // the device waited for the host, its events cannot tell launching from other work.
  for (auto* parts : {&busiest->breakdown, &busiest->breakdown_stddev}) {
    if (!*parts) continue;
    (*parts)->device_compute =
        std::max(0.0, std::exchange((*parts)->host_compute, std::nullopt).value_or(0));
    (*parts)->kernel_launch = (*parts)->kernel_launch.value_or(0);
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
