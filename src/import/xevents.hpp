// Turns the events of TensorFlow's and JAX's profiler into a trace's, whether they were read from
// an XSpace or from its copy in JSON.
#pragma once

#include <map>
#include <set>
#include <unordered_set>

#include "import/xplane.hpp"

namespace layerwatt::import {

class XEvents {
 public:
  /// What the events of one line are, and where they go.
  struct Line {
    enum class Kind : std::uint8_t { ignored, host, stream, tpu_operators, steps };

    Kind kind = Kind::ignored;
    std::uint32_t track = 0;
    bool pipeline = false;  ///< A thread of tf.data.
  };

  explicit XEvents(TraceBuilder& builder) : builder_{&builder} {}

  /// Adds a track for a line that has events, if they are work.
  Line open_line(std::string_view plane, const XLine& line);
  /// `event` has only its times and its name.
  void add(const Line& line, const TraceEvent& event, const XStats& stats);
  /// Sorts the events, and gives the name of the framework.
  std::string_view finish();

 private:
  /// What an event's name implies, cached for each name.
  struct NameInfo {
    TraceEvent on_host;
    std::optional<TraceRole> on_stream;
    std::optional<TraceRole> on_tpu;
    NameId node = 0;
    bool half = false;
    bool executor = false;
    bool pipeline_function = false;
    bool run = false;  ///< TensorFlow marks it as a root by itself.
    bool data_op = false;
  };

  NameInfo name_info_of(NameId id);
  void add_device_step(const TraceEvent& event);
  void add_device_event(const Line& line, TraceEvent event, const XStats& stats);
  void add_host_event(const Line& line, const TraceEvent& read, const XStats& stats);
  void mark_nested(TraceEvents& events) const;

  TraceBuilder* builder_;
  std::vector<std::optional<NameInfo>> name_infos_;
  std::map<NameId, TimeRange> device_steps_;
  std::unordered_set<std::uint32_t> pipeline_runs_;
  std::set<std::string, std::less<>> unknown_devices_;
  std::uint32_t top_root_ = 0;
  bool has_device_ = false;
  bool is_jax_ = false;
};

}  // namespace layerwatt::import
