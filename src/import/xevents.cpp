#include "import/xevents.hpp"

#include "base/text.hpp"
#include "base/words.hpp"
#include "import/event_names.hpp"

namespace layerwatt::import {
namespace {

constexpr std::int64_t kStepsLine = -559038737;  // The first of the lines that repeat the streams.
constexpr std::int64_t kDerivedLines = 290;
constexpr std::size_t kMostUnknownDevices = 5;

std::uint32_t fold_id(std::uint64_t id) { return static_cast<std::uint32_t>(id % UINT32_MAX) + 1; }

}  // namespace

XEvents::Line XEvents::open_line(std::string_view plane, const XLine& line) {
  if (is_host_plane(plane)) {
    return {Line::Kind::host, builder_->add_track(line.name, std::nullopt),
            line.name.starts_with("tf_data_")};
  }
  const bool tpu = plane.starts_with("/device:TPU:");
  const auto device = parse_number<std::int64_t>(plane.substr(plane.rfind(':') + 1));
  if (!device || !(tpu || plane.starts_with("/device:GPU:"))) {
    if (plane.starts_with("/device:") && unknown_devices_.size() < kMostUnknownDevices &&
        unknown_devices_.emplace(plane).second) {
      builder_->warn({Code::xspace_unknown_device, builder_->file(), printable(plane)});
    }
    return {};
  }
  has_device_ = true;
  if (line.id == kStepsLine || line.name == "Steps") return {Line::Kind::steps};
  const bool derived = (line.id >= kStepsLine && line.id < kStepsLine + kDerivedLines) ||
                       starts_with_any(line.name, {"XLA ", "TensorFlow ", "Framework ", "Source"});
  // A TPU has no streams: its operators are its work.
  if (tpu ? line.name != "XLA Ops" : derived) return {};
  const std::uint32_t track = builder_->add_track(line.name, device);
  TraceProcess& process = builder_->process();
  if (tpu) process.devices[*process.tracks[track].device].kind = "TPU";
  return {tpu ? Line::Kind::tpu_operators : Line::Kind::stream, track};
}

void XEvents::add(const Line& line, const TraceEvent& event, const XStats& stats) {
  if (line.kind == Line::Kind::steps) {
    add_device_step(event);
  } else if (line.kind == Line::Kind::host) {
    add_host_event(line, event, stats);
  } else {
    add_device_event(line, event, stats);
  }
}

XEvents::NameInfo XEvents::name_info_of(NameId id) {
  if (id >= name_infos_.size()) name_infos_.resize(id + 1);
  if (name_infos_[id]) return *name_infos_[id];
  const std::string_view name = builder_->name(id);
  NameInfo name_info{
      .on_host = {.name = id, .role = TraceRole::host},
      .on_stream = role_on_device(name),
      .on_tpu = role_on_tpu(name),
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
    event = {
        .name = builder_->intern(op->type), .scope = name_info.node, .role = TraceRole::operation};
  } else if (name == "tf.function-graph_building" || name.starts_with("backend_compile")) {
    event.role = TraceRole::compile;
  } else if (is_profiler_itself(name)) {
    event.role = TraceRole::profiler;
  } else if (name == "TraceContext") {
    event.role = TraceRole::step;
  } else if (starts_with_any(name, {"EagerExecute", "EagerLocalExecute", "EagerKernelExecute",
                                    "FunctionRun"})) {
    event.role = TraceRole::shown;
  } else {
    event.waits = may_wait(name);
  }
  is_jax_ = is_jax_ || starts_with_any(name, {"PjitFunction", "jit("});
  return *(name_infos_[id] = name_info);
}

/// Each device has its own marker of a step. The longest stands for the step.
void XEvents::add_device_step(const TraceEvent& event) {
  TimeRange& step = device_steps_[event.name];
  if (event.length > step.length()) step = {event.begin, event.end()};
}

void XEvents::add_device_event(const Line& line, TraceEvent event, const XStats& stats) {
  const NameInfo name_info = name_info_of(event.name);
  const auto role = line.kind == Line::Kind::stream ? name_info.on_stream : name_info.on_tpu;
  if (!role) return;
  event.role = *role;
  event.half = stats.half.value_or(name_info.half);
  event.eager = stats.eager;
  event.scope = name_info_of(stats.node).node;
  if (stats.correlation) event.link = fold_id(*stats.correlation);
  builder_->add(line.track, event);
}

void XEvents::add_host_event(const Line& line, const TraceEvent& read, const XStats& stats) {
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
    if (stats.traced) builder_->add(line.track, event);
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
  event.background = line.pipeline && event.role != TraceRole::input;
  builder_->add(line.track, event);
}

/// Propagates the flags `eager` and `background` from each event to those nested in it.
void XEvents::mark_nested(TraceEvents& events) const {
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

std::string_view XEvents::finish() {
  TraceProcess& process = builder_->process();
  for (const auto& [name, step] : device_steps_) {
    if (step.length() > 0) process.device_steps.push_back(step);
  }
  builder_->sort();
  for (TraceTrack& track : process.tracks) {
    if (!track.device) mark_nested(track.events);
  }
  return is_jax_ ? "jax" : "tensorflow";
}

}  // namespace layerwatt::import
