// The fields' numbers are those of TensorFlow's xplane.proto.
#include "graph/xla_trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "graph/hlo.hpp"
#include "graph/wire.hpp"

namespace layerwatt::graph {
namespace {

using import::each_field;
using import::Field;
using Programs = std::map<std::uint64_t, HloProgram>;
using Picos = std::int64_t;

/// The plane "/host:metadata" has an event type for each program, with a name such as
/// "jit_step(4)" that ends in its id, and a stat that holds it.
Programs read_programs(std::string_view plane) {
  Programs programs;
  each_field(plane, [&](const Field& entry) {
    if (entry.number != 4) return;
    const std::string_view type = field_in(entry.bytes, 2).bytes;
    std::string_view name = field_in(type, 2).bytes;
    name.remove_prefix(name.rfind('(') + 1);
    const auto id = parse_number<std::uint64_t>(name.substr(0, name.find(')')));
    each_field(type, [&](const Field& stat) {
      const std::string_view hlo = stat.number == 5 ? field_in(stat.bytes, 6).bytes : "";
      if (id && !hlo.empty()) programs[*id] = read_hlo(hlo);
    });
  });
  return programs;
}

/// "ReduceWindow" for "reduce-window".
std::string type_name(std::string_view opcode) {
  std::string name;
  bool starts_word = true;
  for (const char letter : opcode) {
    const bool is_lower = letter >= 'a' && letter <= 'z';
    if (is_lower) name += starts_word ? static_cast<char>(letter - 'a' + 'A') : letter;
    starts_word = !is_lower;
  }
  return name;
}

/// Rewrites the plane of the host's threads.
class HostPlane {
 public:
  HostPlane(std::string_view plane, const Programs& programs)
      : plane_{plane}, programs_{&programs} {
    each_field(plane, [&](const Field& field) {
      if (field.number != 4 && field.number != 5) return;
      const std::uint64_t id = field_in(field.bytes, 1).value;
      (field.number == 4 ? types_ : stats_)[id] = field_in(field_in(field.bytes, 2).bytes, 2).bytes;
      next_id_ = std::max(next_id_, id + 1);
    });
    each_field(plane, [&](const Field& line) {
      if (line.number == 3) note_ends(line.bytes);
    });
  }

  /// Nothing if XLA ran no known program.
  std::optional<std::string> rewrite(GraphWork& work) {
    std::string plane;
    each_field(plane_, [&](const Field& field) {
      if (field.number == 3) {
        put(plane, 3, rewrite_line(field.bytes));
      } else {
        put(plane, field);
      }
    });
    if (labels_.empty()) return std::nullopt;
    add_lines(plane, "XLA's thread pool", std::move(moved_), {});
    add_calls(plane);
    for (const auto& [instruction, label] : labels_) {
      for (const HloWork& part : instruction->parts) {
        work.add(part.path, part.opcode, part.work, static_cast<double>(label.runs));
      }
    }
    return plane + definitions_;
  }

 private:
  struct Event {
    std::uint64_t type = 0;
    Picos begin = 0;  ///< From the start of the plane's first line.
    Picos end = 0;
    std::optional<std::uint64_t> program;
    std::optional<std::uint64_t> run;
    std::optional<std::uint64_t> produces;  ///< The id that the event which ends it consumes.
    std::optional<std::uint64_t> consumes;
  };
  struct Label {
    std::uint64_t type = 0;
    std::uint64_t runs = 0;
  };

  Picos start_of(std::string_view line) {
    const auto nanos = static_cast<std::int64_t>(field_in(line, 3).value);
    if (!origin_) origin_ = nanos;
    return (nanos - *origin_) * 1000;
  }

  Event read_event(std::string_view message, Picos line_start) {
    Event event{.begin = line_start};
    Picos length = 0;
    each_field(message, [&](const Field& field) {
      if (field.number == 1) event.type = field.value;
      if (field.number == 2) event.begin += static_cast<Picos>(field.value);
      if (field.number == 3) length = static_cast<Picos>(field.value);
      if (field.number != 4) return;
      const std::string_view name = stats_[field_in(field.bytes, 1).value];
      const auto value = [&] {
        return field_in(field.bytes, 3).value | field_in(field.bytes, 4).value;
      };
      if (name == "program_id") event.program = value();
      if (name == "run_id") event.run = value();
      if (name == "_p") event.produces = value();
      if (name == "_c") event.consumes = value();
    });
    event.end = event.begin + length;
    return event;
  }

  /// An operator that hands its work to the thread pool returns at once. It is over only when an
  /// event "end: NAME" occurs on one of the pool's threads.
  void note_ends(std::string_view line) {
    const Picos start = start_of(line);
    each_field(line, [&](const Field& field) {
      if (field.number != 4 || !types_[field_in(field.bytes, 1).value].starts_with("end: ")) return;
      const Event event = read_event(field.bytes, start);
      if (event.consumes) ends_[*event.consumes] = event.begin;
    });
  }

  /// Defines an event type (field 4) or a stat (field 5), and gives its id.
  std::uint64_t define(std::uint64_t number, std::string_view name) {
    std::string value;
    put(value, 1, next_id_);
    put(value, 2, name);
    std::string entry;
    put(entry, 1, next_id_);
    put(entry, 2, value);
    put(definitions_, number, entry);
    return next_id_++;
  }

  /// Counts a run of the event's instruction, and gives the event's new type.
  std::optional<std::uint64_t> label(const Event& event) {
    const auto program = event.program ? programs_->find(*event.program) : programs_->end();
    if (program == programs_->end()) return std::nullopt;
    const auto found = program->second.find(types_[event.type]);
    if (found == program->second.end()) return std::nullopt;
    const auto& [name, instruction] = *found;
    Label& label = labels_[&instruction];
    if (label.runs++ == 0) {
      std::string node = instruction.path.substr(0, instruction.path.rfind('/') + 1) + name;
      std::ranges::replace_if(node, [](char c) { return c == ' ' || c == ':' || c == '#'; }, '_');
      label.type = define(4, fmt::format("{}:{}", node, type_name(instruction.opcode)));
    }
    return label.type;
  }

  static std::string encode(const Event& event, Picos line_start, std::string_view stat) {
    std::string message;
    put(message, 1, event.type);
    put(message, 2, static_cast<std::uint64_t>(event.begin - line_start));
    put(message, 3, static_cast<std::uint64_t>(event.end - event.begin));
    if (!stat.empty()) put(message, 4, stat);
    return message;
  }

  std::string rewrite_line(std::string_view line) {
    const Picos start = start_of(line);
    line_ids_.insert(field_in(line, 1).value);
    std::string written;
    each_field(line, [&](const Field& field) {
      Event event = field.number == 4 ? read_event(field.bytes, start) : Event{};
      const std::optional<std::uint64_t> type = label(event);
      if (!type) {
        put(written, field);
        return;
      }
      event.type = *type;
      const auto end = event.produces ? ends_.find(*event.produces) : ends_.end();
      if (end != ends_.end() && end->second > event.end) {
        event.end = end->second;
        moved_.push_back(event);
      } else {
        put(written, 4, encode(event, start, {}));
      }
      if (!event.run) return;
      Event& call = calls_.try_emplace({event.program, event.run}, event).first->second;
      call.begin = std::min(call.begin, event.begin);
      call.end = std::max(call.end, event.end);
    });
    return written;
  }

  /// Puts the events on as many new lines as keep them from overlapping.
  void add_lines(std::string& plane, std::string_view name, std::vector<Event> events,
                 std::string_view stat) {
    std::ranges::sort(events, {}, &Event::begin);
    std::vector<std::pair<Picos, std::string>> lines;  // When each is free, and its events.
    for (const Event& event : events) {
      auto line = std::ranges::find_if(lines, [&](auto& one) { return one.first <= event.begin; });
      if (line == lines.end()) line = lines.emplace(line);
      line->first = event.end;
      put(line->second, 4, encode(event, 0, stat));
    }
    for (auto& [free, line] : lines) {
      std::uint64_t id = 1;
      while (!line_ids_.insert(id).second) ++id;
      put(line, 1, id);
      put(line, 2, name);
      put(line, 3, static_cast<std::uint64_t>(origin_.value_or(0)));
      put(plane, 3, line);
    }
  }

  /// The host does not wait for a program, so its calls there say nothing about steps.
  void add_calls(std::string& plane) {
    std::string stat;
    put(stat, 1, define(5, "tf_function_call"));
    put(stat, 5, "notTraced-xla");
    std::map<std::optional<std::uint64_t>, std::uint64_t> types;
    std::vector<Event> calls;
    for (auto& [key, call] : calls_) {
      std::uint64_t& type = types[call.program];
      if (type == 0) type = define(4, fmt::format("XLA program {}", call.program.value_or(0)));
      call.type = type;
      calls.push_back(call);
    }
    add_lines(plane, "XLA's programs", std::move(calls), stat);
  }

  std::string_view plane_;
  const Programs* programs_;
  std::unordered_map<std::uint64_t, std::string_view> types_;
  std::unordered_map<std::uint64_t, std::string_view> stats_;
  std::unordered_map<std::uint64_t, Picos> ends_;
  std::map<const HloInstruction*, Label> labels_;
  std::map<std::pair<std::optional<std::uint64_t>, std::optional<std::uint64_t>>, Event> calls_;
  std::vector<Event> moved_;
  std::set<std::uint64_t> line_ids_;
  std::string definitions_;
  std::optional<std::int64_t> origin_;  // In nanoseconds.
  std::uint64_t next_id_ = 1;
};

}  // namespace

std::string label_xla_operators(std::string_view xspace, GraphWork& work) {
  const auto is_plane = [](const Field& field, std::string_view name) {
    return field.number == 1 && field_in(field.bytes, 2).bytes.starts_with(name);
  };
  Programs programs;
  const bool is_whole = each_field(xspace, [&](const Field& field) {
    if (is_plane(field, "/host:metadata")) programs = read_programs(field.bytes);
  });
  if (!is_whole || programs.empty()) return std::string{xspace};
  std::string written;
  bool is_changed = false;
  each_field(xspace, [&](const Field& field) {
    if (is_plane(field, "/host:metadata")) return;
    std::optional<std::string> plane;
    if (is_plane(field, "/host:CPU")) plane = HostPlane{field.bytes, programs}.rewrite(work);
    is_changed = is_changed || plane;
    if (plane) {
      put(written, 1, *plane);
    } else {
      put(written, field);
    }
  });
  return is_changed ? written : std::string{xspace};
}

}  // namespace layerwatt::graph
