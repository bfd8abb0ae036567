#include <fmt/format.h>

#include "base/units.hpp"
#include "cli/command.hpp"
#include "cli/privilege.hpp"
#include "report/table/layout.hpp"
#include "sensors/survey.hpp"

namespace layerwatt::cli {
namespace {

constexpr std::string_view kDevicesHelp =
    R"(Lists the processors and GPUs, and watches their sensors for a second to measure how often each one
moves. For whatever cannot be used, it gives the reason and the remedy. Under sudo, it shows what
`sudo layerwatt run` would read.
)";

template <typename Value, typename Format>
std::string or_unknown(const std::optional<Value>& value, Format format) {
  return value ? format(*value) : "unknown";
}

std::string format_survey(const DeviceSurvey& survey, bool ascii) {
  const auto watts = [&](double value) { return format_watts(value, ascii); };
  const auto seconds = [&](double value) { return format_seconds(value, ascii); };
  const auto bytes = [](std::uint64_t value) {
    return fmt::format("{:.1f} GiB", static_cast<double>(value) / (1U << 30U));
  };
  const std::string_view rule = ascii ? "-" : "─";
  std::vector<Row> rows{{"device", "memory", "in use", "utilisation", "power", "limit"}, {}};
  for (const auto& [state, power] : survey.devices) {
    rows.push_back({printable(state.name, ascii), or_unknown(state.memory_bytes, bytes),
                    or_unknown(state.used_bytes, bytes),
                    or_unknown(state.utilisation, format_percent), or_unknown(power, watts),
                    or_unknown(state.limit_watts, watts)});
  }
  std::string out = align(rows, {rule, 1}) + "\n";

  rows = {{"domain", "sensor", "updates every", "power"}, {}};
  for (const auto& [info, period, power] : survey.sensors) {
    rows.push_back({printable(info.name, ascii), info.sensor, or_unknown(period, seconds),
                    or_unknown(power, watts)});
  }
  out += survey.sensors.empty() ? "No sensor can be read.\n" : align(rows, {rule, 2});
  if (!survey.notes.empty()) out += '\n';
  for (const Diagnostic& note : survey.notes) {
    out += wrap("- " + printable(message(note), ascii), "  ");
  }
  return out;
}

int list_devices(Arguments arguments) {
  leave_sudo();
  if (arguments.next()) {
    if (arguments.word() == "-h" || arguments.word() == "--help") {
      return write_help(kDevicesCommand);
    }
    throw arguments.is_option() ? arguments.unknown() : usage_error("devices takes no arguments.");
  }
  write_output(format_survey(survey_devices({}), !terminal_takes_utf8()));
  return 0;
}

}  // namespace

const Command kDevicesCommand{"devices", "devices", kDevicesHelp, list_devices};

}  // namespace layerwatt::cli
