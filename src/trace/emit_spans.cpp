// Sends a trace's threads and streams to a SpanSink, for the timeline viewers.
#include <fmt/format.h>

#include "timeline/layer_tree.hpp"
#include "trace/resolved_trace.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

SpanKind kind_of(TraceRole role) {
  switch (role) {
    case TraceRole::input:
      return SpanKind::input;
    case TraceRole::operation:
    case TraceRole::host:
      return SpanKind::host_operator;
    case TraceRole::launch:
      return SpanKind::launch;
    case TraceRole::kernel:
      return SpanKind::kernel;
    case TraceRole::copy:
      return SpanKind::copy;
    case TraceRole::collective:
    case TraceRole::host_collective:
      return SpanKind::collective;
    default:
      return SpanKind::outside;
  }
}

struct TraceEmitter {
  const ResolvedTrace* resolved;
  Nanos shift;
  Nanos length;
  bool whole;
  SpanSink* sink;
  LayerTree tree{resolved->owners.layers};

  void emit(Span span) const {
    const auto [begin, end] = span.range;
    if (end + shift < 0 || begin + shift > length) return;
    span.range = {std::max<Nanos>(0, begin + shift), std::min(length, end + shift)};
    sink->span(span);
  }

  void emit_layer(Span span, Site site) const {
    const std::string& name = tree.nodes[site.layer()].name;
    span.kind = span_kind(site.phase());
    span.name = name.empty() ? resolved->owners.layers[site.layer()].type : name;
    emit(span);
  }

  void emit_track(std::uint32_t number, const TraceTrack& track,
                  const std::vector<Site>& sites) const {
    struct Level {
      std::uint32_t depth = 0;
      Site site;
    };
    walk_nested(track.events, Level{}, [&](std::size_t index, TimeRange range, Level outer) {
      const TraceEvent& event = track.events[index];
      if (event.role == TraceRole::step) return outer;  // Steps have a track of their own.
      const Site site = sites[index];
      Span span{number, outer.depth, range, kind_of(event.role), resolved->trace.names[event.name]};
      if (whole && !track.device && site.is_layer() && site != outer.site) {
        emit_layer(span, site);
        ++span.depth;
        const bool is_layer =
            event.role == TraceRole::module || event.role == TraceRole::annotation;
        if (is_layer) return Level{span.depth, site};
      }
      emit(span);
      return Level{span.depth + 1, site};
    });
  }
};

}  // namespace

void emit_trace_spans(const ResolvedTrace& resolved, Nanos shift, Nanos length, bool whole,
                      SpanSink& sink) {
  const TraceEmitter emitter{&resolved, shift, length, whole, &sink};
  const Trace& trace = resolved.trace;
  for (std::size_t i = 0; i < trace.processes.size(); ++i) {
    const TraceProcess& process = trace.processes[i];
    const std::string host =
        trace.processes.size() > 1 ? fmt::format("rank {}", *process.rank) : "host";
    if (const ProcessSteps& steps = resolved.steps[i];
        whole && steps.source != StepSource::window && !steps.ranges.empty()) {
      const std::uint32_t track = sink.track(host, "steps");
      for (std::size_t step = 0; step < steps.ranges.size(); ++step) {
        emitter.emit(
            {track, 0, steps.ranges[step], SpanKind::step, fmt::format("step {}", step + 1)});
      }
    }
    for (const bool on_device : {false, true}) {
      for (std::size_t index = 0; index < process.tracks.size(); ++index) {
        const TraceTrack& track = process.tracks[index];
        if (track.device.has_value() != on_device || track.events.size() == 0) continue;
        const std::string group =
            on_device ? device_name(trace, process, process.devices[*track.device]) : host;
        emitter.emit_track(sink.track(group, track.name), track, resolved.owners.sites[i][index]);
      }
    }
  }
}

}  // namespace layerwatt::trace
