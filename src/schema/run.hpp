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
  starved,         ///< Since the last such mark, a device waited `value` microseconds for work.
};

struct Event {
  Nanos time = 0;
  std::uint32_t value = 0;
  std::uint16_t lane = 0;
  EventKind kind = EventKind::enter;

  bool operator==(const Event&) const = default;
};

/// The sums of one site's spans.
struct SiteSums {
  Site site;
  std::uint64_t calls = 0;
  Nanos time = 0;               ///< Without its children, summed over threads.
  Nanos wall = 0;               ///< The same, with time shared among threads that ran at once.
  std::uint64_t top_level = 0;  ///< Forward calls inside no other layer.
  std::uint64_t skipped = 0;    ///< Such calls that sampling left out.
  std::uint64_t outermost = 0;  ///< Calls of either kind inside no other span.

  bool operator==(const SiteSums&) const = default;
};

/// What is kept of the events of a stretch that was thinned.
struct EventSums {
  std::vector<SiteSums> sites;
  std::uint64_t optimizer_steps = 0;
  std::uint64_t user_steps = 0;
  Nanos starved = 0;

  bool operator==(const EventSums&) const = default;
};

/// The events of all lanes during `range`, in time order. It can be read without earlier batches.
struct EventBatch {
  TimeRange range;
  std::vector<Event> open;  ///< The spans open at `range.begin`, outermost first.
  std::vector<Event> events;
  std::optional<EventSums> sums;  ///< If set, it stands for the events, which are empty.
};

/// What is kept of a counter's readings in a stretch that was thinned.
struct ReadingSums {
  std::uint64_t microjoules = 0;
  Nanos lost = 0;  ///< The time for which the counter did not work.

  bool operator==(const ReadingSums&) const = default;
};

/// One poll of a counter. Most polls that find no change are not stored.
struct Reading {
  Nanos since = 0;                     ///< When the poll before began: any change came after this.
  Nanos time = 0;                      ///< When this poll ended.
  std::optional<std::uint64_t> value;  ///< Empty if the counter could not be read.
  std::uint32_t counter = 0;
  /// Of all the readings since the counter's last stored one. They cover the time up to `since`.
  std::optional<ReadingSums> sums;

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
  std::uint64_t count = 1;  ///< Above 1, this is their mean and the time of the last.

  bool operator==(const Loss&) const = default;
};

/// What is kept of the regions of one name that lie inside a stretch that was thinned.
struct RegionSums {
  std::uint64_t calls = 0;
  Nanos time = 0;
  Nanos covered = 0;  ///< The time in which any of them was open.
};

/// A time range that the user named with `layerwatt.region`. It is independent of layers and
/// activities, and may overlap other regions.
struct Region {
  TimeRange range;
  std::string name;
  std::uint64_t tokens = 0;        ///< What it produced or took in, if that was counted.
  std::optional<RegionSums> sums;  ///< If set, `range` is that of the stretch.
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
  bool prorated = false;  ///< A window cuts this batch, and has a part of it by time. Never stored.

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

/// The type of a kernel that stands for autograd's adding to a layer's gradients.
inline constexpr std::string_view kAccumulator = "AccumulateGrad";

/// One layer's part in a compiled kernel.
struct KernelShare {
  LayerId layer = 0;
  double share = 0;         ///< Of the kernel's work.
  std::uint32_t calls = 0;  ///< The calls of the layer that each run of the kernel stands for.
  bool recomputes = false;  ///< It is forward work, in a backward graph.

  bool operator==(const KernelShare&) const = default;
};

struct LayerInfo {
  LayerId parent = kNoLayer;
  std::string name;  ///< Relative to the parent.
  std::string type;
  std::optional<std::uint64_t> params;  ///< With the children's, tied ones once.
  std::string region;  ///< "compiled" or "scripted"; "fused" if it may run without its children.
  /// If there are any, this is no module but one call of a kernel in a compiled graph. The analysis
  /// hands its costs to these layers.
  std::vector<KernelShare> shares;
};

/// The power model of an estimate: the job's CPUs, and what each draws when idle and at full load.
struct CpuPower {
  std::string family;  ///< Empty if the processor is not one with published figures.
  double idle_watts = 0;
  double full_watts = 0;
  double cpus = 1;         ///< That this process may use.
  double shared_cpus = 1;  ///< That all the job's processes on this host may use together.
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
  std::optional<CpuPower> cpu_power;     ///< Otherwise this one. Older runs have neither.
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
  std::vector<TimeRange> summed;   ///< The ranges of the batches that hold sums, in order.
  Nanos thinned = 0;               ///< For how much of the run nothing else was stored.
  std::optional<TimeRange> whole;  ///< Set if `range` is only a window of the run.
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

/// How many batches of each kind there are up to some point of a run.
struct BatchCounts {
  std::size_t readings = 0;
  std::size_t losses = 0;
  std::size_t regions = 0;
  std::size_t measures = 0;
  std::size_t work = 0;
  std::vector<std::size_t> devices;
};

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
  /// The other batches that were written along with the first `event_batches` of events. Empty if
  /// the run was not written in order of time.
  [[nodiscard]] virtual std::optional<BatchCounts> batches_with(
      std::size_t /*event_batches*/) const {
    return std::nullopt;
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
