// The Run interface: the raw events and readings of a recording, before any analysis.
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
#include "schema/measures.hpp"
#include "schema/membership.hpp"
#include "schema/site.hpp"
#include "schema/work.hpp"

namespace layerwatt {

/// A lane is one stack of nested spans. A thread keeps its lane for as long as it has a span open.
inline constexpr std::size_t kMaxLanes = 128;
inline constexpr std::size_t kMaxDepth = 1024;
inline constexpr std::size_t kMaxDevices = 64;
inline constexpr std::size_t kMaxLayers = std::size_t{1} << 20U;

/// These are stored in three bits, so a new kind needs a new version of the chunk of events.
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

/// The events of all lanes during `range`, in time order. It can be read without earlier batches.
struct EventBatch {
  TimeRange range;
  std::vector<Event> open;  ///< The spans open at `range.begin`, outermost first.
  std::vector<Event> events;
};

/// One poll of a counter. Most polls that find no change are not stored.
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

/// A time range that the user named with `layerwatt.region`. It is independent of layers and
/// activities, and may overlap other regions.
struct Region {
  TimeRange range;
  std::string name;
  std::uint64_t tokens = 0;  ///< What it produced or took in, if that was counted.
};

// The regions that are recorded for each call of `generate()`.
inline constexpr std::string_view kRequestRegion = "generate.total";
inline constexpr std::string_view kPrefillRegion = "generate.prefill";
inline constexpr std::string_view kDecodeRegion = "generate.decode";

/// The work of the operators that ran directly in a site, without its children's.
struct SiteWork {
  Site site;
  double macs = 0;
  double elementwise = 0;
  bool incomplete = false;
  bool estimated = false;
  bool half = false;  ///< Some of the MACs are in 16 bits or fewer.
  std::optional<double> bytes;

  bool operator==(const SiteWork&) const = default;
};

/// The work and memory counted since the previous batch.
struct WorkBatch {
  bool counted = false;     ///< Operators are counted in this run. Otherwise only weights are.
  bool made_graph = false;  ///< Some call so far has saved tensors for a backward pass.
  std::vector<SiteWork> sites;
  std::map<LayerId, Memory> bytes;  ///< The largest so far, of the layers where that has changed.

  bool operator==(const WorkBatch&) const = default;
};

/// The unit of a counter. `microwatts` is the latest power; the others are running totals.
enum class Quantity : std::uint8_t { microjoules, cpu_nanoseconds, microwatts };

/// A trace's energy by a slow power sensor, found from the readings in and around the trace.
struct RecoveredEnergy {
  double joules = 0;
  double margin = 0;  ///< Half of its interval.
  Diagnostics method;
  Diagnostics warnings;
};

struct CounterInfo {
  std::string name;
  Quantity quantity = Quantity::microjoules;
  std::optional<std::uint64_t> range;  ///< Where it wraps to zero, if known.
  std::string origin;                  ///< The file or call that it was read from.
  std::string twin_group;  ///< Counters that share this may be one counter, listed twice.
  Component component = Component::processor;
  std::string sensor = "RAPL";  ///< As the method names it: "NVML's energy counter".
  /// A GPU's UUID or PCI address. Counters of the same device are alternatives, listed best first.
  std::string device;
  std::optional<Nanos> window;  ///< What a power reading averages over, where that is known.
  std::optional<RecoveredEnergy> recovered;  ///< Replaces the readings' integral. Never stored.
};

struct LayerInfo {
  LayerId parent = kNoLayer;
  std::string name;  ///< Relative to the parent.
  std::string type;
  std::optional<std::uint64_t> params;  ///< With the children's, tied ones once.
  std::string region;  ///< "compiled" or "scripted"; "fused" if it may run without its children.
};

/// The parts of a step that a capture cannot see, so that they are not reported as zero.
struct UnseenStepParts {
  bool device = false;
  bool collectives = false;
};

/// The time that the profiler itself has used so far.
struct OwnTime {
  Nanos in_job = 0;      ///< Estimated, on the job's threads and outside the activity `profiler`.
  Nanos background = 0;  ///< The CPU time of the profiler's threads.
};

/// An accelerator that the job used.
struct DeviceInfo {
  std::string id;    ///< As in `CounterInfo::device`.
  std::string name;  ///< As the framework calls it.
  /// True if its spans are single kernels, so that the device is idle between them. Otherwise it
  /// may be busy between spans too.
  bool idle_between_spans = false;
};

/// One kernel as run by one site. Only runs made from a trace have any.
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
  UnseenStepParts unseen;
  std::optional<OwnTime> own_time;
  std::vector<DeviceInfo> devices;
  bool devices_known = false;  ///< The job used no accelerator but `devices`.
  /// The most device memory seen allocated while each layer ran.
  std::map<LayerId, std::uint64_t> peak_device_bytes;
  /// Set in a DeviceView: the index of the device whose events replace the host's.
  std::optional<std::size_t> viewed_device;
  Diagnostics warnings;
  JobFacts facts;
  std::optional<Nanos> pace;  ///< The time that the host took over a fixed piece of work.
  std::optional<HeldMemory> held;
  /// The most memory allocated on any device. The site is `other` if it is unknown.
  std::optional<MemoryLevel> device_peak;
};

/// What time and energy are charged to. Keys below `Site::count` are site indices, and those from
/// there on index `RunInfo::kernels`.
using CostKey = std::uint32_t;

inline std::size_t count_cost_keys(const RunInfo& info) {
  return Site::count(info.layers.size()) + info.kernels.size();
}

/// The kernel that a key refers to, or null if it refers to a site.
inline const KernelInfo* kernel_of(const RunInfo& info, std::size_t key) {
  const std::size_t sites = Site::count(info.layers.size());
  return key >= sites && key - sites < info.kernels.size() ? &info.kernels[key - sites] : nullptr;
}

/// Whether the key stands for a layer or a kernel, and not for an activity such as waiting.
inline bool is_computation(const RunInfo& info, std::size_t key) {
  return kernel_of(info, key) != nullptr || Site::at(key).is_layer();
}

/// A recorded run. It is read one batch at a time, so memory use does not grow with its length.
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
  [[nodiscard]] virtual std::size_t measure_batches() const { return 0; }
  [[nodiscard]] virtual Measures measures(std::size_t /*batch*/) const { return {}; }
  [[nodiscard]] virtual std::size_t work_batches() const { return 0; }
  [[nodiscard]] virtual WorkBatch work(std::size_t /*batch*/) const { return {}; }
  /// The spans of one of `info().devices`, on the host's clock, with one lane for each stream. A
  /// device with no batches was not timed.
  [[nodiscard]] virtual std::size_t device_batches(std::size_t /*device*/) const { return 0; }
  [[nodiscard]] virtual EventBatch device_events(std::size_t /*device*/,
                                                 std::size_t /*batch*/) const {
    return {};
  }
  /// When the host launched a kernel. `launch` is the value of the kernel's exit event. An unknown
  /// launch gives a time before the run's start.
  [[nodiscard]] virtual Nanos launch_time(std::uint32_t /*launch*/) const { return 0; }
  /// What other stages stored with the run under this name, oldest first.
  [[nodiscard]] virtual std::vector<std::string> attachments(std::string_view /*kind*/) const {
    return {};
  }
};

}  // namespace layerwatt
