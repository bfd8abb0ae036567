#include "trace/trace_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

constexpr std::size_t kBatchEvents = std::size_t{1} << 14U;

/// Gathers spans track by track, and gives them back in the order of time, in a run's few lanes.
class SpanLog {
 public:
  SpanLog(TimeRange range, Nanos shift) : range_{range}, shift_{shift} {}

  void next_track() { tracks_.emplace_back(); }
  void enter(Nanos time, Site site) { add(time, site.index(), EventKind::enter); }
  void exit(Nanos time) { add(time, 0, EventKind::exit); }

  std::vector<EventBatch> finish(std::vector<std::string>& warnings) {
    std::erase_if(tracks_, [](const Thread& track) { return track.events.empty(); });
    std::vector<Thread*> heap;
    for (Thread& track : tracks_) heap.push_back(&track);
    const auto next = [](const Thread* track) { return track->events.front().time; };
    std::ranges::make_heap(heap, std::greater{}, next);
    batches_.push_back({.range = range_});
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater{}, next);
      take(*heap.back());
      if (heap.back()->events.empty()) {
        heap.pop_back();
      } else {
        std::ranges::push_heap(heap, std::greater{}, next);
      }
    }
    if (dropped_ > 0) {
      warnings.push_back(fmt::format(
          "{} spans were left out of the layers' figures, as more than {} threads or streams were "
          "busy at once. Give fewer ranks.",
          dropped_, kMaxLanes));
    }
    return std::move(batches_);
  }

 private:
  struct Thread {
    std::deque<Event> events;
    std::size_t depth = 0;
    std::size_t lane = kMaxLanes;
  };

  void add(Nanos time, std::uint32_t value, EventKind kind) {
    tracks_.back().events.push_back(
        {std::clamp(time + shift_, range_.begin, range_.end), value, 0, kind});
  }

  void take(Thread& track) {
    Event event = track.events.front();
    track.events.pop_front();
    const bool enters = event.kind == EventKind::enter;
    if (enters && track.depth == 0) {
      track.lane = static_cast<std::size_t>(
          std::ranges::find_if(open_, &std::vector<Event>::empty) - open_.begin());
    }
    track.depth = enters ? track.depth + 1 : track.depth - 1;
    if (track.lane == kMaxLanes) {
      dropped_ += enters ? 1 : 0;
      return;
    }
    if (batches_.back().events.size() == kBatchEvents) {
      batches_.back().range.end = event.time;
      EventBatch& batch = batches_.emplace_back(EventBatch{.range = {event.time, range_.end}});
      for (const auto& lane : open_) batch.open.insert(batch.open.end(), lane.begin(), lane.end());
    }
    event.lane = static_cast<std::uint16_t>(track.lane);
    batches_.back().events.push_back(event);
    if (enters) {
      open_[track.lane].push_back(event);
    } else {
      open_[track.lane].pop_back();
    }
  }

  TimeRange range_;
  Nanos shift_;
  std::deque<Thread> tracks_;
  std::vector<std::vector<Event>> open_{kMaxLanes};
  std::vector<EventBatch> batches_;
  std::size_t dropped_ = 0;
};

void log_thread(const TraceEvents& events, const std::vector<Site>& sites, SpanLog& log) {
  struct Level {
    Site site;
    std::uint32_t depth = 0;
    bool opened = false;
  };
  log.next_track();
  const auto enter = [&](std::size_t index, TimeRange range, Level outer) {
    if (sites[index] == outer.site || outer.depth + 1 == kMaxDepth) {
      return Level{outer.site, outer.depth};
    }
    log.enter(range.begin, sites[index]);
    return Level{sites[index], outer.depth + 1, true};
  };
  walk_nested(events, Level{}, enter, [&](Level level, TimeRange range) {
    if (level.opened) log.exit(range.end);
  });
}

}  // namespace

TraceRun::TraceRun(const Study& study, RunInfo about, Nanos shift,
                   std::shared_ptr<const Run> sensors)
    : info_{std::move(about)}, sensors_{std::move(sensors)} {
  info_.layers = study.owners.layers;
  SpanLog host{info_.range, shift};
  std::vector<bool> unlisted(Site::count(info_.layers.size()));
  study.each_on_device([&](const TraceEvent&, Site site) { unlisted[site.index()] = true; });
  for (std::size_t process = 0; process < study.trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = study.trace.processes[process].tracks;
    for (std::size_t track = 0; track < tracks.size(); ++track) {
      if (tracks[track].device) continue;
      const std::vector<Site>& sites = study.owners.sites[process][track];
      log_thread(tracks[track].events, sites, host);
      for (const Site site : sites) unlisted[site.index()] = false;
    }
  }
  // A layer that XLA compiled is seen on the device only. An empty span gives it a row.
  host.next_track();
  for (std::size_t site = 0; site < unlisted.size(); ++site) {
    if (!unlisted[site] || !Site::at(site).is_layer()) continue;
    host.enter(0, Site::at(site));
    host.exit(0);
  }
  host_ = host.finish(info_.warnings);
}

}  // namespace layerwatt::trace
