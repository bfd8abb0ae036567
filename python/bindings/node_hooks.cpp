#include "bindings/node_hooks.hpp"

#include <unordered_set>
#include <vector>

#include "bindings/teardown.hpp"

namespace layerwatt::python {
namespace {

namespace nb = nanobind;

// Freeing a graph recurses at most through one band of numbers, once the graph is this large.
constexpr std::uint64_t kBand = 128;
constexpr std::size_t kLargeGraph = 1024;

std::uint64_t sequence_of(nb::handle node) {
  return nb::cast<std::uint64_t>(node.attr("_sequence_nr")());
}

}  // namespace

void NodeHook::operator()() const {
  // It cannot tell whether the node makes a graph, so its spans always own what they make.
  capture->begin_node(capture->own(), {thread, sequence, "", true});
}

void hook_nodes(const std::shared_ptr<capture::Capture>& capture, const nb::list& roots,
                nb::list handles) {
  std::vector<std::pair<nb::object, std::uint64_t>> nodes;
  std::unordered_set<PyObject*> seen;
  const auto visit = [&](nb::handle node) {
    const std::uint64_t sequence = node.is_none() ? capture::kUnnumbered : sequence_of(node);
    if (sequence != capture::kUnnumbered && seen.insert(node.ptr()).second) {
      nodes.emplace_back(nb::borrow(node), sequence);
    }
    return sequence;
  };
  for (const nb::handle root : roots) visit(root);

  std::vector<std::pair<nb::object, std::vector<nb::object>>> crossings;
  for (std::size_t done = 0; done < nodes.size(); ++done) {  // NOLINT: it grows meanwhile.
    const auto [node, number] = nodes[done];
    std::vector<nb::object> beyond;
    for (const nb::handle edge : node.attr("next_functions")) {
      const nb::object successor = edge[0];
      const std::uint64_t sequence = visit(successor);
      if (sequence != capture::kUnnumbered && sequence / kBand != number / kBand) {
        beyond.push_back(successor);
      }
    }
    if (!beyond.empty()) crossings.emplace_back(node, std::move(beyond));
    handles.append(
        node.attr("register_prehook")(NodeHook{capture, capture->guess_maker(number), number}));
  }
  if (nodes.size() < kLargeGraph) return;
  for (auto& [node, beyond] : crossings) free_from_a_loop(node, std::move(beyond));
}

}  // namespace layerwatt::python
