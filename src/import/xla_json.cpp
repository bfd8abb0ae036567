// Reads the `.trace.json.gz` of TensorFlow and JAX. It is an XSpace written out for a viewer: each
// plane is a process, each line a thread, and each stat an argument.
#include "base/words.hpp"
#include "import/chrome_events.hpp"
#include "import/xevents.hpp"

namespace layerwatt::import {
namespace {

/// A process's name ends in that of its plane. Empty if it names none.
std::string_view plane_in(std::string_view process) {
  const std::size_t start = std::min(process.find("/host:"), process.find("/device:"));
  const bool whole_word = start == 0 || (start < process.size() && process[start - 1] == ' ');
  return whole_word ? process.substr(start, process.find(' ', start) - start) : "";
}

class XlaEvents final : public ChromeDialect {
 public:
  explicit XlaEvents(TraceBuilder& builder) : builder_{&builder}, events_{builder} {}

  void add(const ChromeEvent& event) override {
    if (event.phase == "X") add_span(event);
    if (event.phase != "M" || !is_any(event.name, {"process_name", "thread_name"})) return;
    builder_->count_record();
    const std::string label = plain_text(event.label.substr(0, 200));
    if (event.name == "thread_name") {
      thread_names_[thread_of(event)] = label;
    } else {
      planes_[std::string{plain_id(event.pid)}] = plane_in(label);
    }
  }

  std::string_view finish() override { return events_.finish(); }

 private:
  static std::string thread_of(const ChromeEvent& event) {
    return std::string{plain_id(event.pid)}.append(1, '\0').append(plain_id(event.tid));
  }

  const XEvents::Line& line_of(const ChromeEvent& event) {
    const auto [line, fresh] = lines_.try_emplace(thread_of(event));
    if (!fresh) return line->second;
    builder_->count_record();
    const auto plane = planes_.find(plain_id(event.pid));
    const auto name = thread_names_.find(line->first);
    // The ids of lines are cut to 32 bits here.
    const XLine about{
        static_cast<std::int32_t>(parse_whole(event.tid).value_or(0)),
        name == thread_names_.end() ? "thread " + std::string{plain_id(event.tid)} : name->second};
    return line->second =
               events_.open_line(plane == planes_.end() ? "/host:CPU" : plane->second, about);
  }

  void add_span(const ChromeEvent& event) {
    const XEvents::Line& line = line_of(event);
    if (line.kind == XEvents::Line::Kind::ignored) return;
    const auto range = event.range();
    if (!range) {
      ++lost;
      return;
    }
    XStats stats;
    std::string_view name = event.name;
    event.each_argument([&](std::string_view key, std::string_view value) {
      if (key == "long_name") name = value;
      // The stat that marks a step is left out of these files, but the step's number is not.
      if (key == "step_num") stats.step_name = true;
      const XStat stat = stat_named(key);
      if (stat == XStat::other) return;
      stats.set(stat, static_cast<std::uint64_t>(parse_whole(value).value_or(0)), plain_text(value),
                line.kind == XEvents::Line::Kind::host, *builder_);
    });
    events_.add(line, {range->begin, range->length(), builder_->intern(plain_text(name))}, stats);
  }

  TraceBuilder* builder_;
  XEvents events_;
  ByText<std::string> planes_;  // By process.
  ByText<std::string> thread_names_;
  ByText<XEvents::Line> lines_;
};

}  // namespace

std::unique_ptr<ChromeDialect> as_xla(const ChromeEvent& event, TraceBuilder& builder) {
  const bool own = event.name == "process_name" && !plane_in(plain_text(event.label)).empty();
  return own ? std::make_unique<XlaEvents>(builder) : nullptr;
}

}  // namespace layerwatt::import
