// How an engine's header tells the library what the engine does. Not part of the API.
#pragma once

#include <cstddef>
#include <layerwatt/layerwatt.hpp>

namespace layerwatt::v1::detail {

/// Takes an operator's arguments or results, in order.
class LAYERWATT_API Values {
 public:
  /// `tensor` and `storage` are addresses that tell one from another.
  virtual void tensor(const std::int64_t* sizes, std::size_t rank, bool needs_gradient,
                      const void* tensor, const void* storage) = 0;
  /// A tensor whose shape does not give its work.
  virtual void irregular() = 0;
  virtual void number(std::int64_t value) = 0;
  virtual void other() = 0;
  virtual void open_list() = 0;
  virtual void close_list() = 0;

 protected:
  ~Values() = default;
};

enum class Nature : std::uint8_t {
  note,       ///< No operator, only an annotation.
  composite,  ///< It is nothing but the operators that it calls.
  view,
  pointwise,
  opaque,
};

/// An operator that is starting or ending.
class LAYERWATT_API Call {
 public:
  /// Each overload's name has an address of its own.
  [[nodiscard]] virtual const char* name() const = 0;
  [[nodiscard]] virtual Nature nature() const = 0;
  [[nodiscard]] virtual bool makes_graph() const = 0;
  virtual void arguments(Values& values) const = 0;
  virtual void results(Values& values) const = 0;

 protected:
  ~Call() = default;
};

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
