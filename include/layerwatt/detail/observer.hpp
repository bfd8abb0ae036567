// How an engine's header tells the library what the engine does. Not part of the API.
#pragma once

#include <layerwatt/detail/engine.hpp>
#include <layerwatt/layerwatt.hpp>

namespace layerwatt::v1::detail {

/// Follows one thread's operators, and the backward passes that the thread waits for.
class LAYERWATT_API Observer {
 public:
  /// The number that autograd will give to this thread's next node.
  using NextNode = std::uint64_t (*)();

  /// `thread` is the engine's number for this thread. Throws Error if it has an observer already.
  Observer(Session& session, std::uint64_t thread, NextNode next_node);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

  /// In the model's order. False if the module is known already.
  bool add_module(const void* module, std::string_view name, std::string_view type,
                  std::uint64_t params, bool weightless_leaf);
  /// A parameter or buffer of the module. Neither address may be reused while this lives.
  void add_weight(const void* module, const void* tensor, const void* storage, bool on_device);

  // These go to the calling thread's observer, if it has one.
  static Layer layer_of(const void* module) noexcept;
  static void begin_operator(const Call& call) noexcept;
  static void end_operator(const Call& call) noexcept;
  /// A task is one node of a backward pass, with the summing of its results.
  static void begin_task() noexcept;
  static void end_task() noexcept;
  /// `thread` made the node.
  static void begin_node(std::uint64_t thread, std::uint64_t node) noexcept;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace layerwatt::v1::detail
