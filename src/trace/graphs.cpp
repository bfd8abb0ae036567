#include "trace/graphs.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace layerwatt::trace {
namespace {

/// The kernels of a capture or a replay, and then its copies. Each part is in the order of time.
using GraphNodes = std::vector<Place>;

/// What a capture and its replays have in common.
struct GraphKey {
  std::int64_t rank = 0;
  std::size_t kernels = 0;
  std::vector<NameId> names;  ///< Of the kernels. HIP's launches have them, and CUDA's do not.

  bool operator<(const GraphKey& other) const {
    return std::tie(rank, kernels, names) < std::tie(other.rank, other.kernels, other.names);
  }
};

struct CapturedGraph {
  std::size_t process = 0;
  std::size_t number = 0;  ///< Its place in the process's captures.
  GraphNodes nodes;
};

bool is_copy_node(const TraceEvent& event) {
  return event.role == TraceRole::copy || event.call == RuntimeCall::copy;
}

/// Puts the nodes in their order, and gives their key.
GraphKey arrange_nodes(const TraceProcess& process, GraphNodes& nodes) {
  std::ranges::stable_sort(nodes, {}, [&](Place place) {
    return std::pair{is_copy_node(event_at(process, place)), event_at(process, place).begin};
  });
  GraphKey key{*process.rank};
  for (const Place place : nodes) {
    const TraceEvent& event = event_at(process, place);
    if (is_copy_node(event)) break;
    ++key.kernels;
    key.names.push_back(event.is_kernel() ? event.name : event.scope);
  }
  if (std::ranges::count(key.names, NameId{0}) > 0) key.names.clear();
  return key;
}

std::vector<GraphCapture> find_captures(const TraceProcess& process) {
  std::vector<GraphCapture> captures;
  for (const TraceTrack& track : process.tracks) {
    const TraceEvent* start = nullptr;
    for (const TraceEvent& event : track.events) {
      if (event.call == RuntimeCall::begin_capture) start = &event;
      if (event.call != RuntimeCall::end_capture || start == nullptr) continue;
      captures.push_back({{std::exchange(start, nullptr)->begin, event.begin}});
    }
  }
  std::ranges::sort(captures, {}, [](const GraphCapture& capture) { return capture.range.begin; });
  for (std::size_t i = 1; i < captures.size(); ++i) {
    captures[i - 1].range.end = std::min(captures[i - 1].range.end, captures[i].range.begin);
  }
  return captures;
}

std::optional<std::size_t> capture_at(std::span<const GraphCapture> captures, Nanos time) {
  const auto found = std::ranges::upper_bound(
      captures, time, {}, [](const GraphCapture& capture) { return capture.range.end; });
  if (found == captures.end() || found->range.begin > time) return std::nullopt;
  return found - captures.begin();
}

/// By capture, the launches that ran nothing. Autograd's threads take part, so all are searched.
std::vector<GraphNodes> captured_nodes(const TraceProcess& process,
                                       std::span<const GraphCapture> captures,
                                       std::span<const Launch> launches) {
  std::vector<GraphNodes> nodes(captures.size());
  for (std::uint32_t track = 0; track < process.tracks.size() && !captures.empty(); ++track) {
    const TraceEvents& events = process.tracks[track].events;
    for (std::uint32_t index = 0; index < events.size(); ++index) {
      const TraceEvent& event = events[index];
      if (event.call != RuntimeCall::kernel && event.call != RuntimeCall::copy) continue;
      const Place place{track, index};
      const auto capture = capture_at(captures, event.begin);
      if (capture && !std::ranges::binary_search(launches, place, {}, &Launch::call)) {
        nodes[*capture].push_back(place);
      }
    }
  }
  return nodes;
}

class GraphMatcher {
 public:
  GraphMatcher(const Trace& trace, std::span<const std::vector<Launch>> launches)
      : trace_{&trace}, graphs_(trace.processes.size()) {
    for (std::size_t i = 0; i < graphs_.size(); ++i) add_captures(i, launches[i]);
    for (std::size_t i = 0; i < graphs_.size() && !captured_.empty(); ++i) {
      add_replays(i, launches[i]);
    }
  }

  std::vector<ProcessGraphs> finish() && {
    for (ProcessGraphs& graphs : graphs_) {
      std::ranges::stable_sort(graphs.launches, {}, &CapturedLaunch::call);
    }
    return std::move(graphs_);
  }

 private:
  void add_captures(std::size_t number, std::span<const Launch> launches) {
    const TraceProcess& process = trace_->processes[number];
    graphs_[number].captures = find_captures(process);
    std::vector<GraphNodes> nodes = captured_nodes(process, graphs_[number].captures, launches);
    for (std::size_t capture = 0; capture < nodes.size(); ++capture) {
      const GraphKey key = arrange_nodes(process, nodes[capture]);
      captured_[key].push_back({number, capture, std::move(nodes[capture])});
    }
  }

  void add_replays(std::size_t number, std::span<const Launch> launches) {
    for (auto next = launches.begin(); next != launches.end();) {
      const Place call = next->call;
      GraphNodes nodes;
      for (; next != launches.end() && next->call == call; ++next) nodes.push_back(next->work);
      const bool replays = event_at(trace_->processes[number], call).call == RuntimeCall::replay;
      if (replays && add_replay(number, nodes)) graphs_[number].matched_replays.push_back(call);
    }
  }

  bool add_replay(std::size_t number, GraphNodes& nodes) {
    GraphKey key = arrange_nodes(trace_->processes[number], nodes);
    auto found = captured_.find(key);
    if (found == captured_.end()) {
      // Without names only the order is left to go by, and several streams do not keep it.
      const auto in_first_stream = [&](Place place) { return place.track == nodes[0].track; };
      if (!std::ranges::all_of(std::span{nodes}.first(key.kernels), in_first_stream)) return false;
      key.names.clear();
      found = captured_.find(key);
    }
    if (found == captured_.end() || found->second.size() > 1) return false;
    const CapturedGraph& graph = found->second.front();
    if (graph.nodes.size() != nodes.size()) return false;
    ProcessGraphs& home = graphs_[graph.process];
    ++home.captures[graph.number].replays;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      home.launches.push_back({graph.nodes[i], number, nodes[i]});
    }
    return true;
  }

  const Trace* trace_;
  std::vector<ProcessGraphs> graphs_;
  std::map<GraphKey, std::vector<CapturedGraph>> captured_;
};

}  // namespace

std::uint64_t ProcessGraphs::runs_at(Nanos time) const {
  const auto capture = capture_at(captures, time);
  return capture ? captures[*capture].replays : 1;
}

std::vector<ProcessGraphs> match_graphs(const Trace& trace,
                                        std::span<const std::vector<Launch>> launches) {
  return GraphMatcher{trace, launches}.finish();
}

}  // namespace layerwatt::trace
