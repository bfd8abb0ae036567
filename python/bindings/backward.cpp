#include "bindings/backward.hpp"

#include <algorithm>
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

struct Node {
  nb::object object;
  Origins::Sequence sequence = 0;
  CallRef owner;
};

struct Graph {
  std::vector<Node> nodes;  ///< Newest first.
  bool in_order = true;
  bool forgotten = false;
};

nb::str tag_key(const Capture& capture) {
  return nb::str{("layerwatt-" + std::to_string(reinterpret_cast<Token>(&capture))).c_str()};
}

const Origins* find_tag(nb::handle node, nb::handle key) {
  const nb::object tag = node.attr("metadata").attr("get")(key);
  return tag.is_none() ? nullptr : static_cast<const Origins*>(nb::cast<nb::capsule>(tag).data());
}

Graph walk(Capture& capture, const nb::list& roots) {
  const nb::object next_functions = nb::steal(PyUnicode_InternFromString("next_functions"));
  const nb::object sequence_nr = nb::steal(PyUnicode_InternFromString("_sequence_nr"));
  const nb::object key = capture.has_tags ? nb::object{tag_key(capture)} : nb::object{};
  const Origins* const local =
      capture.own().ran_forward ? &capture.own().origins : &capture.home().origins;

  Graph graph;
  std::unordered_set<PyObject*> seen;  // Safe, since `graph` keeps every node in it alive.
  const auto visit = [&](nb::handle object, const Origins* table, Origins::Sequence newer) {
    if (object.is_none()) return kUnnumbered;
    const auto sequence = nb::cast<Origins::Sequence>(object.attr(sequence_nr)());
    if (sequence == kUnnumbered) return sequence;
    graph.in_order = graph.in_order && sequence < newer;
    if (!seen.insert(object.ptr()).second) return sequence;
    if (table != local && (sequence >= newer || table->owner(sequence) == Origins::kNoCall)) {
      table = local;
    }
    if (const Origins* tag = key ? find_tag(object, key) : nullptr) {
      table = tag;
      graph.in_order = false;
    }
    graph.forgotten = graph.forgotten || table->forgotten(sequence);
    graph.nodes.push_back({nb::borrow(object), sequence, {table, table->owner(sequence)}});
    return sequence;
  };
  std::vector<std::pair<nb::handle, std::vector<nb::object>>> crossings;
  for (const nb::handle root : roots) visit(root, local, kUnnumbered);
  for (std::size_t done = 0; done < graph.nodes.size();) {
    const Node node = graph.nodes[done++];
    const auto edges = nb::cast<nb::tuple>(node.object.attr(next_functions));
    std::vector<nb::object> beyond;
    for (const nb::handle edge : edges) {
      nb::object successor = nb::cast<nb::tuple>(edge)[0];
      const Origins::Sequence sequence = visit(successor, node.owner.table, node.sequence);
      if (sequence != kUnnumbered && sequence / kBand != node.sequence / kBand) {
        beyond.push_back(std::move(successor));
      }
    }
    if (!beyond.empty()) crossings.emplace_back(node.object, std::move(beyond));
  }
  if (graph.nodes.size() >= kLargeGraph) {
    for (auto& [node, beyond] : crossings) free_from_a_loop(node, std::move(beyond));
  }
  if (graph.in_order) std::ranges::sort(graph.nodes, std::greater{}, &Node::sequence);
  return graph;
}

}  // namespace

void BackwardPass::begin(const nb::list& roots, bool in_order) {
  spans_ = &capture_->current();
  spans_->ran_backward = true;
  const Context outer = spans_->context();
  const Origins::Sequence next = capture_->next_sequence();
  capture_->push(*spans_, {.token = token(), .recorded = false, .context = {.backward = true}},
                 next);
  base_ = spans_->frames.size();
  capture_->push(*spans_, {.site = Activity::profiler}, next);

  const Graph graph = walk(*capture_, roots);
  if (graph.forgotten) {
    capture_->session().warn(
        "Part of an autograd graph was made too many calls ago to have an owner; its backward cost "
        "is counted as \"other\".");
  }
  // What lies between the last layer and the root of the graph is the loss, module or not.
  const auto in_layer = [](const Node& node) {
    const Origins::Call* call = node.owner.table->find(node.owner.id);
    return call != nullptr && call->site.is_layer();
  };
  std::optional<Origins::Sequence> last_layer;
  for (const Node& node : graph.nodes) {
    if (in_layer(node)) last_layer = std::max(last_layer.value_or(0), node.sequence);
  }

  std::optional<CallRef> previous;
  for (const Node& node : graph.nodes) {
    const bool is_loss = node.owner.id == Origins::kNoCall && outer.layer == kNoLayer &&
                         last_layer && (node.sequence > *last_layer || paths_.empty());
    const CallRef owner = is_loss ? CallRef{} : node.owner;
    if (owner != previous) {
      paths_.push_back(is_loss ? Path{{owner, Activity::loss}} : path_to(owner));
    } else if (in_order && graph.in_order) {
      continue;
    }
    previous = owner;
    handles_.push_back(
        node.object.attr("register_prehook")(Hook{shared_from_this(), paths_.size() - 1}));
  }
  capture_->pop_to(*spans_, base_, next);
}

BackwardPass::Path BackwardPass::path_to(CallRef owner) const {
  Path path;
  while (const Origins::Call* call = owner.table->find(owner.id)) {
    if (std::ranges::find(spans_->frames, owner, &Frame::call) != spans_->frames.end()) break;
    if (call->site.is_layer()) {
      path.push_back({owner, Site{call->site.layer(), Phase::backward}});
    } else if (call->site == Activity::compiled) {
      path.push_back({owner, Activity::compiled_backward});
    } else if (call->site == Activity::criterion) {
      path.push_back({owner, Activity::criterion_backward});
    } else if (call->site != Activity::other) {
      path.push_back({owner, call->site});
    }
    owner.id = call->parent;
  }
  std::ranges::reverse(path);
  return path;
}

void BackwardPass::arrive(std::size_t path, nb::handle gradients) {
  if (spans_ == nullptr) return;
  std::vector<Frame>& frames = spans_->frames;
  if (frames.size() < base_ || frames[base_ - 1].token != token()) return;
  ThreadSpans& own = capture_->own();
  if (&own != spans_) own.serves = spans_;

  const Path& steps = paths_[path];
  std::size_t shared = 0;
  while (shared < steps.size() && base_ + shared < frames.size() &&
         frames[base_ + shared].replays == steps[shared].call) {
    ++shared;
  }
  // These spans are calls too: with create_graph, they own the nodes made while they run.
  const Origins::Sequence next = capture_->next_sequence();
  capture_->pop_to(*spans_, base_ + shared, next);
  for (; shared < steps.size(); ++shared) {
    capture_->push(*spans_, {.site = steps[shared].site, .replays = steps[shared].call}, next, {},
                   gradients);
  }
}

void BackwardPass::end() {
  if (std::exchange(spans_, nullptr) == nullptr) return;
  capture_->leave(token());
  capture_->enter_activity(Activity::profiler, token());
  try {
    for (const nb::object& handle : std::exchange(handles_, {})) handle.attr("remove")();
  } catch (const nb::python_error&) {  // Ctrl-C. The hooks that are left do nothing.
    capture_->leave(token());
    throw;
  }
  capture_->leave(token());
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
    if (view->owner(nb::cast<Origins::Sequence>(node.attr("_sequence_nr")())) == Origins::kNoCall) {
      continue;
    }
    node.attr("metadata").attr("setdefault")(key, tag);
    capture.has_tags = true;
  }
}

}  // namespace layerwatt::python
