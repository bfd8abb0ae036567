// Turns the events of ONNX Runtime's profile into a trace's. Each `model_run` is a step, and each
// node's run is an operator whose scope is the node's name.
#include "base/words.hpp"
#include "import/chrome_events.hpp"
#include "import/event_names.hpp"

namespace layerwatt::import {
namespace {

constexpr std::string_view kNodeSuffix = "_kernel_time";

class OnnxRuntimeEvents final : public ChromeDialect {
 public:
  explicit OnnxRuntimeEvents(TraceBuilder& builder) : builder_{&builder} {}

  void add(const ChromeEvent& event) override {
    if (event.phase != "X") return;
    const auto range = event.range();
    if (!range) {
      ++lost;
      return;
    }
    std::string_view type;
    std::string_view node = event.name;
    std::string_view stream;
    event.each_argument([&](std::string_view key, std::string_view value) {
      if (key == "op_name") type = value;
      if (key == "parent_name") node = value;
      if (key == "stream") stream = value;
    });
    TraceEvent span{range->begin, range->length(), builder_->intern(plain_text(event.name))};
    if (node.ends_with(kNodeSuffix)) {
      span.scope = builder_->intern(plain_text(node.substr(0, node.size() - kNodeSuffix.size())));
    }
    if (event.category == "Kernel") {
      span.role = role_on_device(event.name).value_or(TraceRole::kernel);
      span.half = names_half(event.name);
      builder_->add(track_of("stream ", stream, 0), span);
      return;
    }
    if (event.category == "Node" && span.scope != 0) {
      span.role = TraceRole::operation;
      if (!type.empty()) span.name = builder_->intern(plain_text(type));
    } else if (event.name == "model_run") {
      span.role = TraceRole::step;
    } else if (event.name == "session_initialization") {
      span.role = TraceRole::compile;
    } else if (event.category != "Session") {
      return;  // The fences around a node, which take no time.
    }
    builder_->add(track_of("thread ", event.tid, std::nullopt), span);
  }

  std::string_view finish() override {
    builder_->sort();
    return "onnxruntime";
  }

 private:
  std::uint32_t track_of(std::string name, std::string_view id,
                         std::optional<std::int64_t> device) {
    const auto [track, fresh] = tracks_.try_emplace(name.append(plain_id(id)));
    if (fresh) track->second = builder_->add_track(name, device);
    return track->second;
  }

  TraceBuilder* builder_;
  ByText<std::uint32_t> tracks_;
};

}  // namespace

std::unique_ptr<ChromeDialect> as_onnx_runtime(const ChromeEvent& event, TraceBuilder& builder) {
  const bool own = (event.category == "Session" &&
                    starts_with_any(event.name, {"model_", "session_", "SequentialExecutor"})) ||
                   (event.category == "Node" && contains_any(event.name, {kNodeSuffix, "_fence_"}));
  return own ? std::make_unique<OnnxRuntimeEvents>(builder) : nullptr;
}

}  // namespace layerwatt::import
