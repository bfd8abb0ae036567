// Reads the outer structure of a file in Chrome's trace format, tells which tool wrote it, and
// resynchronises after damage.
#include <fmt/format.h>

#include <map>

#include "base/text.hpp"
#include "import/formats.hpp"
#include "import/kineto_events.hpp"

namespace layerwatt::import {
namespace {

class ChromeReader {
 public:
  ChromeReader(const TraceSource& source, TraceBuilder& builder)
      : source_{&source}, builder_{&builder}, input_{source}, kineto_{builder} {}

  bool read() {
    builder_->open(*source_);
    if (input_.at_least(3).starts_with("\xef\xbb\xbf")) input_.consume(3);
    scan([&](JsonScanner& json) { bare_array_ = json.peek() == '['; });
    if (bare_array_) {
      read_events();
    } else if (scan([](JsonScanner& json) { json.expect('{'); })) {
      read_members();
    }
    if (!has_events_) return false;
    if (read_ > 0 && !other_ && !kineto_.recognised() && !has_kineto_header_) return false;
    scan([](JsonScanner& json) { json.peek(); });
    if (input_.damaged() || (!whole_ && !bare_array_) || cut_event_) {
      builder_->warn({Code::trace_cut_short, builder_->file(), read_});
    } else if (!ended_) {
      builder_->warn({Code::trace_trailing_text, builder_->file()});
    }
    finish();
    return true;
  }

 private:
  /// Runs `step` on the input window, extending the window and retrying until it holds all that
  /// `step` reads. The input is consumed only on success.
  template <typename Step>
  bool scan(const Step& step) {
    while (true) {
      JsonScanner json{input_.window()};
      step(json);
      // Other tools' JSON is not held to a trace's limits.
      const bool too_long = json.at_end() && input_.window().size() > kLargestRecord;
      if (!has_events_ && !has_kineto_header_ && (too_long || json.too_deep())) {
        ended_ = true;
        return false;
      }
      if (json.too_deep()) {
        throw source_->refuse("its JSON is nested deeper than the limit of 64 levels",
                              kRecordAgain);
      }
      if (json.at_end() && !drained_) {
        drained_ = !input_.extend();  // The window has moved either way.
        continue;
      }
      ended_ = json.at_end();
      if (!json.failed()) input_.consume(json.used());
      return !json.failed();
    }
  }

  void read_members() {
    while (!whole_) {
      std::string key;
      const bool read = scan([&](JsonScanner& json) {
        json.take(',');
        whole_ = json.take('}');
        if (whole_) return;
        key = json.key().substr(0, 64);
        if (key != "traceEvents" && !json.failed()) read_member(key, json);
      });
      if (read && key == "traceEvents") {
        read_events();
      } else if (!read && (ended_ || !skip_to_member())) {
        return;
      }
    }
  }

  void read_member(std::string_view key, JsonScanner& json) {
    const auto integer = [&] { return parse_whole(json.value()); };
    has_kineto_header_ = has_kineto_header_ || key == "schemaVersion";
    if (key == "baseTimeNanoseconds") {
      base_ = integer();
    } else if (key == "distributedInfo") {
      json.members([&](std::string_view name) {
        const auto value = integer();
        if (name == "rank") builder_->process().rank = value;
      });
    } else if (key == "deviceProperties") {
      json.elements([&] {
        std::optional<std::int64_t> id;
        std::string model;
        json.members([&](std::string_view name) {
          const std::string_view value = json.value();
          if (name == "id") id = parse_whole(value);
          if (name == "name") unescape(value.substr(0, 200), model);
        });
        if (id && models_.size() < kMaxTracks) models_[*id] = printable(model);
      });
    } else {
      json.skip();
    }
  }

  void read_events() {
    if (!scan([](JsonScanner& json) { json.expect('['); })) return;
    has_events_ = has_events_ || !bare_array_;
    read_rest_of_events();
  }

  void read_rest_of_events() {
    for (bool closed = false; !closed;) {
      ChromeEvent event;
      char first = '\0';
      bool invalid_json = false;
      const bool read = scan([&](JsonScanner& json) {
        json.take(',');
        closed = json.take(']');
        if (closed) return;
        first = json.peek();
        event = {};
        event.scan(json);
        invalid_json = json.saw_invalid_json();
      });
      if (read && !closed) {
        has_events_ = has_events_ || !event.phase.empty();
        if (!has_events_) return;
        if (first != '{' || !event.is_blank()) add(event, invalid_json);
      } else if (!read) {
        if (ended_ && (first == '\0' || !has_events_)) return;
        const Resume resume = skip_to_event();
        cut_event_ = resume == Resume::nowhere;
        if (cut_event_) return;
        ++dialect_->lost;
        closed = resume == Resume::after_array;
      }
    }
    whole_ = bare_array_;
  }

  void add(const ChromeEvent& event, bool invalid_json) {
    ++read_;
    if (event.phase.empty()) {
      ++dialect_->lost;
      return;
    }
    // The other tools give themselves away by their first span, at the latest.
    if (!dialect_known_) {
      other_ = event.phase == "M" ? as_xla(event, *builder_) : as_onnx_runtime(event, *builder_);
      dialect_known_ = other_ || event.phase == "X";
      if (other_) {
        other_->lost = kineto_.lost;
        dialect_ = other_.get();
      }
    }
    const std::size_t repaired = dialect_->repaired;
    dialect_->add(event);
    if (invalid_json) dialect_->repaired = repaired + 1;
  }

  enum class Resume : std::uint8_t { nowhere, at_event, after_array };

  /// Moves to the next `}, {"` or `}]` that can end an event.
  Resume skip_to_event() {
    while (skip_past('}')) {
      JsonScanner json{input_.at_least(1024)};
      if (json.take(',')) {
        if (json.take('{') && json.take('"')) return Resume::at_event;
      } else if (json.take(']')) {
        const std::size_t used = json.used();
        if (!(json.take(',') && json.take('"'))) {
          json.take('}');
          json.peek();
          if (!json.at_end()) continue;
        }
        input_.consume(used);
        return Resume::after_array;
      }
    }
    return Resume::nowhere;
  }

  /// Moves to the next member of the file's object that matters.
  bool skip_to_member() {
    input_.skip(1);
    while (skip_past(',')) {
      JsonScanner json{input_.at_least(1024)};
      if (has_events_ && json.peek() == '{') {  // The array had not really ended.
        read_rest_of_events();
        return true;
      }
      const std::string_view key = json.key();
      if (key == "traceEvents" || key == "baseTimeNanoseconds" || key == "distributedInfo") {
        return true;
      }
    }
    return false;
  }

  bool skip_past(char wanted) {
    do {
      const std::size_t found = input_.window().find(wanted);
      if (found != std::string_view::npos) return input_.skip(found + 1);
      input_.consume(input_.window().size());
    } while (input_.extend());
    return false;
  }

  void finish() {
    if (dialect_->lost > 0) {
      builder_->warn({Code::trace_events_unreadable, builder_->file(), dialect_->lost});
    }
    if (dialect_->repaired > 0) {
      builder_->warn({Code::trace_invalid_json, builder_->file(), dialect_->repaired});
    }
    const std::string_view framework = dialect_->finish();
    TraceProcess& process = builder_->process();
    for (TraceDevice& device : process.devices) device.model = models_[device.index];
    if (base_ && (*base_ < 0 || *base_ > kLatestTime)) base_.reset();
    // Old files have no base, and their times are the wall clock's.
    if (!base_ && process.range.begin > kYear2001) base_ = 0;
    builder_->close(framework, base_);
  }

  const TraceSource* source_;
  TraceBuilder* builder_;
  Input input_;
  KinetoEvents kineto_;
  std::unique_ptr<ChromeDialect> other_;
  ChromeDialect* dialect_ = &kineto_;
  std::map<std::int64_t, std::string> models_;
  std::optional<Nanos> base_;
  std::size_t read_ = 0;
  bool dialect_known_ = false;
  bool has_kineto_header_ = false;
  bool bare_array_ = false;
  bool has_events_ = false;
  bool whole_ = false;
  bool drained_ = false;
  bool ended_ = false;  // The last scan reached the end of the file.
  bool cut_event_ = false;
};

}  // namespace

bool read_chrome_json(const TraceSource& source, TraceBuilder& builder) {
  return ChromeReader{source, builder}.read();
}

}  // namespace layerwatt::import
