// The metadata of an XSpace's planes. It comes after the events in the file, so a first pass reads
// it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/builder.hpp"

namespace layerwatt::import {

enum class XStat : std::uint8_t {
  root,
  correlation,
  id,
  start_time,
  shape,
  op,
  old_op,
  path,
  eager_op,
  is_function,
  eager,
  hlo_op,
  step_name,
  call,
  input_stage,
  other,
};

XStat stat_named(std::string_view name);

inline bool is_host_plane(std::string_view name) { return name.starts_with("/host:CPU"); }

/// The stats that matter, of one event.
struct XStats {
  std::uint64_t root = 0;
  std::optional<std::uint64_t> correlation;
  std::optional<std::uint64_t> id;
  std::optional<std::uint64_t> start_time;
  std::optional<bool> half;
  NameId node = 0;  ///< "node:Type", or JAX's path.
  NameId eager_op = 0;
  bool is_function = false;
  bool eager = false;
  bool from_xla = false;
  bool step_name = false;
  bool call = false;
  bool traced = false;
  bool input_stage = false;

  /// Takes in one stat, whose value is either `number` or `text`.
  void set(XStat stat, std::uint64_t number, std::string_view text, bool on_host,
           TraceBuilder& builder);
};

struct XLine {
  std::int64_t id = 0;
  std::string name;
  Nanos start = 0;
  bool has_events = false;
};

class XPlane {
 public:
  struct EventType {
    NameId name = 0;
    XStats stats;
  };

  /// Reads the next `length` bytes. False if they are damaged.
  bool survey(Input& input, std::uint64_t length, TraceBuilder& builder);
  /// Adds one stat's meaning to `stats`.
  void read_stat(std::string_view message, XStats& stats, TraceBuilder& builder) const;

  std::string name;
  std::vector<XLine> lines;
  std::unordered_map<std::uint64_t, EventType> types;
  XStats own;

 private:
  struct StatType {
    NameId name;
    XStat stat;
  };
  bool survey_line(Input& input, std::uint64_t length);

  std::unordered_map<std::uint64_t, StatType> stat_types_;
};

}  // namespace layerwatt::import
