// Finds the layers of a PyTorch trace from its module frames or annotations. Backward nodes are
// assigned to layers by the rule in record/origins.hpp.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "trace/owners.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

constexpr std::uint32_t kNoCall = UINT32_MAX;
constexpr std::size_t kMaxWaitingThreads = 64;

bool has_role(const Trace& trace, TraceRole role) {
  return std::ranges::any_of(trace.processes, [&](const TraceProcess& process) {
    return std::ranges::any_of(process.tracks, [&](const TraceTrack& track) {
      return std::ranges::find(track.events, role, &TraceEvent::role) != track.events.end();
    });
  });
}

class FrameReader {
 public:
  FrameReader(const Trace& trace, Owners& owners)
      : trace_{&trace}, owners_{&owners}, by_modules_{has_role(trace, TraceRole::module)} {}

  void read(const TraceProcess& process, ProcessSites& sites) {
    calls_.clear();
    forward_by_link_.clear();
    waiting_.clear();
    // Autograd's threads come last, when the calls that made their nodes are known.
    std::vector<std::size_t> order(process.tracks.size());
    std::iota(order.begin(), order.end(), 0);
    const auto with_nodes = std::ranges::stable_partition(order, [&](std::size_t track) {
      return std::ranges::none_of(process.tracks[track].events,
                                  [](const TraceEvent& event) { return event.backward; });
    });
    // The thread that calls backward() can run some nodes too, but it does not start with one.
    std::ranges::stable_partition(
        with_nodes, [&](std::size_t track) { return !process.tracks[track].events[0].backward; });
    has_nodes_ = !with_nodes.empty();
    for (const std::size_t track : order) {
      if (!process.tracks[track].device) read_track(process.tracks[track].events, sites[track]);
    }
  }

 private:
  struct Context {
    Site site;
    std::uint32_t call = kNoCall;
    bool in_backward = false;
    bool sealed = false;  ///< Modules inside it are no layers.
  };
  struct Call {
    LayerId layer;
    std::uint32_t caller;
    bool ran_backward = false;
  };

  /// From `time` on, a thread is in a range of `site` and runs no operator. `other` ends that.
  struct Wait {
    Nanos time;
    Site site;
  };

  void read_track(const TraceEvents& events, std::vector<Site>& sites) {
    struct Level {
      Context context;
      Site waiting;
      Site waiting_outside;
    };
    last_node_ = {};
    std::vector<Wait> waits;
    const auto note = [&](Nanos time, Site site) {
      if (has_nodes_ && site != (waits.empty() ? Site{} : waits.back().site)) {
        waits.push_back({time, site});
      }
    };
    const auto open = [&](std::size_t index, TimeRange range, const Level& outer) {
      const Context context = enter(events[index], outer.context);
      sites[index] = context.site;
      const bool idle = events[index].role < TraceRole::operation && !context.in_backward;
      const Site waiting = idle && context.site.is_layer() ? context.site : Site{};
      note(range.begin, waiting);
      return Level{context, waiting, outer.waiting};
    };
    walk_nested(events, Level{}, open, [&](const Level& level, TimeRange range) {
      note(range.end, level.waiting_outside);
    });
    if (!waits.empty() && waiting_.size() < kMaxWaitingThreads) {
      waiting_.push_back(std::move(waits));
    }
  }

  /// The range in which another thread sits at this time, as it does while backward() runs. Of
  /// several, it is the one that fell quiet last.
  [[nodiscard]] Site range_waiting_at(Nanos time) const {
    Wait latest{INT64_MIN, {}};
    for (const std::vector<Wait>& waits : waiting_) {
      const auto next = std::ranges::upper_bound(waits, time, {}, &Wait::time);
      if (next == waits.begin()) continue;
      const Wait& wait = *(next - 1);
      if (wait.site.is_layer() && wait.time > latest.time) latest = wait;
    }
    return latest.site;
  }

  Context enter(const TraceEvent& event, const Context& outer) {
    if (event.role == TraceRole::input) return {.site = Activity::input, .sealed = true};
    if (event.role == TraceRole::compile) return {.site = Activity::compile, .sealed = true};
    if (event.role == TraceRole::host_collective) return {.site = Activity::collective};
    // An optimizer may call a closure that runs the model.
    if (event.role == TraceRole::optimizer && !outer.sealed) return {.site = Activity::optimizer};
    if (event.role == (by_modules_ ? TraceRole::module : TraceRole::annotation)) {
      return outer.sealed ? outer : enter_layer(trace_->names[event.name], outer);
    }
    if (event.role != TraceRole::operation) return outer;
    if (event.backward) return enter_node(event, outer);
    // Several operators can share a sequence number. The last one to start made the backward node.
    if (event.link == 0) return outer;
    if (outer.site.is_layer() || outer.site == Activity::loss) {
      forward_by_link_[event.link] = outer;
    } else {
      forward_by_link_.erase(event.link);
    }
    return outer;
  }

  Context enter_layer(std::string_view name, const Context& outer) {
    const std::string_view type = by_modules_ ? without_number(name) : "annotation";
    LayerId parent = outer.site.is_layer() ? outer.site.layer() : kNoLayer;
    if (!by_modules_) {
      if (outer.site == Activity::optimizer || outer.in_backward) return outer;
      if (parent == kNoLayer) parent = owners_->child(kNoLayer, "", "annotations");
      name = relative_name(name, parent);
    } else if (parent == kNoLayer && type.ends_with("Loss")) {
      return {.site = Activity::loss, .sealed = true};
    } else if (type == "DistributedDataParallel" || type == "DataParallel") {
      return outer;
    }
    const auto known = outer.in_backward ? first_places_.find(name) : first_places_.end();
    const bool again = known != first_places_.end();
    const LayerId layer = again ? known->second : owners_->child(parent, name, type);
    if (layer == parent && !again) return outer;
    if (by_modules_) first_places_.emplace(name, layer);
    const Site site{layer, outer.in_backward ? Phase::recompute : Phase::forward};
    owners_->add_calls(site, 1);
    calls_.push_back({layer, outer.call});
    return {site, static_cast<std::uint32_t>(calls_.size() - 1), outer.in_backward};
  }

  /// Annotations are often whole dotted names, as "encoder.0" inside "encoder".
  [[nodiscard]] std::string_view relative_name(std::string_view name, LayerId parent) const {
    std::string path;
    for (; owners_->layers[parent].parent != kNoLayer; parent = owners_->layers[parent].parent) {
      path.insert(0, owners_->layers[parent].name + ".");
      if (name.starts_with(path) && name.size() > path.size()) return name.substr(path.size());
    }
    return name;
  }

  Context enter_node(const TraceEvent& event, const Context& outer) {
    Context context{.site = outer.site, .in_backward = true};
    if (event.link == 0) {
      // Gradients are accumulated straight after the node that made them.
      if (last_node_.in_backward) return last_node_;
    } else if (const auto forward = forward_by_link_.find(event.link);
               forward != forward_by_link_.end()) {
      const Context& made = forward->second;
      if (made.site == Activity::loss) context.site = made.site;
      if (made.site.is_layer()) context.site = {made.site.layer(), Phase::backward};
      for (std::uint32_t call = made.call; call != kNoCall; call = calls_[call].caller) {
        if (std::exchange(calls_[call].ran_backward, true)) break;
        owners_->add_calls({calls_[call].layer, Phase::backward}, 1);
      }
      return last_node_ = context;
    }
    // No layer is known to have made this node, so it works for the range that waits for it.
    last_node_ = {};
    if (context.site == Activity::other) context.site = range_waiting_at(event.begin);
    return context;
  }

  const Trace* trace_;
  Owners* owners_;
  bool by_modules_;
  std::vector<Call> calls_;
  std::unordered_map<std::uint32_t, Context> forward_by_link_;
  std::unordered_map<std::string_view, LayerId> first_places_;  // For recomputation.
  Context last_node_;                       // Of the last node, if the call that made it is known.
  std::vector<std::vector<Wait>> waiting_;  // By thread.
  bool has_nodes_ = false;
};

}  // namespace

Owners owners_by_frames(const Trace& trace) {
  Owners owners{trace};
  FrameReader reader{trace, owners};
  for (std::size_t i = 0; i < trace.processes.size(); ++i) {
    reader.read(trace.processes[i], owners.sites[i]);
  }
  return owners;
}

}  // namespace layerwatt::trace
