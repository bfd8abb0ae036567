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

enum class XPlane::Stat : std::uint8_t {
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

XPlane::Stat XPlane::stat_named(std::string_view name) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(Stat::other)> kNames{
      "_r",       "correlation_id", "id",        "profile_start_time", "shape",
      "tf_op",    "level 0",        "name",      "eager_op",           "is_func",
      "is_eager", "hlo_op",         "step_name", "tf_function_call",   "_ipl_stage_name"};
  return static_cast<Stat>(std::ranges::find(kNames, name) - kNames.begin());
}

std::optional<std::int64_t> XPlane::device() const {
  if (!starts_with_any(name, {"/device:GPU:", "/device:TPU:"})) return std::nullopt;
  return parse_number<std::int64_t>(std::string_view{name}.substr(name.rfind(':') + 1));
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
  if (known == stat_types_.end()) return;
  const auto text = [&]() -> std::string_view {
    const auto target = value.number == 7 ? stat_types_.find(value.value) : stat_types_.end();
    return target == stat_types_.end() ? value.bytes : builder.name(target->second.name);
  };
  switch (known->second.stat) {
    case Stat::root:
      stats.root = value.value;
      break;
    case Stat::correlation:
      stats.correlation = value.value;
      break;
    case Stat::id:
      stats.id = value.value;
      break;
    case Stat::start_time:
      stats.start_time = value.value;
      break;
    case Stat::shape:
      stats.half = contains_any(text().substr(0, 4096), {"half", "float16", "float8"});
      break;
    case Stat::op:
    case Stat::old_op:
      // XLA's kernels have a placeholder here, and the path as their name.
      if (!text().starts_with("XlaModule")) stats.node = builder.intern(text().substr(0, 4096));
      break;
    case Stat::path:
      if (stats.node == 0 && !is_host()) stats.node = builder.intern(text().substr(0, 4096));
      break;
    case Stat::eager_op:
      stats.eager_op = builder.intern(text().substr(0, 4096));
      break;
    case Stat::is_function:
      stats.is_function = value.value != 0;
      break;
    case Stat::eager:
      stats.eager = value.value != 0;
      break;
    case Stat::hlo_op:
      stats.from_xla = true;
      break;
    case Stat::step_name:
      stats.step_name = true;
      break;
    case Stat::call:
      stats.call = true;
      stats.traced = text().starts_with("traced");
      break;
    case Stat::input_stage:
      stats.input_stage = true;
      break;
    case Stat::other:
      break;
  }
}

}  // namespace layerwatt::import
