// Replays the calls that made an autograd graph as backward spans, while the engine runs it.
#pragma once

#include <memory>
#include <vector>

#include "bindings/graph.hpp"
#include "bindings/shared_hook.hpp"

namespace layerwatt::python {

/// One run of autograd's engine. It holds no node and no tensor, so it keeps no graph alive.
class BackwardPass final : public SharedHook::Listener,
                           public std::enable_shared_from_this<BackwardPass> {
 public:
  /// A node's own pre-hook.
  struct Hook {
    std::shared_ptr<BackwardPass> pass;
    std::size_t path;
  };

  /// `shared` may be null.
  BackwardPass(std::shared_ptr<Capture> capture, std::shared_ptr<SharedHook> shared)
      : capture_{std::move(capture)}, shared_{std::move(shared)} {}

  /// Hooks the graph under the nodes `roots`. `whole` promises that the engine will run all of it,
  /// and `one_thread` that it will do so on this thread. With both it runs the newest node first,
  /// and only the nodes where the owner changes need a hook.
  void begin(const nb::list& roots, bool whole, bool one_thread);
  /// Closes the spans and removes the hooks, also after a `begin` that failed half-way.
  void end();
  /// `gradients` is a tuple, or one gradient.
  [[gnu::flatten]] void arrive(std::size_t path, nb::handle gradients);

 private:
  struct Step {
    CallRef call;
    Site site;
  };

  void hook(const Graph& graph, bool every_node, Origins::Sequence shared_from);
  void add_path(CallRef owner, bool is_loss);
  bool arrive_next(nb::handle gradient) override;
  bool arrive_at(Origins::Sequence node, nb::handle gradient) override;
  [[nodiscard]] Token token() const { return reinterpret_cast<Token>(this); }

  std::shared_ptr<Capture> capture_;
  std::shared_ptr<SharedHook> shared_;
  ThreadSpans* spans_ = nullptr;
  std::size_t base_ = 0;
  std::vector<Step> steps_;                  // Path after path, each outermost first.
  std::vector<std::size_t> path_starts_{0};  // With the end of the last.
  std::vector<nb::object> handles_;
  /// The nodes that have the shared hook, newest first, and their paths.
  std::vector<std::pair<Origins::Sequence, std::size_t>> sharers_;
  /// The place there of the next to run, for as long as nothing else can set the hook off.
  std::optional<std::size_t> next_sharer_;
};

}  // namespace layerwatt::python
