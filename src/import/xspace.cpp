// Reads the events of an XSpace's planes.
#include <fmt/format.h>

#include <map>

#include "base/text.hpp"
#include "import/formats.hpp"
#include "import/protobuf.hpp"
#include "import/xevents.hpp"

namespace layerwatt::import {
namespace {

constexpr std::uint64_t kWholeFile = UINT64_MAX;

class XSpaceReader {
 public:
  XSpaceReader(const TraceSource& source, TraceBuilder& builder)
      : source_{&source}, builder_{&builder}, events_{builder} {}

  void read() {
    builder_->open(*source_);
    survey();
    Input input{*source_};
    auto plane = planes_.begin();
    stream_fields(input, kWholeFile, [&](const Field& field) {
      if (field.number != 1 || !field.delimited || plane == planes_.end()) return;
      read_plane(input, field.value, *plane);
      ++plane;
    });
    finish();
  }

 private:
  void survey() {
    Input input{*source_};
    const auto visit = [&](const Field& field) {
      if (field.number == 1 && field.delimited) {
        if (planes_.size() == kMaxTracks) {
          throw source_->refuse("it has more than the limit of 65,535 planes", kRecordAgain);
        }
        whole_ = planes_.emplace_back().survey(input, field.value, *builder_) && whole_;
      } else if ((field.number == 2 || field.number == 3) && ++remarks_ <= 5) {
        builder_->warn({Code::xspace_message, builder_->file(),
                        printable(load(input, field).value_or("").substr(0, 300))});
      }
    };
    whole_ = stream_fields(input, kWholeFile, visit) && whole_ && !input.damaged();
    for (const XPlane& plane : planes_) {
      if (plane.own.start_time <= kLatestTime && plane.own.start_time) {
        base_ = *plane.own.start_time;
      }
    }
  }

  void read_plane(Input& input, std::uint64_t length, const XPlane& plane) {
    std::map<std::int64_t, XEvents::Line> opened;  // Lines that share an id are one timeline.
    auto next = plane.lines.begin();
    stream_fields(input, length, [&](const Field& field) {
      if (field.number != 3 || !field.delimited || next == plane.lines.end()) return;
      const XLine& line = *next++;
      if (!line.has_events) return;
      XEvents::Line& target = opened[line.id];
      if (target.kind == XEvents::Line::Kind::ignored) target = events_.open_line(plane.name, line);
      if (target.kind == XEvents::Line::Kind::ignored) return;
      stream_fields(input, field.value, [&](const Field& entry) {
        if (entry.number != 4) return;
        XStats stats;
        if (const auto event = read_event(load(input, entry), plane, line, stats)) {
          events_.add(target, *event, stats);
        }
      });
    });
  }

  std::optional<TraceEvent> read_event(std::optional<std::string_view> message, const XPlane& plane,
                                       const XLine& line, XStats& stats) {
    std::uint64_t type = 0;
    std::int64_t offset = 0;  // Picoseconds, like the duration.
    std::int64_t duration = 0;
    bool aggregate = false;
    const bool valid = message && each_field(*message, [&](const Field& field) {
                         if (field.number == 1) type = field.value;
                         if (field.number == 2) offset = static_cast<std::int64_t>(field.value);
                         if (field.number == 3) duration = static_cast<std::int64_t>(field.value);
                         if (field.number == 5) aggregate = true;
                       });
    const auto known = plane.types.find(type);
    const Nanos start = std::clamp(line.start, -kLongestTrace, kLatestTime);
    const Nanos begin = start + (offset / 1000);
    if (!valid || aggregate || known == plane.types.end() || duration < 0 || start != line.start) {
      ++lost_;
      return std::nullopt;
    }
    stats = known->second.stats;
    each_field(*message, [&](const Field& field) {
      if (field.number == 4) plane.read_stat(field.bytes, stats, *builder_);
    });
    return TraceEvent{begin, (duration / 1000) + (duration % 1000 >= 500 ? 1 : 0),
                      known->second.name};
  }

  void finish() {
    const std::string_view framework = events_.finish();
    if (!whole_ || lost_ > 0) {
      builder_->warn({Code::xspace_damaged, builder_->file(), whole_, lost_});
    }
    // The schema puts times on the wall clock, but most writers count from the profile's start.
    if (builder_->process().range.begin > kYear2001) base_ = 0;
    builder_->close(framework, base_);
  }

  const TraceSource* source_;
  TraceBuilder* builder_;
  std::deque<XPlane> planes_;
  XEvents events_;
  std::optional<Nanos> base_;
  std::size_t lost_ = 0;
  std::size_t remarks_ = 0;
  bool whole_ = true;
};

}  // namespace

void read_xspace(const TraceSource& source, TraceBuilder& builder) {
  XSpaceReader{source, builder}.read();
}

}  // namespace layerwatt::import
