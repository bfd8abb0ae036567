#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "report/report.hpp"
#include "report/span_kinds.hpp"

namespace layerwatt {
namespace {

class TraceEventWriter final : public SpanSink {
 public:
  TraceEventWriter(Source source, const Writer& write) : source_{source}, write_{&write} {
    out_ = fmt::format(R"({}"energy":"{}"}},"displayTimeUnit":"ns","traceEvents":[)",
                       kPerfettoOpening, name_of(source));
  }

  std::uint32_t track(std::string_view group, std::string_view name) override {
    processes_of_tracks_.push_back(process(group));
    const auto number = static_cast<std::uint32_t>(processes_of_tracks_.size() - 1);
    name_event("thread_name", processes_of_tracks_.back(), thread_of(number), name);
    return number;
  }

  void span(const Span& span) override {
    open_event('X', processes_of_tracks_[span.track], thread_of(span.track), span.name);
    out_.append(R"(,"cat":")").append(name_of(span.kind)).append("\"");
    const Nanos begin = std::max<Nanos>(0, span.range.begin);
    add_time("ts", begin);
    add_time("dur", span.range.end - begin);
    close_event();
  }

  void power(std::string_view domain, TimeRange range, double watts) override {
    if (!std::isfinite(watts)) return;
    const auto [last, added] = power_ends_.try_emplace(std::string{domain}, range.begin);
    // A counter track holds its value, and has no way to say "unknown", so a gap gets its own span.
    if (last->second < range.begin) {
      if (!gap_tracks_.contains(last->first)) {
        gap_tracks_[last->first] = track(kPowerGroup, last->first + " gaps");
      }
      span({gap_tracks_[last->first],
            0,
            {last->second, range.begin},
            SpanKind::outside,
            "no reading"});
    }
    last->second = range.end;
    open_event('C', process(kPowerGroup), 0, domain);
    add_time("ts", range.begin);
    fmt::format_to(std::back_inserter(out_), R"(,"args":{{"{}":{:.6g}}})",
                   source_ == Source::measured ? "watts" : "estimated watts", watts);
    close_event();
  }

  void finish() { (*write_)(out_ + "\n]}\n"); }

 private:
  static constexpr std::string_view kPowerGroup = "power";
  static constexpr std::size_t kPieceBytes = 1 << 20;

  // Perfetto takes a thread whose number is that of a process for its main thread.
  static std::size_t thread_of(std::uint32_t track) { return (2 * std::size_t{track}) + 2; }

  std::size_t process(std::string_view group) {
    const auto [entry, added] =
        processes_.try_emplace(std::string{group}, (2 * processes_.size()) + 1);
    if (added) name_event("process_name", entry->second, 0, group);
    return entry->second;
  }

  void name_event(std::string_view kind, std::size_t process, std::size_t thread,
                  std::string_view name) {
    open_event('M', process, thread, kind);
    out_ += R"(,"args":{"name":)";
    add_text(name);
    out_ += '}';
    close_event();
  }

  void open_event(char phase, std::size_t process, std::size_t thread, std::string_view name) {
    fmt::format_to(std::back_inserter(out_),
                   FMT_COMPILE(R"({}{{"ph":"{}","pid":{},"tid":{},"name":)"),
                   std::exchange(separator_, ",\n"), phase, process, thread);
    add_text(name);
  }

  void close_event() {
    out_ += '}';
    if (out_.size() < kPieceBytes) return;
    (*write_)(out_);
    out_.clear();
  }

  /// In microseconds, to the nanosecond.
  void add_time(std::string_view key, Nanos time) {
    time = std::max<Nanos>(0, time);
    fmt::format_to(std::back_inserter(out_), FMT_COMPILE(R"(,"{}":{}.{:03})"), key,
                   time / kMicrosecond, time % kMicrosecond);
  }

  void add_text(std::string_view raw) {
    const auto needs_escape = [](char c) { return c == '"' || c == '\\'; };
    out_ += '"';
    if (std::ranges::all_of(raw,
                            [&](char c) { return c >= ' ' && c <= '~' && !needs_escape(c); })) {
      out_ += raw;
    } else {
      for (const char c : printable(raw)) out_.append(needs_escape(c) ? "\\" : "").push_back(c);
    }
    out_ += '"';
  }

  Source source_;
  const Writer* write_;
  std::string out_;
  std::string_view separator_ = "\n";
  std::map<std::string, std::size_t> processes_;
  std::vector<std::size_t> processes_of_tracks_;
  std::map<std::string, Nanos> power_ends_;
  std::map<std::string, std::uint32_t> gap_tracks_;
};

}  // namespace

void write_perfetto(const Profile& profile, const SpanSource& spans, const Writer& write) {
  TraceEventWriter writer{profile.source, write};
  spans.emit(writer);
  writer.finish();
}

}  // namespace layerwatt
