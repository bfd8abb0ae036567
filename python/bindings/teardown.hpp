// Frees deep autograd graphs without recursion.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

namespace layerwatt::python {

/// Keeps a deep autograd graph from overflowing the stack when it is freed.
///
/// Torch frees a graph in a loop, but recurses through nodes that Python has seen, and recent
/// releases keep a node's Python object for as long as the node. So `node` is made to hold its
/// `successors` once more, and to let them go from a loop, which ends the recursion there. It owns
/// them already, so nothing lives longer.
void free_from_a_loop(nanobind::handle node, std::vector<nanobind::object> successors);

}  // namespace layerwatt::python
