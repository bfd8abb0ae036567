// Which layer or activity each event of a trace belongs to.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/run.hpp"
#include "schema/trace.hpp"

namespace layerwatt::trace {

/// By track, then by event.
using ProcessSites = std::vector<std::vector<Site>>;

struct Owners {
  /// Every event starts as `other`.
  explicit Owners(const Trace& trace);

  /// The layer of this name and parent, which is added if need be. Past a limit, the parent.
  LayerId child(LayerId parent, std::string_view name, std::string_view type);
  void add_calls(Site site, std::uint64_t count);

  std::vector<ProcessSites> sites;  ///< By process.
  std::vector<LayerInfo> layers;
  std::vector<std::uint64_t> calls;  ///< By site index; it may be shorter.
  bool from_scopes = false;
  bool overflowed = false;

 private:
  std::map<std::pair<LayerId, std::string>, LayerId> ids_;
};

// These four leave device work without a scope as `other`. ResolvedTrace then gives it the owner
// of its launch.

/// From PyTorch's module frames, or else its annotations.
Owners owners_by_frames(const Trace& trace);
/// From name scopes. With a `model`, only its layers count.
Owners owners_by_scopes(const Trace& trace, std::span<const LayerInfo> model);
/// From the nodes of an ONNX graph.
Owners owners_by_nodes(const Trace& trace);
/// From what a live run was doing at the time. `shift` turns the trace's times into the run's.
Owners owners_by_run(const Trace& trace, const Run& run, Nanos shift);

/// "dense" of "dense_12".
std::string_view without_number(std::string_view name);

}  // namespace layerwatt::trace
