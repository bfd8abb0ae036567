// Gives each node of an autograd graph to the call that made it.
#pragma once

#include <vector>

#include "bindings/capture.hpp"

namespace layerwatt::python {

struct Graph {
  struct Node {
    nb::object object;
    Origins::Sequence sequence = 0;
    CallRef owner;
  };

  std::vector<Node> nodes;
  /// One thread made it all, so the nodes' numbers tell them apart. They are then newest first.
  bool in_order = true;
  bool forgotten = false;  ///< Some are too old to have an owner.
};

/// The graph under the nodes `roots`, which `maker` made unless their tags say otherwise.
Graph walk(Capture& capture, const ThreadSpans& maker, const nb::list& roots);

Origins::Sequence sequence_of(nb::handle node);

/// Every thread numbers its own nodes, so a graph that may go to another thread for its backward
/// pass takes this thread's table along, on the nodes that leave the current top-level call.
void tag_outputs(Capture& capture, const nb::list& nodes);

}  // namespace layerwatt::python
