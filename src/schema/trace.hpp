// What a framework's profiler recorded, in one compact form for every file format.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/time.hpp"
#include "schema/diagnostic.hpp"

namespace layerwatt {

/// What a trace event is. The order matters: of two events with the same times, the one whose role
/// comes first encloses the other.
enum class TraceRole : std::uint8_t {
  step,
  function,  ///< A call of a `tf.function`.
  annotation,
  input,
  optimizer,
  compile,
  profiler,  ///< Its own start or stop.
  module,
  shown,  ///< For the viewers only: it is no work of its own.
  host,   ///< Work on the host that is no operator.
  host_collective,
  operation,
  launch,  ///< A call of the device's runtime.
  // These run on a device.
  kernel,
  collective,
  copy,
};

/// What a call of the device's runtime does.
enum class RuntimeCall : std::uint8_t { other, kernel, copy, begin_capture, end_capture, replay };

using NameId = std::uint32_t;

struct TraceEvent {
  Nanos begin = 0;
  Nanos length = 0;
  NameId name = 0;
  /// The graph node behind it, as in "model/dense/MatMul". PyTorch has no nodes, so its operators
  /// keep their place in `Trace::arguments` here, and its launches their kernel's name, if known.
  NameId scope = 0;
  /// An id shared by a launch and its device work, or by an operator and its backward node. 0 means
  /// no link.
  std::uint32_t link = 0;
  TraceRole role = TraceRole::shown;
  RuntimeCall call = RuntimeCall::other;
  bool backward : 1 = false;
  bool half : 1 = false;  ///< It computes in 16 bits or fewer.
  bool eager : 1 = false;
  bool background : 1 = false;  ///< Work of the input pipeline, for which no step need wait.
  bool waits : 1 = false;  ///< A call on the host that can block until the device has caught up.

  [[nodiscard]] Nanos end() const { return begin + length; }
  [[nodiscard]] bool is_kernel() const {
    return role == TraceRole::kernel || role == TraceRole::collective;
  }
};
static_assert(sizeof(TraceEvent) == 32);

/// A growable array of events. It uses realloc, which can remap a large block where std::vector
/// would briefly need two copies.
class TraceEvents {
 public:
  TraceEvents() = default;
  TraceEvents(TraceEvents&& other) noexcept { *this = std::move(other); }
  TraceEvents& operator=(TraceEvents&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~TraceEvents() { std::free(data_); }

  void push_back(const TraceEvent& event) {
    if (size_ == capacity_) {
      void* grown = std::realloc(data_, ((2 * size_) + 16) * sizeof(TraceEvent));
      if (grown == nullptr) throw std::bad_alloc{};
      data_ = static_cast<TraceEvent*>(grown);
      capacity_ = (2 * size_) + 16;
    }
    data_[size_++] = event;
  }
  void erase_from(const TraceEvent* first) { size_ = static_cast<std::size_t>(first - data_); }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] TraceEvent* begin() { return data_; }
  [[nodiscard]] TraceEvent* end() { return data_ + size_; }
  [[nodiscard]] const TraceEvent* begin() const { return data_; }
  [[nodiscard]] const TraceEvent* end() const { return data_ + size_; }
  const TraceEvent& operator[](std::size_t index) const { return data_[index]; }

 private:
  TraceEvent* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// A thread or a stream.
struct TraceTrack {
  std::string name;
  std::optional<std::uint32_t> device;  ///< An index into the process's devices.
  TraceEvents events;                   ///< By their start, the longer first.
};

struct TraceDevice {
  std::int64_t index = 0;  ///< As the process numbered it.
  std::string model;
  std::string_view kind = "GPU";
};

/// One trace file, which holds one process.
struct TraceProcess {
  std::string file;
  std::optional<std::int64_t> rank;  ///< Always set once the trace is read.
  TimeRange range;
  std::vector<TraceTrack> tracks;
  std::vector<TraceDevice> devices;     ///< Those that did work.
  std::vector<TimeRange> device_steps;  ///< Steps that the writer derived from device work.
};

/// An argument of an operator, as far as it was recorded.
struct TraceArgument {
  enum class Kind : std::uint8_t { other, number, list, tensor };

  Kind kind = Kind::other;
  std::int64_t number = 0;
  std::vector<std::uint64_t> shape;
  std::vector<TraceArgument> items;
};
using TraceArguments = std::vector<TraceArgument>;

/// The files of one job. Times count from the first event.
struct Trace {
  std::string framework;  ///< "pytorch", "tensorflow", "jax" or "onnxruntime".
  Nanos length = 0;
  Nanos clock_start = 0;            ///< Time 0 as the first file writes times.
  std::optional<Nanos> unix_start;  ///< Time 0 on the wall clock.
  std::deque<std::string> names;    ///< Valid UTF-8. The first is empty.
  /// Each distinct list of arguments, after one that stands for unknown. Empty without shapes.
  std::vector<TraceArguments> arguments;
  std::vector<TraceProcess> processes;
  Diagnostics warnings;
};

}  // namespace layerwatt
