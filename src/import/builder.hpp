// TraceBuilder, through which the reader of each trace format builds a Trace.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/input.hpp"
#include "import/limits.hpp"
#include "schema/trace.hpp"

namespace layerwatt::import {

/// Gathers the events of one file after another, within the limits, and puts them on one clock.
class TraceBuilder {
 public:
  TraceBuilder();

  /// Starts a file. `source` must last until it is closed.
  void open(const TraceSource& source);
  [[nodiscard]] TraceProcess& process() { return process_; }
  NameId intern(std::string_view name);
  [[nodiscard]] const std::string& name(NameId id) const { return trace_.names[id]; }
  /// Adds a thread, or a stream of the device with this number, and gives its index.
  std::uint32_t add_track(std::string_view name, std::optional<std::int64_t> device);
  void add(std::uint32_t track, const TraceEvent& event) {
    count_event();
    process_.tracks[track].events.push_back(event);
  }
  /// Operators whose arguments find no room are read without them.
  [[nodiscard]] bool has_room_for_arguments(std::size_t bytes) const {
    return argument_bytes_ + bytes <= kMaxArgumentBytes;
  }
  /// Gives their place in the trace. `bytes` is their length as text.
  std::uint32_t add_arguments(TraceArguments arguments, std::size_t bytes);
  /// Counts one event against the limit. Importers call it for events that they store themselves.
  void count_event() {
    if (++events_ > kMaxEvents) refuse_events();
  }
  /// The same for a description of a plane, a line or a name.
  void count_record();
  /// Notes when the recording ran, where the file says so.
  void cover(TimeRange range) { recorded_ = range; }
  /// The file that is being read, as warnings name it.
  [[nodiscard]] const std::string& file() const { return process_.file; }
  void warn(Diagnostic warning) { trace_.warnings.push_back(std::move(warning)); }
  /// Puts each track in order, and drops events whose times cannot be right.
  void sort();
  /// Ends a sorted file. `base` is what turns its times into the wall clock's.
  void close(std::string_view framework, std::optional<Nanos> base);

  [[nodiscard]] bool empty() const { return trace_.processes.empty(); }
  Trace finish();

 private:
  [[noreturn]] void refuse_events() const;

  Trace trace_;
  TraceProcess process_;
  const TraceSource* source_ = nullptr;
  std::unordered_map<std::string_view, NameId> ids_;
  std::vector<Nanos> bases_;
  std::optional<TimeRange> recorded_;
  bool on_wall_clock_ = true;
  std::size_t events_ = 0;
  std::size_t records_ = 0;
  std::size_t tracks_ = 0;
  std::size_t name_bytes_ = 0;
  std::size_t argument_bytes_ = 0;
  std::size_t repaired_names_ = 0;
};

}  // namespace layerwatt::import
