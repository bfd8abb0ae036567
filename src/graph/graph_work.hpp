// The work of the graphs that TensorFlow or JAX ran, and how it is shared among layers.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "profile/cost_table.hpp"
#include "schema/counts.hpp"
#include "schema/run.hpp"
#include "schema/trace.hpp"

namespace layerwatt::graph {

/// Work is kept by name scope, as in "model/dense/", since the layers may not be known until the
/// trace has been read. docs/run-format.md describes the stored form.
struct GraphWork {
  struct Scope {
    Work work{.complete = true};  ///< Over all its runs.
    double runs = 0;              ///< Of the operator in it that ran most often.
  };

  /// Adds the runs of the operator at `path`. Without `work`, or with MACs and without `runs`, it
  /// is uncounted, and named by `type`.
  void add(std::string_view path, std::string_view type, std::optional<WorkCount> work,
           std::optional<double> runs);
  /// Adds a weight, whose path is that of its layer and then its own name.
  void add_weight(std::string_view path, std::uint64_t elements);
  /// The path with each scope under the name of its layer.
  [[nodiscard]] std::string renamed(std::string_view path) const;
  [[nodiscard]] std::string encode() const;

  std::map<std::string, Scope> scopes;
  std::map<std::string, std::uint64_t> params;                ///< By scope.
  std::map<std::string, std::vector<std::string>> uncounted;  ///< The types, by scope.
  /// TensorFlow numbers the scope of a layer's second call, so "dense_1" may be the layer "dense"
  /// although another has that name. This gives the layer's name for "outer/scope", or for "scope"
  /// if it is a whole model's.
  std::map<std::string, std::string, std::less<>> layer_names;
};

/// Gives the scopes of the run's trace the names of their layers.
void rename_scopes(const Run& run, Trace& trace);

/// Fills in the layers' work and parameters, if the run holds a graph's.
void add_graph_work(const Run& run, ProcessCosts& costs);

/// What `layerwatt.count()` reports for one run of a graph. `layers` has each parent before its
/// children, and `memory` is in the same order.
Counts count_graph(const GraphWork& work, std::span<const LayerInfo> layers,
                   std::span<const Memory> memory, bool backward);

}  // namespace layerwatt::graph
