#include "import/xplane.hpp"

#include <array>

#include "base/text.hpp"
#include "base/words.hpp"
#include "import/protobuf.hpp"

namespace layerwatt::import {
namespace {

constexpr std::size_t kLongestLineName = 200;

/// The key and the value of a map's entry.
std::pair<std::uint64_t, std::string_view> split_entry(std::string_view entry) {
  std::pair<std::uint64_t, std::string_view> parts;
  each_field(entry, [&](const Field& field) {
    if (field.number == 1) parts.first = field.value;
    if (field.number == 2) parts.second = field.bytes;
  });
  return parts;
}

}  // namespace

XStat stat_named(std::string_view name) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(XStat::other)> kNames{
      "_r",       "correlation_id", "id",        "profile_start_time", "shape",
      "tf_op",    "level 0",        "name",      "eager_op",           "is_func",
      "is_eager", "hlo_op",         "step_name", "tf_function_call",   "_ipl_stage_name"};
  return static_cast<XStat>(std::ranges::find(kNames, name) - kNames.begin());
}

bool XPlane::survey_line(Input& input, std::uint64_t length) {
  XLine& line = lines.emplace_back();
  return stream_fields(input, length, [&](const Field& field) {
    if (field.number == 1) line.id = static_cast<std::int64_t>(field.value);
    if (field.number == 2) line.name = load(input, field).value_or("").substr(0, kLongestLineName);
    if (field.number == 3) line.start = static_cast<Nanos>(field.value);
    if (field.number == 4) line.has_events = true;
  });
}

bool XPlane::survey(Input& input, std::uint64_t length, TraceBuilder& builder) {
  std::vector<std::pair<XStats*, std::string>> stats;  // Their names come later.
  std::size_t held = 0;
  const auto hold = [&](XStats& owner, std::string_view stat) {
    held += stat.size() + sizeof(stats[0]);
    if (held < kMaxNameBytes / 4) stats.emplace_back(&owner, stat);
  };
  bool whole = true;
  const auto visit = [&](const Field& field) {
    if (!field.delimited) return;
    // The plane of compiled programs can be huge, and nothing in it is needed.
    if (name == "/host:metadata") return;
    if (field.number == 3) {
      builder.count_record();
      whole = survey_line(input, field.value) && whole;
      return;
    }
    const std::string_view bytes = load(input, field).value_or("");
    if (field.number == 2) name = bytes.substr(0, kLongestLineName);
    if (field.number == 6) hold(own, bytes);
    if (field.number != 4 && field.number != 5) return;
    builder.count_record();
    const auto [key, value] = split_entry(bytes);
    each_field(value, [&, id = key](const Field& part) {
      if (field.number == 4 && part.number == 2) types[id].name = builder.intern(part.bytes);
      if (field.number == 4 && part.number == 5) hold(types[id].stats, part.bytes);
      if (field.number == 5 && part.number == 2) {
        stat_types_[id] = {builder.intern(part.bytes), stat_named(part.bytes)};
      }
    });
  };
  whole = stream_fields(input, length, visit) && whole;
  for (const auto& [owner, stat] : stats) read_stat(stat, *owner, builder);
  return whole;
}

void XPlane::read_stat(std::string_view message, XStats& stats, TraceBuilder& builder) const {
  std::uint64_t type = 0;
  Field value;
  each_field(message, [&](const Field& field) {
    if (field.number == 1) {
      type = field.value;
    } else {
      value = field;
    }
  });
  const auto known = stat_types_.find(type);
  if (known == stat_types_.end() || known->second.stat == XStat::other) return;
  const auto target = value.number == 7 ? stat_types_.find(value.value) : stat_types_.end();
  stats.set(known->second.stat, value.value,
            target == stat_types_.end() ? value.bytes : builder.name(target->second.name),
            is_host_plane(name), builder);
}

void XStats::set(XStat stat, std::uint64_t number, std::string_view text, bool on_host,
                 TraceBuilder& builder) {
  switch (stat) {
    case XStat::root:
      root = number;
      break;
    case XStat::correlation:
      correlation = number;
      break;
    case XStat::id:
      id = number;
      break;
    case XStat::start_time:
      start_time = number;
      break;
    case XStat::shape:
      half = contains_any(text.substr(0, 4096), {"half", "float16", "float8"});
      break;
    case XStat::op:
    case XStat::old_op:
      // XLA's kernels have a placeholder here, and the path as their name.
      if (!text.starts_with("XlaModule")) node = builder.intern(text.substr(0, 4096));
      break;
    case XStat::path:
      if (node == 0 && !on_host) node = builder.intern(text.substr(0, 4096));
      break;
    case XStat::eager_op:
      eager_op = builder.intern(text.substr(0, 4096));
      break;
    case XStat::is_function:
      is_function = number != 0;
      break;
    case XStat::eager:
      eager = number != 0;
      break;
    case XStat::hlo_op:
      from_xla = true;
      break;
    case XStat::step_name:
      step_name = true;
      break;
    case XStat::call:
      call = true;
      traced = text.starts_with("traced");
      break;
    case XStat::input_stage:
      input_stage = true;
      break;
    case XStat::other:
      break;
  }
}

}  // namespace layerwatt::import
