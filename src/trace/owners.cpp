#include "trace/owners.hpp"

#include <algorithm>

#include "timeline/timeline.hpp"

namespace layerwatt::trace {
namespace {

constexpr std::size_t kMaxTraceLayers = 20'000;
constexpr std::size_t kDeepestLayer = 64;
constexpr std::size_t kLongestLayerName = 256;

/// For each lane, its segments in `range`, with those of one site joined.
std::map<std::uint16_t, std::vector<Segment>> lanes_during(const Run& run, TimeRange range) {
  std::map<std::uint16_t, std::vector<Segment>> lanes;
  SegmentCursor{run}.visit(range.end, INT64_MAX, [&](const Segment& segment) {
    if (segment.range.end <= range.begin) return;
    std::vector<Segment>& lane = lanes[segment.lane];
    if (!lane.empty() && lane.back().site == segment.site &&
        lane.back().range.end == segment.range.begin) {
      lane.back().range.end = segment.range.end;
    } else {
      lane.push_back(segment);
    }
  });
  return lanes;
}

}  // namespace

Owners::Owners(const Trace& trace) {
  for (const TraceProcess& process : trace.processes) {
    ProcessSites& tracks = sites.emplace_back();
    for (const TraceTrack& track : process.tracks) tracks.emplace_back(track.events.size());
  }
}

LayerId Owners::child(LayerId parent, std::string_view name, std::string_view type) {
  std::pair key{parent, std::string{name.substr(0, kLongestLayerName)}};
  if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
  std::size_t depth = 0;
  for (LayerId above = parent; above != kNoLayer; above = layers[above].parent) ++depth;
  if (layers.size() >= kMaxTraceLayers || depth >= kDeepestLayer) {
    overflowed = true;
    return parent;
  }
  layers.push_back({parent, key.second, std::string{type.substr(0, kLongestLayerName)}});
  return ids_[std::move(key)] = static_cast<LayerId>(layers.size() - 1);
}

void Owners::add_calls(Site site, std::uint64_t count) {
  if (site.index() >= calls.size()) calls.resize(site.index() + 1);
  calls[site.index()] += count;
}

std::string_view without_number(std::string_view name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  const bool numbered =
      last != std::string_view::npos && last > 0 && last + 1 < name.size() && name[last] == '_';
  return numbered ? name.substr(0, last) : name;
}

Owners owners_by_run(const Trace& trace, const Run& run, Nanos shift) {
  Owners owners{trace};
  owners.layers = run.info().layers;
  const auto lanes = lanes_during(run, {shift, shift + trace.length});
  // A run does not record which thread a lane was, so choose the lane whose segment best matches
  // the event's start and end.
  const auto site_of = [&](TimeRange event) {
    const Nanos middle = event.begin + (event.length() / 2);
    Site site;
    Nanos least = INT64_MAX;
    for (const auto& [number, lane] : lanes) {
      const auto found = std::ranges::upper_bound(
          lane, middle, {}, [](const Segment& segment) { return segment.range.end; });
      if (found == lane.end() || found->range.begin > middle) continue;
      const Nanos misfit =
          std::abs(found->range.begin - event.begin) + std::abs(found->range.end - event.end);
      if (misfit < least) site = found->site;
      least = std::min(least, misfit);
    }
    return site;
  };
  for (std::size_t process = 0; process < trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = trace.processes[process].tracks;
    for (std::size_t track = 0; track < tracks.size(); ++track) {
      if (tracks[track].device) continue;
      std::ranges::transform(tracks[track].events, owners.sites[process][track].begin(),
                             [&](const TraceEvent& event) {
                               return site_of({event.begin + shift, event.end() + shift});
                             });
    }
  }
  return owners;
}

}  // namespace layerwatt::trace
