#include "import/chrome_events.hpp"

#include <cmath>

#include "base/text.hpp"

namespace layerwatt::import {

using namespace std::string_view_literals;

void ChromeEvent::scan(JsonScanner& json) {
  json.members([&](std::string_view key) {
    if (key == "args"sv) {
      json.peek();
      const char* const start = json.position();
      scan_arguments(json);
      if (*start == '{') arguments = {start, json.position()};
      return;
    }
    const std::string_view value = json.value();
    if (key.size() == 2) {
      if (key == "ph"sv) phase = value;
      if (key == "ts"sv) ts = value;
      if (key == "id"sv) id = value;
    } else if (key.size() == 3) {
      if (key == "cat"sv) category = value;
      if (key == "pid"sv) pid = value;
      if (key == "tid"sv) tid = value;
      if (key == "dur"sv) dur = value;
    } else if (key == "name"sv) {
      name = value;
    }
  });
}

void ChromeEvent::scan_arguments(JsonScanner& json) {
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "correlation"sv) correlation = value;
    if (key == "device"sv) device = value;
    if (key == "Sequence number"sv) sequence = value;
    if (key == "Fwd thread id"sv) forward_thread = value;
    if (key == "Input type"sv) input_types = value;
    if (key == "Input Dims"sv) input_shapes = value;
    if (key == "Concrete Inputs"sv) input_values = value;
    if (key == "kernel"sv) kernel = value;
    if (key == "name"sv) label = value;
  });
}

std::optional<TimeRange> ChromeEvent::range() const {
  const auto begin = parse_moment(ts);
  const auto length = parse_microseconds(dur);
  if (!begin || !length) return std::nullopt;
  return TimeRange{*begin, *begin + *length};
}

std::optional<Nanos> parse_moment(std::string_view text) {
  if (!text.starts_with('-')) return parse_microseconds(text);
  const auto before = parse_microseconds(text.substr(1));
  return before ? std::optional{-*before} : std::nullopt;
}

std::optional<std::int64_t> parse_whole(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (const auto exact = parse_number<std::int64_t>(text)) return exact;
  const auto real = parse_number<double>(text);
  const bool whole = real && std::abs(*real) < 9e18 && *real == std::floor(*real);
  return whole ? std::optional{static_cast<std::int64_t>(*real)} : std::nullopt;
}

std::string plain_text(std::string_view written) {
  std::string plain;
  unescape(written, plain);
  return plain;
}

}  // namespace layerwatt::import
