// What the library knows of a tensor engine. Not part of the API.
//
// The library links no engine. Code that is compiled against one implements these interfaces:
// libtorch.hpp in a C++ program, and the adapter that the Python package builds.
#pragma once

#include <cstddef>
#include <cstdint>

namespace layerwatt::v1::detail {

/// The memory behind a tensor. Views of one tensor have the same address.
struct Storage {
  const void* address = nullptr;  ///< Null if it has no memory of its own.
  std::uint64_t bytes = 0;
};

struct TensorInfo {
  const std::int64_t* sizes = nullptr;
  std::size_t rank = 0;
  bool needs_gradient = false;
  int type = 0;  ///< The engine's number for the type of its elements.
  const void* address = nullptr;
  Storage storage;
  bool holds_integers = false;
  /// Of a vector of offsets, if it can be read without waiting for a device.
  const std::int32_t* last_offset = nullptr;
};

/// Takes an operator's arguments or results, in order.
class Values {
 public:
  virtual void tensor(const TensorInfo& tensor) = 0;
  virtual void sparse(const TensorInfo& tensor, std::uint64_t stored_elements) = 0;
  /// A batch of tensors of different shapes. They follow, and then `close_list`.
  virtual void open_ragged(bool needs_gradient) = 0;
  virtual void number(std::int64_t value) = 0;
  virtual void real(double value) = 0;
  virtual void other() = 0;
  virtual void open_list() = 0;
  virtual void close_list() = 0;

 protected:
  ~Values() = default;
};

enum class Nature : std::uint8_t {
  note,       ///< No operator, only an annotation.
  function,   ///< No operator: the forward pass of a user's own autograd function.
  composite,  ///< It is nothing but the operators that it calls.
  view,
  pointwise,
  opaque,
};

/// What stands between an operator's arguments and the kernel that does its work.
enum class Wrapping : std::uint8_t {
  none,
  ragged,
  wrapped,      ///< A subclass or a transform, which may call operators on the real tensors.
  intercepted,  ///< A dispatch mode, which calls the operator again if it is to run at all.
  fake,         ///< The tensors have only shapes, so no work is done.
};

/// The sizes of an operator's arguments, or of its results.
struct Sizes {
  std::uint64_t largest = 0;        ///< The elements of the largest tensor.
  std::uint64_t largest_bytes = 0;  ///< The same tensor's.
  std::uint64_t bytes = 0;          ///< Of all of them. An expanded axis counts once.
  bool is_half = false;             ///< The largest has elements of 16 bits or fewer.
};

/// An operator that is starting or ending.
class Call {
 public:
  /// The same as it starts and ends, and different from that of any call around it.
  [[nodiscard]] virtual const void* id() const = 0;
  /// Each overload's name has an address of its own.
  [[nodiscard]] virtual const char* name() const = 0;
  [[nodiscard]] virtual Nature nature() const = 0;
  [[nodiscard]] virtual bool makes_graph() const = 0;

  // Only as it starts.
  [[nodiscard]] virtual Wrapping wrapping() const = 0;
  virtual void arguments(Values& values) const = 0;
  /// It is much cheaper than `arguments`.
  [[nodiscard]] virtual Sizes argument_sizes() const = 0;
  /// Without it, the results may be missing at the end.
  virtual void keep_results() const {}

  // Only as it ends.
  virtual void results(Values& values) const = 0;
  [[nodiscard]] virtual Sizes result_sizes() const = 0;

 protected:
  ~Call() = default;
};

/// One node of an autograd graph that is about to run.
struct Node {
  std::uint64_t thread = 0;    ///< The one that made it.
  std::uint64_t sequence = 0;  ///< Each thread numbers the nodes that it makes.
  const char* name = "";
  bool makes_graph = false;
};

/// An engine that a running program has loaded. No method throws.
class Engine {
 public:
  /// It hears of a thread's work on that thread.
  struct Listener {
    void (*begin_operator)(const Call&) noexcept;
    void (*end_operator)(const Call&) noexcept;
    void (*begin_node)(const Node&) noexcept;
    void (*end_node)() noexcept;
  };
  /// The settings of this thread that steer operators.
  struct Mode {
    std::uint64_t signature = 0;  ///< 0 if other code can step in, as with a dispatch mode.
    bool hooks_saved_tensors = false;
  };

  /// It hears of the CPU memory of tensors, on any thread, and also after the watch has ended.
  struct MemoryListener {
    void (*allocated)(const void* block, std::size_t bytes) noexcept;
    void (*freed)(const void* block) noexcept;
  };
  /// Where a tensor's elements lie in the CPU's memory.
  struct Extent {
    const void* block = nullptr;  ///< Null if they lie elsewhere.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  virtual void listen(const Listener& listener) noexcept = 0;
  /// Says what to report of this thread. A backward pass takes the choice that held at its start
  /// to each of its nodes, on whichever thread runs it.
  virtual void watch(bool operators, bool nodes) noexcept = 0;

  [[nodiscard]] virtual std::uint64_t thread() noexcept = 0;
  /// The number that this thread's next autograd node will get.
  [[nodiscard]] virtual std::uint64_t next_node() noexcept = 0;
  [[nodiscard]] virtual Mode mode() noexcept = 0;

  // `tensor` is the address of the engine's own object.

  /// Equal for tensors that differ only in their values. 0 unless it is an ordinary dense tensor.
  [[nodiscard]] virtual std::uint64_t signature(void* tensor) noexcept = 0;
  /// The bytes of its elements. Until `release`, no other storage gets its address; its memory is
  /// freed as usual.
  [[nodiscard]] virtual Storage reserve(void* tensor) noexcept = 0;
  virtual void release(const void* storage) noexcept = 0;
  /// Whether it carries a forward-mode gradient, which operators work out without reporting it.
  [[nodiscard]] virtual bool has_tangent(void* /*tensor*/) noexcept { return false; }
  [[nodiscard]] virtual Extent extent(void* /*tensor*/) noexcept { return {}; }
  /// Starts or ends the reports of memory. False if they cannot be had.
  virtual bool watch_memory(const MemoryListener& /*listener*/, bool /*on*/) noexcept {
    return false;
  }
  /// The tensor to whose gradient this thread's running node adds, if it is such a node.
  [[nodiscard]] virtual const void* accumulated() noexcept { return nullptr; }

 protected:
  ~Engine() = default;
};

}  // namespace layerwatt::v1::detail
