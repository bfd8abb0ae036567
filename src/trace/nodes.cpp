// Layers from the names of an ONNX graph's nodes. Each node is a layer, and the slashes in a name
// such as "/encoder/conv1/Conv" give the layers above it.
#include <algorithm>

#include "trace/owners.hpp"

namespace layerwatt::trace {
namespace {

LayerId add_node(std::string_view path, std::string_view type, Owners& owners) {
  LayerId layer = owners.child(kNoLayer, "", "graph");
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    if (!name.empty()) layer = owners.child(layer, name, path.empty() ? type : "scope");
  }
  return layer;
}

}  // namespace

Owners owners_by_nodes(const Trace& trace) {
  Owners owners{trace};
  owners.from_scopes = true;
  std::vector<Site> by_node(trace.names.size());
  std::vector<std::uint64_t> runs(trace.names.size());
  for (std::size_t process = 0; process < trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = trace.processes[process].tracks;
    // Threads come first, since only their events give a node's type.
    for (const bool on_device : {false, true}) {
      for (std::size_t track = 0; track < tracks.size(); ++track) {
        if (tracks[track].device.has_value() != on_device) continue;
        const auto site_of = [&](const TraceEvent& event) -> Site {
          if (event.role == TraceRole::compile) return Activity::compile;
          if (event.role == TraceRole::operation && runs[event.scope]++ == 0) {
            by_node[event.scope] = {
                add_node(trace.names[event.scope], trace.names[event.name], owners),
                Phase::forward};
          }
          return by_node[event.scope];
        };
        std::ranges::transform(tracks[track].events, owners.sites[process][track].begin(), site_of);
      }
    }
  }
  // A layer was called as often as the node in it that ran most often.
  owners.calls.resize(Site::count(owners.layers.size()));
  for (NameId node = 0; node < runs.size(); ++node) {
    if (runs[node] == 0) continue;
    for (LayerId id = by_node[node].layer(); id != kNoLayer; id = owners.layers[id].parent) {
      std::uint64_t& calls = owners.calls[Site{id, Phase::forward}.index()];
      calls = std::max(calls, runs[node]);
    }
  }
  return owners;
}

}  // namespace layerwatt::trace
