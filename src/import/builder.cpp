#include "import/builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "base/text.hpp"

namespace layerwatt::import {
namespace {

/// The median start of a sample of the events.
std::optional<Nanos> typical_time(const TraceProcess& process) {
  std::size_t events = 0;
  for (const TraceTrack& track : process.tracks) events += track.events.size();
  std::vector<Nanos> times;
  for (const TraceTrack& track : process.tracks) {
    for (std::size_t i = 0; i < track.events.size(); i += 1 + (events / 1024)) {
      times.push_back(track.events[i].begin);
    }
  }
  if (times.empty()) return std::nullopt;
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// JAX is told from TensorFlow by the names of events, which some hosts of a job may lack.
std::string_view family_of(std::string_view framework) {
  return framework == "jax" ? "tensorflow" : framework;
}

void shift(TraceProcess& process, Nanos by) {
  process.range = {process.range.begin + by, process.range.end + by};
  for (TimeRange& step : process.device_steps) step = {step.begin + by, step.end + by};
  for (TraceTrack& track : process.tracks) {
    for (TraceEvent& event : track.events) event.begin += by;
  }
}

/// Numbers the files that name no rank. Files that follow each other in time are taken to be one
/// process, and files that overlap to be different ones.
void number_ranks(Trace& trace) {
  std::vector<Nanos> busy_until;
  for (TraceProcess& process : trace.processes) {
    if (process.rank) continue;
    auto free =
        std::ranges::find_if(busy_until, [&](Nanos end) { return end <= process.range.begin; });
    if (free == busy_until.end()) free = busy_until.emplace(free);
    *free = process.range.end;
    process.rank = free - busy_until.begin();
  }
  if (!busy_until.empty() && trace.processes.size() > 1) {
    trace.warnings.push_back({Code::trace_ranks_numbered});
  }
  std::ranges::stable_sort(trace.processes, {}, &TraceProcess::rank);
}

}  // namespace

TraceBuilder::TraceBuilder() { ids_.emplace(trace_.names.emplace_back(), 0); }

void TraceBuilder::open(const TraceSource& source) {
  source_ = &source;
  process_ = {.file = printable(source.name.filename().string())};
  recorded_.reset();
  repaired_names_ = records_ = 0;
}

NameId TraceBuilder::intern(std::string_view name) {
  if (const auto known = ids_.find(name); known != ids_.end()) return known->second;
  std::string valid = valid_utf8(name);
  if (valid != name) {
    ++repaired_names_;
    return intern(valid);
  }
  name_bytes_ += name.size();
  if (name_bytes_ > kMaxNameBytes || ids_.size() > kMaxNames) {
    throw source_->refuse("it has more than the limit of 2 million names, or 256 MB of them",
                          kRecordLess);
  }
  const auto id = static_cast<NameId>(trace_.names.size());
  ids_.emplace(trace_.names.emplace_back(std::move(valid)), id);
  return id;
}

std::uint32_t TraceBuilder::add_track(std::string_view name, std::optional<std::int64_t> device) {
  if (++tracks_ > kMaxTracks) {
    throw source_->refuse("it has more than the limit of 65,535 threads and streams",
                          "Give fewer ranks at once.");
  }
  TraceTrack& track = process_.tracks.emplace_back(TraceTrack{this->name(intern(name))});
  if (device) {
    std::vector<TraceDevice>& devices = process_.devices;
    const auto known = std::ranges::find(devices, *device, &TraceDevice::index);
    track.device = static_cast<std::uint32_t>(known - devices.begin());
    if (known == devices.end()) devices.push_back({*device});
  }
  return static_cast<std::uint32_t>(process_.tracks.size() - 1);
}

std::uint32_t TraceBuilder::add_arguments(TraceArguments arguments, std::size_t bytes) {
  argument_bytes_ += bytes;
  if (trace_.arguments.empty()) trace_.arguments.emplace_back();
  trace_.arguments.push_back(std::move(arguments));
  return static_cast<std::uint32_t>(trace_.arguments.size() - 1);
}

void TraceBuilder::count_record() {
  if (++records_ <= kMaxNames) return;
  throw source_->refuse("it has more than the limit of 2 million names", kRecordLess);
}

void TraceBuilder::refuse_events() const {
  throw source_->refuse("it has more than the limit of 50 million events", kRecordLess);
}

void TraceBuilder::sort() {
  const auto typical = typical_time(process_);
  if (!typical) return;
  const auto absurd = [&](TimeRange range) {
    return range.begin < *typical - kLongestTrace || range.end > *typical + kLongestTrace ||
           range.end < range.begin;
  };
  TimeRange& whole = process_.range = {*typical, *typical};
  const auto widen = [&](TimeRange range) {
    whole = {std::min(whole.begin, range.begin), std::max(whole.end, range.end)};
  };
  std::size_t dropped = 0;
  for (TraceTrack& track : process_.tracks) {
    const auto tail = std::ranges::remove_if(
        track.events, [&](const TraceEvent& event) { return absurd({event.begin, event.end()}); });
    dropped += tail.size();
    track.events.erase_from(tail.begin());
    const auto before = [](const TraceEvent& a, const TraceEvent& b) {
      return std::tie(a.begin, b.length, a.role) < std::tie(b.begin, a.length, b.role);
    };
    if (!std::ranges::is_sorted(track.events, before)) std::ranges::sort(track.events, before);
    for (const TraceEvent& event : track.events) widen({event.begin, event.end()});
  }
  std::erase_if(process_.device_steps, absurd);
  for (const TimeRange& step : process_.device_steps) widen(step);
  if (recorded_ && !absurd(*recorded_)) widen(*recorded_);
  if (dropped > 0) {
    warn({Code::trace_stray_times, file(), dropped});
  }
}

void TraceBuilder::close(std::string_view framework, std::optional<Nanos> base) {
  const auto has_events = [](const TraceTrack& track) { return track.events.size() > 0; };
  if (std::ranges::none_of(process_.tracks, has_events)) {
    throw source_->refuse("it holds no operator, kernel or annotation that can be read",
                          "Check that the file is whole, and that the profiler was recording "
                          "while the model ran.");
  }
  if (repaired_names_ > 0) {
    warn({Code::trace_invalid_utf8, file(), repaired_names_});
  }
  bases_.push_back(base.value_or(0));
  on_wall_clock_ = on_wall_clock_ && base;
  if (!empty()) {
    const Nanos first = trace_.processes.front().range.begin + bases_.front();
    const bool related = family_of(framework) == family_of(trace_.framework) &&
                         std::abs(process_.range.begin + bases_.back() - first) <= kLongestTrace;
    if (!related) {
      throw source_->refuse(fmt::format("it is from another framework or another week than {}",
                                        trace_.processes.front().file),
                            "Give the traces of one job.");
    }
  }
  trace_.framework = framework;
  trace_.processes.push_back(std::move(process_));
}

Trace TraceBuilder::finish() {
  Nanos start = INT64_MAX;
  for (std::size_t i = 0; i < bases_.size(); ++i) {
    start = std::min(start, trace_.processes[i].range.begin + bases_[i]);
  }
  for (std::size_t i = 0; i < bases_.size(); ++i) {
    shift(trace_.processes[i], bases_[i] - start);
    trace_.length = std::max(trace_.length, trace_.processes[i].range.end);
  }
  trace_.clock_start = start - bases_.front();
  if (on_wall_clock_) trace_.unix_start = start;
  number_ranks(trace_);
  return std::move(trace_);
}

}  // namespace layerwatt::import
