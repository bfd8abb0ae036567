#include "bindings/graph.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <unordered_set>

#include "bindings/teardown.hpp"

namespace layerwatt::python {
namespace {

// AccumulateGrad has no number. It runs straight after the node that completes its gradient, so
// without a hook of its own it falls to the layer that used the parameter.
constexpr Origins::Sequence kUnnumbered = UINT64_MAX;

// Freeing a graph recurses at most through one band of numbers, once the graph is this large.
constexpr Origins::Sequence kBand = 128;
constexpr std::size_t kLargeGraph = 1024;

nb::str tag_key(const Capture& capture) {
  return nb::str{("layerwatt-" + std::to_string(reinterpret_cast<Token>(&capture))).c_str()};
}

const Origins* find_tag(nb::handle node, nb::handle key) {
  const nb::object tag = node.attr("metadata").attr("get")(key);
  return tag.is_none() ? nullptr : static_cast<const Origins*>(nb::cast<nb::capsule>(tag).data());
}

class Walker {
 public:
  Walker(Capture& capture, const ThreadSpans& maker)
      : key_{capture.has_tags ? nb::object{tag_key(capture)} : nb::object{}},
        local_{&maker.origins} {
    graph_.nodes.reserve(kLargeGraph / 2);
  }

  Graph walk(const nb::list& roots) && {
    static const nb::handle next_functions = PyUnicode_InternFromString("next_functions");
    std::vector<std::pair<nb::handle, std::vector<nb::object>>> crossings;
    for (const nb::handle root : roots) visit(root, local_, kUnnumbered);
    for (std::size_t done = 0; done < graph_.nodes.size(); ++done) {  // NOLINT: it grows meanwhile.
      const nb::handle node = graph_.nodes[done].object;
      const Origins::Sequence number = graph_.nodes[done].sequence;
      const Origins* const table = graph_.nodes[done].owner.table;
      const auto edges = nb::cast<nb::tuple>(nb::getattr(node, next_functions));
      std::vector<nb::object> beyond;
      for (const nb::handle edge : edges) {
        const nb::handle successor = PyTuple_GetItem(edge.ptr(), 0);
        if (!successor) throw nb::python_error{};
        const Origins::Sequence sequence = visit(successor, table, number);
        if (sequence != kUnnumbered && sequence / kBand != number / kBand) {
          beyond.push_back(nb::borrow(successor));
        }
      }
      if (!beyond.empty()) crossings.emplace_back(node, std::move(beyond));
    }
    if (graph_.nodes.size() >= kLargeGraph) {
      for (auto& [node, beyond] : crossings) free_from_a_loop(node, std::move(beyond));
    }
    if (graph_.in_order) std::ranges::sort(graph_.nodes, std::greater{}, &Graph::Node::sequence);
    return std::move(graph_);
  }

 private:
  Origins::Sequence visit(nb::handle node, const Origins* table, Origins::Sequence newer) {
    if (node.is_none() || node.type().is(unnumbered_type_)) return kUnnumbered;
    const Origins::Sequence sequence = sequence_of(node);
    if (sequence == kUnnumbered) {
      if (!unnumbered_type_ && nb::hasattr(node, "variable")) {
        unnumbered_type_ = nb::borrow(node.type());
      }
      return sequence;
    }
    graph_.in_order = graph_.in_order && sequence < newer;
    if (!is_new(node, sequence)) return sequence;
    if (table != local_ && (sequence >= newer || table->owner(sequence) == Origins::kNoCall)) {
      table = local_;
    }
    if (const Origins* tag = key_ ? find_tag(node, key_) : nullptr) {
      table = tag;
      graph_.in_order = false;
    }
    graph_.forgotten = graph_.forgotten || table->forgotten(sequence);
    graph_.nodes.push_back({nb::borrow(node), sequence, {table, table->owner(sequence)}});
    return sequence;
  }

  /// Numbers seldom collide, so few nodes need the set.
  bool is_new(nb::handle node, Origins::Sequence sequence) {
    PyObject*& slot = by_number_[sequence % by_number_.size()];
    if (slot != nullptr) return slot != node.ptr() && others_.insert(node.ptr()).second;
    slot = node.ptr();
    return true;
  }

  nb::object key_;
  const Origins* local_;
  nb::object unnumbered_type_;
  Graph graph_;
  // The nodes seen, which the graph keeps alive.
  std::array<PyObject*, 512> by_number_{};
  std::unordered_set<PyObject*> others_;
};

}  // namespace

Graph walk(Capture& capture, const ThreadSpans& maker, const nb::list& roots) {
  return Walker{capture, maker}.walk(roots);
}

Origins::Sequence sequence_of(nb::handle node) {
  static const nb::handle method = PyUnicode_InternFromString("_sequence_nr");
  return nb::cast<Origins::Sequence>(node.attr(method)());
}

void tag_outputs(Capture& capture, const nb::list& nodes) {
  const ThreadSpans& spans = capture.own();
  if (spans.frames.empty() || nodes.empty()) return;
  const Origins::CallId call = spans.frames.back().call.id;
  auto table = std::make_unique<Origins>(spans.origins.since(call));
  table->close(call, capture.next_sequence());
  const Origins* const view = table.get();
  const nb::capsule tag{table.release(),
                        [](void* owned) noexcept { delete static_cast<Origins*>(owned); }};
  const nb::str key = tag_key(capture);
  for (const nb::handle node : nodes) {
    // An input that is passed straight through was made elsewhere.
    if (view->owner(sequence_of(node)) == Origins::kNoCall) {
      continue;
    }
    node.attr("metadata").attr("setdefault")(key, tag);
    capture.has_tags = true;
  }
}

}  // namespace layerwatt::python
