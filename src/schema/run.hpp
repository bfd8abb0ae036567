// What was recorded: raw events and readings, with no conclusion drawn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "schema/component.hpp"
#include "schema/diagnostic.hpp"
#include "schema/grid.hpp"
#include "schema/membership.hpp"
#include "schema/site.hpp"
#include "schema/work.hpp"

namespace layerwatt {

/// A lane is one nest of spans. A thread holds a lane for as long as it has a span open.
inline constexpr std::size_t kMaxLanes = 128;
inline constexpr std::size_t kMaxDepth = 1024;
inline constexpr std::size_t kMaxDevices = 64;
inline constexpr std::size_t kMaxLayers = std::size_t{1} << 20U;

enum class EventKind : std::uint8_t {
  enter,           ///< `value` is a CostKey.
  exit,            ///< Closes the lane's innermost span. For a kernel, `value` numbers its launch.
  optimizer_step,  ///< An optimizer finished a step; `value` tells optimizers apart.
  user_step,
  unsampled_call,  ///< The span just opened stands for a top-level call of the site `value`.
  continued_call,  ///< The span just opened is part of a call that another lane has begun.
};

struct Event {
  Nanos time = 0;
  std::uint32_t value = 0;
  std::uint16_t lane = 0;
  EventKind kind = EventKind::enter;

  bool operator==(const Event&) const = default;
};

/// The events of all lanes during `range`, in time order. It can be read without its forerunners.
struct EventBatch {
  TimeRange range;
  std::vector<Event> open;  ///< The spans open at `range.begin`, outermost first.
  std::vector<Event> events;
};

/// One poll of a counter. Polls that find nothing new are mostly not kept.
struct Reading {
  Nanos since = 0;                     ///< When the poll before began: any change came after this.
  Nanos time = 0;                      ///< When this poll ended.
  std::optional<std::uint64_t> value;  ///< Empty if the counter could not be read.
  std::uint32_t counter = 0;

  bool operator==(const Reading&) const = default;
};

enum class LossKind : std::uint8_t {
  training,    ///< From the loss module, with a gradient.
  evaluation,  ///< From the loss module, without one.
  given,       ///< Passed to `run.step()`.
};

struct Loss {
  Nanos time = 0;
  double value = 0;
  LossKind kind = LossKind::training;

  bool operator==(const Loss&) const = default;
};

/// A stretch of the run that the user named. It lies across layers and activities, and may overlap
/// others.
struct Region {
  TimeRange range;
  std::string name;
  std::uint64_t tokens = 0;  ///< What it produced or took in, if that was counted.
};

/// The work of a site's own operators.
struct SiteWork {
  Site site;
  double macs = 0;
  double elementwise = 0;
  bool incomplete = false;
  bool estimated = false;

  bool operator==(const SiteWork&) const = default;
};

/// What was counted since the batch before.
struct WorkBatch {
  bool counted = false;     ///< Operators are counted in this run. Otherwise only weights are.
  bool made_graph = false;  ///< Some call so far has saved tensors for a backward pass.
  std::vector<SiteWork> sites;
  std::map<LayerId, Memory> bytes;  ///< The largest so far, of the layers where that has changed.

  bool operator==(const WorkBatch&) const = default;
};

/// Microwatts are the latest power; the others are running totals.
enum class Quantity : std::uint8_t { microjoules, cpu_nanoseconds, microwatts };

struct CounterInfo {
  std::string name;
  Quantity quantity = Quantity::microjoules;
  std::optional<std::uint64_t> range;  ///< Where it wraps to zero, if known.
  std::string origin;                  ///< The file or call that it was read from.
  std::string twin_group;  ///< Counters that share this may be one counter, listed twice.
  Component part = Component::processor;
  std::string sensor = "RAPL";  ///< As the method names it: "NVML's energy counter".
  /// A GPU's UUID or PCI address. Counters that share it are alternatives, the best first.
  std::string device;
  std::optional<Nanos> window;  ///< What a power reading averages over, where that is known.
};

struct LayerInfo {
  LayerId parent = kNoLayer;
  std::string name;  ///< Relative to the parent.
  std::string type;
  std::optional<std::uint64_t> params;  ///< With the children's, tied ones once.
  std::string region;  ///< "compiled" or "scripted"; "fused" if it may run without its children.
};

/// The parts of a step that a capture cannot see, so that they are not reported as zero.
struct Unseen {
  bool device = false;
  bool collectives = false;
};

/// What a recording has cost so far.
struct OwnTime {
  Nanos in_job = 0;      ///< Estimated, on the job's threads and outside the activity `profiler`.
  Nanos background = 0;  ///< The CPU time of the profiler's threads.
};

/// An accelerator that the job used.
struct DeviceInfo {
  std::string id;    ///< As in `CounterInfo::device`.
  std::string name;  ///< As the framework calls it.
  /// Its spans are kernels, so that it is idle between them. Otherwise it may be busy there too.
  bool idle_between_spans = false;
};

/// The executions of one kernel for one owner. Only a run that is made from a trace has any.
struct KernelInfo {
  Site owner;
  std::uint32_t name = 0;  ///< Its place among the trace's names.
};

struct RunInfo {
  TimeRange range;
  Nanos unix_start = 0;  ///< `range.begin` on the wall clock.
  std::string host;
  std::int64_t pid = 0;
  Membership member;
  bool cut_short = false;                ///< The process was killed, or is still running.
  std::optional<double> watts_per_core;  ///< The user's power model, for an estimate.
  Grid grid;
  std::vector<CounterInfo> counters;
  std::vector<LayerInfo> layers;
  std::vector<KernelInfo> kernels;
  Unseen unseen;
  std::optional<OwnTime> own_time;
  std::vector<DeviceInfo> devices;
  bool devices_known = false;  ///< The job used no accelerator but `devices`.
  /// The most device memory seen allocated while each layer ran.
  std::map<LayerId, std::uint64_t> peak_device_bytes;
  /// Set in a view of a run whose events are one device's.
  std::optional<std::size_t> viewed_device;
  Diagnostics warnings;
};

/// What time and energy are booked to: a site's index or, past those, one of `RunInfo::kernels`.
using CostKey = std::uint32_t;

inline std::size_t count_cost_keys(const RunInfo& info) {
  return Site::count(info.layers.size()) + info.kernels.size();
}

/// Null if the key stands for a whole site.
inline const KernelInfo* kernel_of(const RunInfo& info, std::size_t key) {
  const std::size_t sites = Site::count(info.layers.size());
  return key >= sites && key - sites < info.kernels.size() ? &info.kernels[key - sites] : nullptr;
}

/// Whether the key stands for a layer or a kernel, and not for an activity such as waiting.
inline bool is_computation(const RunInfo& info, std::size_t key) {
  return kernel_of(info, key) != nullptr || Site::at(key).is_layer();
}

/// A run, read a batch at a time so that its length does not decide the memory needed.
class Run {
 public:
  virtual ~Run() = default;

  [[nodiscard]] virtual const RunInfo& info() const = 0;
  [[nodiscard]] virtual std::size_t event_batches() const = 0;
  [[nodiscard]] virtual EventBatch events(std::size_t batch) const = 0;
  [[nodiscard]] virtual std::size_t reading_batches() const = 0;
  /// Each counter's readings are in time order, within a batch and across batches.
  [[nodiscard]] virtual std::vector<Reading> readings(std::size_t batch) const = 0;
  [[nodiscard]] virtual std::size_t loss_batches() const = 0;
  [[nodiscard]] virtual std::vector<Loss> losses(std::size_t batch) const = 0;
  [[nodiscard]] virtual std::size_t region_batches() const { return 0; }
  [[nodiscard]] virtual std::vector<Region> regions(std::size_t /*batch*/) const { return {}; }
  [[nodiscard]] virtual std::size_t work_batches() const { return 0; }
  [[nodiscard]] virtual WorkBatch work(std::size_t /*batch*/) const { return {}; }
  /// When each of `info().devices` did the work, on the host's clock. A lane is a stream. A device
  /// with no batches was not timed.
  [[nodiscard]] virtual std::size_t device_batches(std::size_t /*device*/) const { return 0; }
  [[nodiscard]] virtual EventBatch device_events(std::size_t /*device*/,
                                                 std::size_t /*batch*/) const {
    return {};
  }
  /// When the host launched a kernel, by the number that the kernel's exit carries. It is
  /// before the run's start if that is not known.
  [[nodiscard]] virtual Nanos launch_time(std::uint32_t /*launch*/) const { return 0; }
  /// What other stages stored with the run under this name, oldest first.
  [[nodiscard]] virtual std::vector<std::string> attachments(std::string_view /*kind*/) const {
    return {};
  }
};

}  // namespace layerwatt
