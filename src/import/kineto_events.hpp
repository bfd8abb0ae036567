// Turns the events of PyTorch's JSON traces into a Trace's.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "import/builder.hpp"
#include "import/json_scanner.hpp"

namespace layerwatt::import {

/// The members of one event that matter, as they are written.
struct KinetoEvent {
  std::string_view phase, category, name, pid, tid, ts, dur, id;
  std::string_view correlation, device, sequence, forward_thread, input_types, label;

  void scan(JsonScanner& json);

 private:
  void scan_arguments(JsonScanner& json);
};

/// Turns Kineto's events, old and new, into a trace's.
class KinetoEvents {
 public:
  explicit KinetoEvents(TraceBuilder& builder) : builder_{&builder} {}

  /// `invalid_json` says that the event's JSON was not strictly valid, but could be read.
  void add(const KinetoEvent& event, bool invalid_json);
  void lose() { ++lost_; }
  /// Sorts and links the events, and reports what was lost.
  void finish();

 private:
  enum class Category : std::uint8_t {
    operation,
    annotation,
    runtime,
    kernel,
    copy,
    python,
    collective,
    recording,
    no_work,
    unknown,
  };
  /// What an event's name implies, cached for each name.
  struct NameInfo {
    NameId name = 0;
    std::optional<TraceRole> on_host;
    bool collective = false;
    bool half = false;
    bool backward = false;
    bool repaired = false;
  };
  struct FlowEnd {
    Nanos time = 0;
    std::uint32_t id = 0;
    std::uint32_t track = 0;
    bool backward = false;
  };
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  template <typename Value>
  using ByText = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

  static Category category_named(std::string_view name);
  Category category_of(std::string_view name);
  NameInfo name_info_of(std::string_view name);
  std::uint32_t track_of(const KinetoEvent& event, bool on_device);
  bool add_span(const KinetoEvent& event);
  void add_flow(const KinetoEvent& event);
  void link_flows();

  TraceBuilder* builder_;
  std::vector<std::pair<std::string, Category>> categories_;
  std::vector<std::optional<NameInfo>> name_infos_;  // By the id of the name as it is written.
  ByText<std::uint32_t> tracks_;
  ByText<NameId> thread_names_;
  std::vector<FlowEnd> flows_;
  std::string key_;
  std::string unknown_example_;
  std::size_t lost_ = 0;
  std::size_t repaired_ = 0;
  std::size_t unknown_ = 0;
};

}  // namespace layerwatt::import
