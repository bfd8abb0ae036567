// The metadata of an XSpace's planes. It comes after the events in the file, so a first pass reads
// it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/builder.hpp"

namespace layerwatt::import {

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

  [[nodiscard]] bool is_host() const { return name.starts_with("/host:CPU"); }
  /// The number of the device, if it is one's.
  [[nodiscard]] std::optional<std::int64_t> device() const;

  std::string name;
  std::vector<XLine> lines;
  std::unordered_map<std::uint64_t, EventType> types;
  XStats own;

 private:
  enum class Stat : std::uint8_t;
  struct StatType {
    NameId name;
    Stat stat;
  };
  static Stat stat_named(std::string_view name);
  bool survey_line(Input& input, std::uint64_t length);

  std::unordered_map<std::uint64_t, StatType> stat_types_;
};

}  // namespace layerwatt::import
