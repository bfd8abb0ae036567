// Turns the events of PyTorch's JSON traces into a Trace's.
#pragma once

#include <string>
#include <vector>

#include "import/chrome_events.hpp"
#include "import/kineto_arguments.hpp"

namespace layerwatt::import {

/// Turns Kineto's events, old and new, into a trace's.
class KinetoEvents final : public ChromeDialect {
 public:
  explicit KinetoEvents(TraceBuilder& builder) : builder_{&builder}, arguments_{builder} {}

  void add(const ChromeEvent& event) override;
  std::string_view finish() override;
  /// Whether any event so far was one that PyTorch writes.
  [[nodiscard]] bool recognised() const { return recognised_; }

 private:
  enum class Category : std::uint8_t {
    operation,
    old_operation,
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
    std::optional<TraceRole> on_device;
    RuntimeCall call = RuntimeCall::other;
    bool waits = false;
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

  static Category category_named(std::string_view name);
  Category category_of(std::string_view name);
  NameInfo name_info_of(std::string_view name);
  std::uint32_t track_of(const ChromeEvent& event, bool on_device);
  void add_span(const ChromeEvent& event);
  static void describe_operation(const ChromeEvent& event, const NameInfo& name_info,
                                 TraceEvent& span);
  void add_flow(const ChromeEvent& event);
  void link_flows();

  TraceBuilder* builder_;
  KinetoArguments arguments_;
  std::vector<std::pair<std::string, Category>> categories_;
  std::vector<std::optional<NameInfo>> name_infos_;  // By the id of the name as it is written.
  ByText<std::uint32_t> tracks_;
  ByText<NameId> thread_names_;
  std::vector<FlowEnd> flows_;
  std::string key_;
  std::string unknown_example_;
  std::size_t unknown_ = 0;
  bool recognised_ = false;
};

}  // namespace layerwatt::import
