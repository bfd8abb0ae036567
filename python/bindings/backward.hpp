// Gives each autograd node to the call that made it, and replays those calls as backward spans.
#pragma once

#include <memory>
#include <vector>

#include "bindings/capture.hpp"

namespace layerwatt::python {

/// One run of autograd's engine. It holds no node and no tensor, so it keeps no graph alive.
class BackwardPass : public std::enable_shared_from_this<BackwardPass> {
 public:
  /// A node's pre-hook.
  struct Hook {
    std::shared_ptr<BackwardPass> pass;
    std::size_t path;
  };

  explicit BackwardPass(std::shared_ptr<Capture> capture) : capture_{std::move(capture)} {}

  /// Hooks the graph under the nodes `roots`. `in_order` promises that the engine will run all of
  /// it on this thread, newest node first; then only the nodes where the owner changes need a hook.
  void begin(const nb::list& roots, bool in_order);
  /// Closes the spans and removes the hooks, also after a `begin` that failed half-way.
  void end();
  void arrive(std::size_t path, nb::handle gradients);

 private:
  struct Step {
    CallRef call;
    Site site;
  };
  using Path = std::vector<Step>;  // Outermost first.

  [[nodiscard]] Path path_to(CallRef owner) const;
  [[nodiscard]] Token token() const { return reinterpret_cast<Token>(this); }

  std::shared_ptr<Capture> capture_;
  ThreadSpans* spans_ = nullptr;
  std::size_t base_ = 0;
  std::vector<Path> paths_;
  std::vector<nb::object> handles_;
};

/// Every thread numbers its own nodes, so a graph that may go to another thread for its backward
/// pass takes this thread's table along, on the nodes that leave the current top-level call.
void tag_outputs(Capture& capture, const nb::list& nodes);

}  // namespace layerwatt::python
