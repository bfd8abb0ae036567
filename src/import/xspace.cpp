// Turns the events of an XSpace's planes into a trace's.
#include <fmt/format.h>

#include <map>
#include <unordered_set>

#include "base/text.hpp"
#include "base/words.hpp"
#include "import/event_names.hpp"
#include "import/formats.hpp"
#include "import/protobuf.hpp"
#include "import/xplane.hpp"

namespace layerwatt::import {
namespace {

constexpr std::int64_t kStepsLine = -559038737;  // The first of the lines that repeat the streams.
constexpr std::int64_t kDerivedLines = 290;
constexpr std::uint64_t kWholeFile = UINT64_MAX;

std::uint32_t fold_id(std::uint64_t id) { return static_cast<std::uint32_t>(id % UINT32_MAX) + 1; }

class XSpaceReader {
 public:
  XSpaceReader(const TraceSource& source, TraceBuilder& builder)
      : source_{&source}, builder_{&builder} {}

  void read() {
    builder_->open(*source_);
    survey();
    Input input{*source_};
    auto plane = planes_.begin();
    stream_fields(input, kWholeFile, [&](const Field& field) {
      if (field.number != 1 || !field.delimited || plane == planes_.end()) return;
      if (plane->is_host() || plane->device()) read_plane(input, field.value, *plane);
      ++plane;
    });
    finish();
  }

 private:
  /// What an event's name implies, cached for each name.
  struct NameInfo {
    TraceEvent on_host;
    TraceRole on_device = TraceRole::kernel;
    NameId node = 0;
    bool half = false;
    bool executor = false;
    bool pipeline_function = false;
    bool run = false;  ///< TensorFlow marks it as a root by itself.
    bool data_op = false;
  };

  void survey() {
    Input input{*source_};
    const auto visit = [&](const Field& field) {
      if (field.number == 1 && field.delimited) {
        if (planes_.size() == kMaxTracks) {
          throw source_->refuse("it has more than the limit of 65,535 planes", kRecordAgain);
        }
        whole_ = planes_.emplace_back().survey(input, field.value, *builder_) && whole_;
      } else if ((field.number == 2 || field.number == 3) && ++remarks_ <= 5) {
        builder_->warn({Code::xspace_message, builder_->file(),
                        printable(load(input, field).value_or("").substr(0, 300))});
      }
    };
    whole_ = stream_fields(input, kWholeFile, visit) && whole_ && !input.damaged();
    for (const XPlane& plane : planes_) {
      const bool used = std::ranges::any_of(plane.lines, &XLine::has_events);
      has_device_ = has_device_ || (used && plane.device());
      if (plane.own.start_time <= kLatestTime && plane.own.start_time) {
        base_ = *plane.own.start_time;
      }
      if (used && !plane.device() && plane.name.starts_with("/device:") && ++remarks_ <= 5) {
        builder_->warn({Code::xspace_unknown_device, builder_->file(), printable(plane.name)});
      }
    }
  }

  void read_plane(Input& input, std::uint64_t length, const XPlane& plane) {
    std::map<std::int64_t, std::uint32_t> tracks;  // Lines that share an id are one timeline.
    const auto device = plane.device();
    auto next = plane.lines.begin();
    stream_fields(input, length, [&](const Field& field) {
      if (field.number != 3 || !field.delimited || next == plane.lines.end()) return;
      const XLine& line = *next++;
      const bool steps = device && (line.id == kStepsLine || line.name == "Steps");
      const bool derived = line.id >= kStepsLine && line.id < kStepsLine + kDerivedLines;
      // A TPU has no streams: its operators are its work.
      const bool work = plane.name.starts_with("/device:TPU") ? line.name == "XLA Ops" : !derived;
      if (!line.has_events || !(steps || work)) return;
      if (!steps && !tracks.contains(line.id)) {
        tracks[line.id] = builder_->add_track(line.name, device);
      }
      const std::uint32_t track = steps ? 0 : tracks[line.id];
      const bool pipeline = line.name.starts_with("tf_data_");
      stream_fields(input, field.value, [&](const Field& entry) {
        if (entry.number != 4) return;
        XStats stats;
        const auto event = read_event(load(input, entry), plane, line, stats);
        if (!event) return;
        if (steps) {
          add_device_step(*event);
        } else if (device) {
          add_device_event(track, *event, stats);
        } else {
          add_host_event(track, *event, stats, pipeline);
        }
      });
    });
  }

  std::optional<TraceEvent> read_event(std::optional<std::string_view> message, const XPlane& plane,
                                       const XLine& line, XStats& stats) {
    std::uint64_t type = 0;
    std::int64_t offset = 0;  // Picoseconds, like the duration.
    std::int64_t duration = 0;
    bool aggregate = false;
    const bool valid = message && each_field(*message, [&](const Field& field) {
                         if (field.number == 1) type = field.value;
                         if (field.number == 2) offset = static_cast<std::int64_t>(field.value);
                         if (field.number == 3) duration = static_cast<std::int64_t>(field.value);
                         if (field.number == 5) aggregate = true;
                       });
    const auto known = plane.types.find(type);
    const Nanos start = std::clamp(line.start, -kLongestTrace, kLatestTime);
    const Nanos begin = start + (offset / 1000);
    if (!valid || aggregate || known == plane.types.end() || duration < 0 || start != line.start) {
      ++lost_;
      return std::nullopt;
    }
    stats = known->second.stats;
    each_field(*message, [&](const Field& field) {
      if (field.number == 4) plane.read_stat(field.bytes, stats, *builder_);
    });
    return TraceEvent{begin, (duration / 1000) + (duration % 1000 >= 500 ? 1 : 0),
                      known->second.name};
  }

  NameInfo name_info_of(NameId id) {
    if (id >= name_infos_.size()) name_infos_.resize(id + 1);
    if (name_infos_[id]) return *name_infos_[id];
    const std::string_view name = builder_->name(id);
    NameInfo name_info{
        .on_host = {.name = id, .role = TraceRole::host},
        .on_device = role_on_device(name),
        .node = id,
        .half = names_half(name),
        .executor = name == "ExecutorState::Process",
        .pipeline_function = name.starts_with("InstantiatedCapturedFunction::Run"),
        .run = starts_with_any(name, {"FunctionRun", "SessionRun", "RunGraph", "ExecutorState::"}),
        .data_op =
            starts_with_any(name, {"Optional"}) || contains_any(name, {"Iterator", "Dataset"})};
    TraceEvent& event = name_info.on_host;
    const auto op = parse_graph_op(name);
    if (op) name_info.node = builder_->intern(op->node);
    if ((op ? op->type : name).starts_with("IteratorGetNext")) {
      event.role = TraceRole::input;
    } else if (op) {
      event = {.name = builder_->intern(op->type),
               .scope = name_info.node,
               .role = TraceRole::operation};
    } else if (name == "tf.function-graph_building" || name.starts_with("backend_compile")) {
      event.role = TraceRole::compile;
    } else if (name == "TraceContext") {
      event.role = TraceRole::step;
    } else if (starts_with_any(name, {"EagerExecute", "EagerLocalExecute", "EagerKernelExecute",
                                      "FunctionRun"})) {
      event.role = TraceRole::shown;
    }
    is_jax_ = is_jax_ || starts_with_any(name, {"PjitFunction", "jit("});
    return *(name_infos_[id] = name_info);
  }

  /// Each device has its own marker of a step. The longest stands for the step.
  void add_device_step(const TraceEvent& event) {
    TimeRange& step = device_steps_[event.name];
    if (event.length > step.length()) step = {event.begin, event.end()};
  }

  void add_device_event(std::uint32_t track, TraceEvent event, const XStats& stats) {
    const NameInfo name_info = name_info_of(event.name);
    event.role = name_info.on_device;
    event.half = stats.half.value_or(name_info.half);
    event.eager = stats.eager;
    event.scope = name_info_of(stats.node).node;
    if (stats.correlation) event.link = fold_id(*stats.correlation);
    builder_->add(track, event);
  }

  void add_host_event(std::uint32_t track, const TraceEvent& read, const XStats& stats,
                      bool pipeline) {
    const NameInfo name_info = name_info_of(read.name);
    TraceEvent event = name_info.on_host;
    event.begin = read.begin;
    event.length = read.length;
    event.eager = stats.eager;
    if ((stats.root > 0 || stats.step_name) && !name_info.run) {
      event.role = TraceRole::step;
      event.link = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(stats.root, 1, 1000));
      top_root_ = std::max(top_root_, event.link);
    } else if (stats.call) {
      event.role = TraceRole::compile;
      if (stats.traced) builder_->add(track, event);
      event.role = TraceRole::function;
    } else if (stats.correlation) {
      event.role = TraceRole::launch;
      event.link = fold_id(*stats.correlation);
    } else if (stats.eager_op != 0 && !stats.is_function && !name_info_of(stats.eager_op).data_op) {
      event = {read.begin, read.length, stats.eager_op, 0, 0, TraceRole::operation};
      event.eager = true;
    } else if (stats.input_stage) {
      event.role = TraceRole::input;
    } else if (stats.from_xla) {
      event.role = TraceRole::operation;
    } else if (name_info.executor && stats.id) {
      event.scope = fold_id(*stats.id);  // Until `mark_nested` has matched it.
      event.role = TraceRole::host;
    } else if (name_info.pipeline_function && stats.id) {
      pipeline_runs_.insert(fold_id(*stats.id));
    }
    // Most events are notes of the allocator and the thread pool, which take no time.
    if (event.role == TraceRole::host && event.length < kMicrosecond && !name_info.executor) return;
    event.background = pipeline && event.role != TraceRole::input;
    builder_->add(track, event);
  }

  /// Propagates the flags `eager` and `background` from each event to those nested in it.
  void mark_nested(TraceEvents& events) const {
    Nanos background_until = INT64_MIN;
    Nanos eager_until = INT64_MIN;
    for (TraceEvent& event : events) {
      if (event.role == TraceRole::host && event.scope != 0) {
        if (pipeline_runs_.contains(std::exchange(event.scope, 0))) {
          background_until = std::max(background_until, event.end());
        } else if (has_device_) {
          event.role = TraceRole::launch;
        }
      }
      if (event.role == TraceRole::step && event.link < top_root_) event.role = TraceRole::shown;
      if (event.eager) eager_until = std::max(eager_until, event.end());
      event.eager = event.eager || event.begin < eager_until;
      event.background = event.background || event.begin < background_until;
    }
  }

  void finish() {
    TraceProcess& process = builder_->process();
    for (const auto& [name, step] : device_steps_) {
      if (step.length() > 0) process.device_steps.push_back(step);
    }
    builder_->sort();
    for (TraceTrack& track : process.tracks) {
      if (!track.device) mark_nested(track.events);
    }
    if (!whole_ || lost_ > 0) {
      builder_->warn({Code::xspace_damaged, builder_->file(), whole_, lost_});
    }
    // The schema puts times on the wall clock, but most writers count from the profile's start.
    if (process.range.begin > kYear2001) base_ = 0;
    builder_->close(is_jax_ ? "jax" : "tensorflow", base_);
  }

  const TraceSource* source_;
  TraceBuilder* builder_;
  std::deque<XPlane> planes_;
  std::vector<std::optional<NameInfo>> name_infos_;
  std::map<NameId, TimeRange> device_steps_;
  std::unordered_set<std::uint32_t> pipeline_runs_;
  std::optional<Nanos> base_;
  std::uint32_t top_root_ = 0;
  std::size_t lost_ = 0;
  std::size_t remarks_ = 0;
  bool whole_ = true;
  bool has_device_ = false;
  bool is_jax_ = false;
};

}  // namespace

void read_xspace(const TraceSource& source, TraceBuilder& builder) {
  XSpaceReader{source, builder}.read();
}

}  // namespace layerwatt::import
