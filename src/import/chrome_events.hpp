// An event of Chrome's trace format, and what the readers of its dialects have in common.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "import/builder.hpp"
#include "import/json_scanner.hpp"

namespace layerwatt::import {

/// The members of one event that matter, as they are written.
struct ChromeEvent {
  std::string_view phase, category, name, pid, tid, ts, dur, id;
  std::string_view arguments;  ///< The whole of "args".
  // Kineto's files are the largest, so its arguments are picked out in the same pass.
  std::string_view correlation, device, sequence, forward_thread, label, kernel;
  std::string_view input_types, input_shapes, input_values;

  void scan(JsonScanner& json);
  /// TensorFlow ends its list of events with `{}`.
  [[nodiscard]] bool is_blank() const { return phase.empty() && name.empty() && ts.empty(); }
  /// Empty if its start or its length cannot be read.
  [[nodiscard]] std::optional<TimeRange> range() const;

  /// Calls `visit(key, value)` for each argument.
  template <typename Visit>
  void each_argument(const Visit& visit) const {
    if (arguments.empty()) return;
    JsonScanner json{arguments};
    json.members([&](std::string_view key) { visit(key, json.value()); });
  }

 private:
  void scan_arguments(JsonScanner& json);
};

/// Turns the events of one tool into a trace's.
class ChromeDialect {
 public:
  virtual ~ChromeDialect() = default;

  virtual void add(const ChromeEvent& event) = 0;
  /// Sorts and links the events, and gives the name of the framework.
  virtual std::string_view finish() = 0;

  std::size_t lost = 0;      ///< Events that could not be read.
  std::size_t repaired = 0;  ///< Events that could, though their JSON was invalid.
};

/// For the `.trace.json.gz` of TensorFlow and JAX. Null unless the event shows the file to be one.
std::unique_ptr<ChromeDialect> as_xla(const ChromeEvent& event, TraceBuilder& builder);
/// The same for ONNX Runtime's profile.
std::unique_ptr<ChromeDialect> as_onnx_runtime(const ChromeEvent& event, TraceBuilder& builder);

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <typename Value>
using ByText = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

/// Parses a timestamp, which unlike a duration may be negative.
std::optional<Nanos> parse_moment(std::string_view text);
/// Parses a whole number, also where a tool that rewrote the file made it "7.0" or "7e3".
std::optional<std::int64_t> parse_whole(std::string_view text);
/// The id of a process or a thread, without the ".0" that such a tool adds.
inline std::string_view plain_id(std::string_view text) {
  return text.substr(0, std::min<std::size_t>(64, text.size() - (text.ends_with(".0") ? 2 : 0)));
}
/// The text of a string, with its escapes resolved.
std::string plain_text(std::string_view written);

}  // namespace layerwatt::import
