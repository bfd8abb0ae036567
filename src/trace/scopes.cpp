// Layers from the name scopes of TensorFlow's and JAX's operators.
#include <algorithm>
#include <array>

#include "base/words.hpp"
#include "trace/owners.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

constexpr std::size_t kMaxScopes = 64;

/// One operator of the graph.
struct GraphNode {
  NameId name = 0;
  Nanos first_run = 0;
  std::uint64_t runs = 0;
  std::vector<std::string_view> scopes;
  std::optional<Activity> activity;
  bool backward = false;
  bool passive = false;  ///< It passes a value on, often under the name of its consumer.
  Site site;
};

bool is_framework_scope(std::string_view scope) {
  const std::string_view stem = without_number(scope);
  return scope.empty() || starts_with_any(scope, {"jit(", "pjit(", "pmap("}) ||
         (scope[0] == '_' && scope.find_first_not_of("_0123456789") == std::string_view::npos) ||
         is_any(stem,
                {"replica", "while", "body", "cond", "then", "else", "PartitionedCall",
                 "StatefulPartitionedCall", "ArithmeticOptimizer", "ConstantFolding", "Func"});
}

/// The scopes that TensorFlow's own functions open around their operators.
bool is_function(std::string_view scope) {
  return is_any(without_number(scope),
                {"moments", "batchnorm", "Tensordot", "einsum", "random_uniform", "random_normal",
                 "stateless_random_uniform", "stateless_dropout", "convolution", "embedding_lookup",
                 "Gelu", "zeros", "ones", "zeros_like", "ones_like", "clip_by_value",
                 "strided_slice", "Conv1D", "l2_normalize"});
}

bool is_passive(std::string_view type) {
  return starts_with_any(type, {"_Send", "_Recv", "_Host", "_Arg", "_Retval", "_Switch"}) ||
         is_any(type,
                {"ReadVariableOp", "Const", "Identity", "IdentityN", "NoOp", "Switch", "Merge"});
}

std::optional<Activity> activity_of(std::string_view scope) {
  const std::string lower = lower_case(without_number(scope));
  if (is_any(lower,
             {"adam", "adamw", "adamweightdecay", "adamax", "nadam", "sgd", "rmsprop", "adagrad",
              "adadelta", "adafactor", "ftrl", "lion", "lamb", "muon", "loss_scale_optimizer",
              "clip_by_norm", "clip_by_global_norm", "global_norm", "optimizer"})) {
    return Activity::optimizer;
  }
  const bool loss = lower.ends_with("loss") || lower.ends_with("crossentropy") ||
                    (lower.starts_with("mean_") && lower.ends_with("_error")) ||
                    lower.ends_with("withlogits") || lower.ends_with("with_logits");
  if (loss) return Activity::loss;
  return lower == "compile_metrics" ? std::optional{Activity::other} : std::nullopt;
}

void split_scopes(std::string_view path, GraphNode& node) {
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos;
       slash = path.find('/')) {
    std::string_view scope = path.substr(0, slash);
    path.remove_prefix(slash + 1);
    // JAX wraps a scope in the transformations that it is under.
    while (starts_with_any(scope, {"transpose(", "jvp(", "vmap("}) && scope.ends_with(')')) {
      node.backward = node.backward || scope.starts_with("transpose(");
      scope = scope.substr(scope.find('(') + 1, scope.size() - scope.find('(') - 2);
    }
    if (is_any(without_number(scope), {"gradient_tape", "gradients"})) {
      node.backward = true;
      node.scopes.clear();
    } else if (!is_framework_scope(scope) && node.scopes.size() < kMaxScopes) {
      node.scopes.push_back(scope);
    }
  }
  if (!node.scopes.empty()) node.activity = activity_of(node.scopes.front());
}

std::vector<GraphNode> list_nodes(const Trace& trace) {
  // Count an operator's runs by its host events. XLA's operators have none, so for those, each
  // unbroken series of its kernels counts as one run.
  struct Seen {
    Nanos first = INT64_MAX;
    NameId type = 0;
    std::array<std::uint64_t, 2> runs{};
  };
  std::vector<Seen> seen(trace.names.size());
  for (const TraceProcess& process : trace.processes) {
    for (const TraceTrack& track : process.tracks) {
      NameId last = 0;
      for (const TraceEvent& event : track.events) {
        if (event.scope == 0 || event.background) continue;
        if (track.device && std::exchange(last, event.scope) == event.scope) continue;
        seen[event.scope].first = std::min(seen[event.scope].first, event.begin);
        if (!track.device) seen[event.scope].type = event.name;
        ++seen[event.scope].runs[track.device ? 1 : 0];
      }
    }
  }
  std::vector<GraphNode> nodes;
  for (NameId name = 1; name < seen.size(); ++name) {
    const auto& [first, type, runs] = seen[name];
    if (first == INT64_MAX) continue;
    nodes.push_back({name, first, runs[0] > 0 ? runs[0] : runs[1]});
    split_scopes(trace.names[name], nodes.back());
    nodes.back().passive = is_passive(trace.names[type]);
  }
  std::ranges::stable_sort(nodes, {}, &GraphNode::first_run);
  return nodes;
}

class ScopeTree {
 public:
  explicit ScopeTree(Owners& owners) : owners_{&owners} {}

  void copy(std::span<const LayerInfo> model) {
    owners_->layers.assign(model.begin(), model.end());
    for (LayerId id = 0; id < model.size(); ++id) {
      children_[{model[id].parent, model[id].name}] = id;
    }
    given_ = true;
  }

  /// Makes a layer of each scope in which forward operators compute.
  void grow(const std::vector<GraphNode>& nodes) {
    std::vector<std::span<const std::string_view>> paths;
    for (const GraphNode& node : nodes) {
      if (node.backward || node.passive || node.activity) continue;
      const auto end = std::ranges::find_if(node.scopes, is_function);
      if (end != node.scopes.begin()) paths.emplace_back(node.scopes.begin(), end);
    }
    if (paths.empty()) return;
    const auto in_first = [&](const auto& path) { return path[0] == paths[0][0]; };
    const bool one_model =
        std::ranges::all_of(paths, in_first) &&
        std::ranges::any_of(paths, [](const auto& path) { return path.size() > 1; });
    const std::string_view top = one_model ? paths[0][0] : "";
    children_[{kNoLayer, top}] = owners_->child(kNoLayer, top, one_model ? top : "graph");
    for (const auto& path : paths) {
      LayerId layer = 0;
      for (const std::string_view scope : path.subspan(one_model ? 1 : 0)) {
        const LayerId child = owners_->child(layer, scope, without_number(scope));
        if (child != layer) children_[{layer, scope}] = child;
        layer = child;
      }
    }
  }

  [[nodiscard]] std::optional<LayerId> find(std::span<const std::string_view> scopes) const {
    std::optional<LayerId> layer;
    for (const std::string_view scope : scopes) {
      std::optional<LayerId> next = layer ? std::nullopt : child(kNoLayer, scope);
      if (!next) next = child(layer.value_or(0), scope);
      if (next) layer = next;
      if (!next && !given_) break;
    }
    return layer;
  }

 private:
  /// Also tries the scope without its number, which Keras adds when a layer's name repeats in the
  /// graph.
  [[nodiscard]] std::optional<LayerId> child(LayerId parent, std::string_view scope) const {
    auto found = children_.find({parent, scope});
    if (found == children_.end() && given_) found = children_.find({parent, without_number(scope)});
    return found == children_.end() ? std::nullopt : std::optional{found->second};
  }

  Owners* owners_;
  std::map<std::pair<LayerId, std::string_view>, LayerId> children_;
  bool given_ = false;
};

/// Estimates a layer's calls as the median number of runs of the operators in it.
void count_calls(const std::vector<GraphNode>& nodes, Owners& owners) {
  std::map<std::uint32_t, std::vector<std::uint64_t>> runs;
  for (const GraphNode& node : nodes) {
    if (!node.site.is_layer()) continue;
    LayerId layer = node.site.layer();
    for (std::size_t depth = 0; depth < kMaxScopes && layer < owners.layers.size(); ++depth) {
      runs[Site{layer, node.site.phase()}.index()].push_back(node.runs);
      layer = owners.layers[layer].parent;
    }
  }
  for (auto& [site, counts] : runs) {
    std::ranges::sort(counts);
    owners.add_calls(Site::at(site), counts[counts.size() / 2]);
  }
}

}  // namespace

Owners owners_by_scopes(const Trace& trace, std::span<const LayerInfo> model) {
  Owners owners{trace};
  owners.from_scopes = true;
  std::vector<GraphNode> nodes = list_nodes(trace);
  ScopeTree tree{owners};
  if (model.empty()) {
    tree.grow(nodes);
  } else {
    tree.copy(model);
  }
  std::vector<Site> by_scope(trace.names.size());
  for (GraphNode& node : nodes) {
    const auto layer = tree.find(node.scopes);
    if (layer) node.site = {*layer, node.backward ? Phase::backward : Phase::forward};
    if (node.activity && (!layer || node.activity == Activity::optimizer)) {
      node.site = *node.activity;
    }
    by_scope[node.name] = node.site;
  }
  count_calls(nodes, owners);
  if (owners.calls.empty()) owners.layers.clear();

  for (std::size_t process = 0; process < trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = trace.processes[process].tracks;
    for (std::size_t track = 0; track < tracks.size(); ++track) {
      walk_nested(tracks[track].events, Site{}, [&](std::size_t index, TimeRange, Site site) {
        const TraceEvent& event = tracks[track].events[index];
        if (event.role == TraceRole::input || event.background) {
          site = Activity::input;
        } else if (event.role == TraceRole::compile) {
          site = Activity::compile;
        } else if (event.role == TraceRole::profiler) {
          site = Activity::profiler;
        } else if (tracks[track].device || (event.scope != 0 && site != Activity::input)) {
          site = by_scope[event.scope];
        }
        return owners.sites[process][track][index] = site;
      });
    }
  }
  return owners;
}

}  // namespace layerwatt::trace
