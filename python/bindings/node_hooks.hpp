// Reports a backward pass's nodes to a capture where torch cannot be observed: it walks the graph,
// and gives each node a hook. That needs no compiler, and costs several times as much.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "capture/capture.hpp"

namespace layerwatt::python {

/// A node's hook. It holds no node, so it keeps no graph alive.
struct NodeHook {
  std::shared_ptr<capture::Capture> capture;
  std::uint64_t thread;
  std::uint64_t sequence;

  void operator()() const;
};

/// Hooks the graph under the nodes `roots`, and adds each hook's handle to `handles`.
void hook_nodes(const std::shared_ptr<capture::Capture>& capture, const nanobind::list& roots,
                nanobind::list handles);

}  // namespace layerwatt::python
