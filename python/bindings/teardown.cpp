#include "bindings/teardown.hpp"

#include <memory>
#include <utility>

namespace layerwatt::python {
namespace {

namespace nb = nanobind;
using Nodes = std::vector<nb::object>;

void release(void* owned) noexcept {
  thread_local std::vector<std::unique_ptr<Nodes>>* waiting = nullptr;
  std::unique_ptr<Nodes> nodes{static_cast<Nodes*>(owned)};
  if (waiting != nullptr) {
    waiting->push_back(std::move(nodes));
    return;
  }
  std::vector<std::unique_ptr<Nodes>> queue;
  waiting = &queue;
  for (nodes.reset(); !queue.empty(); nodes.reset()) {
    nodes = std::move(queue.back());
    queue.pop_back();
  }
  waiting = nullptr;
}

}  // namespace

void free_from_a_loop(nb::handle node, std::vector<nb::object> successors) {
  auto nodes = std::make_unique<Nodes>(std::move(successors));
  node.attr("metadata")["layerwatt-successors"] = nb::capsule{nodes.release(), release};
}

}  // namespace layerwatt::python
