#include "trace/power_curve.hpp"

#include <algorithm>
#include <utility>

#include "base/statistics.hpp"
#include "energy/ticks.hpp"

namespace layerwatt::trace {
namespace {

using CurvePoints = std::vector<PowerCurve::Point>;

constexpr std::size_t kFewChanges = 10;

double usual_spacing(const CurvePoints& points) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < points.size(); ++i) {
    gaps.push_back(points[i].time - points[i - 1].time);
  }
  return median(std::move(gaps));
}

CurvePoints mean_powers(const CurvePoints& totals) {
  CurvePoints powers;
  for (std::size_t i = 1; i < totals.size(); ++i) {
    const double rise = totals[i].watts - totals[i - 1].watts;
    if (rise < 0) continue;  // The counter wrapped.
    powers.push_back({totals[i].time, rise / (totals[i].time - totals[i - 1].time)});
  }
  return powers;
}

}  // namespace

PowerCurve::PowerCurve(std::vector<Point> points, double period)
    : points_{std::move(points)}, joules_(points_.size()), period_{period} {
  for (std::size_t i = 1; i < points_.size(); ++i) {
    const auto [time, watts] = points_[i - 1];
    joules_[i] = joules_[i - 1] + ((points_[i].time - time) * (points_[i].watts + watts) / 2);
  }
}

PowerCurve PowerCurve::of(const TraceSensors& sensors, std::uint32_t counter) {
  CurvePoints changes;
  std::vector<double> polls;
  std::optional<Nanos> last;
  bool holds = false;  // Whether repeats are known to be a sensor that has not updated yet.
  for (const Reading& reading : sensors.logged) {
    if (reading.counter != counter || !reading.value) continue;
    const Nanos since = reading.since < reading.time ? reading.since : last.value_or(reading.time);
    polls.push_back(to_seconds(reading.time - since));
    last = reading.time;
    holds = holds || reading.since < reading.time;
    const Point point{(to_seconds(reading.since) + to_seconds(reading.time)) / 2,
                      static_cast<double>(*reading.value) * 1e-6};
    if (changes.empty() ||
        (point.watts != changes.back().watts && point.time > changes.back().time)) {
      changes.push_back(point);
    }
  }
  if (sensors.about.counters[counter].quantity != Quantity::microwatts) {
    return {mean_powers(changes), std::max(usual_spacing(changes), 1e-6)};
  }
  // Many changes with no rhythm come from a meter that updates at every poll.
  const bool updates_each_poll = !holds && changes.size() > kFewChanges;
  const double spacing = std::min(usual_spacing(changes), to_seconds(kSlowestPowerPeriod));
  const double period = std::max({median(std::move(polls)), 1e-6, updates_each_poll ? 0 : spacing});
  // A value that stays for longer than a period was measured again and again.
  CurvePoints points;
  const auto hold_until = [&](double time) {
    const auto [from, watts] = points.back();
    const double count = std::min(std::round((time - from) / period), 64.0);
    for (int i = 1; i <= static_cast<int>(count); ++i) {
      points.push_back({from + ((time - from) * i / count), watts});
    }
  };
  for (const Point& change : changes) {
    if (!points.empty()) hold_until(change.time - period);
    points.push_back(change);
  }
  if (last) hold_until(to_seconds(*last));
  return {std::move(points), period};
}

std::span<const PowerCurve::Point> PowerCurve::between(double from, double to) const {
  const auto first = std::ranges::lower_bound(points_, from, {}, &Point::time);
  return {first, std::ranges::upper_bound(first, points_.end(), to, {}, &Point::time)};
}

std::size_t PowerCurve::place_of(double time) const {
  const auto next = std::ranges::upper_bound(points_, time, {}, &Point::time);
  return static_cast<std::size_t>(std::max<std::ptrdiff_t>(0, next - points_.begin() - 1));
}

double PowerCurve::at(double time) const {
  const std::size_t place = place_of(time);
  const Point& left = points_[place];
  if (time <= left.time || place + 1 == points_.size()) return left.watts;
  const Point& right = points_[place + 1];
  return std::lerp(left.watts, right.watts, (time - left.time) / (right.time - left.time));
}

double PowerCurve::joules_until(double time) const {
  const std::size_t place = place_of(time);
  return joules_[place] + ((time - points_[place].time) * (points_[place].watts + at(time)) / 2);
}

double PowerCurve::swing(double from, double to) const {
  double low = std::min(at(from), at(to));
  double high = std::max(at(from), at(to));
  for (const Point& point : between(from, to)) {
    low = std::min(low, point.watts);
    high = std::max(high, point.watts);
  }
  return high - low;
}

BusyTime::BusyTime(const Trace& trace, const TracedDevice* device)
    : length_{to_seconds(std::max<Nanos>(1, trace.length))} {
  std::vector<TimeRange> ranges;
  if (device == nullptr) ranges.push_back({0, trace.length});
  for (const TraceProcess& process : trace.processes) {
    if (device == nullptr || process.rank != device->rank) continue;
    for (const TraceTrack& track : process.tracks) {
      if (!track.device || process.devices[*track.device].index != device->index) continue;
      for (const TraceEvent& event : track.events) {
        if (event.is_kernel() || event.role == TraceRole::copy) {
          ranges.push_back({event.begin, event.end()});
        }
      }
    }
  }
  std::ranges::sort(ranges, {}, &TimeRange::begin);
  for (const TimeRange& range : ranges) {
    const double begin = to_seconds(range.begin);
    if (stretches_.empty() || begin > stretches_.back().end) {
      stretches_.push_back({begin, begin, until(begin)});
    }
    stretches_.back().end = std::max(stretches_.back().end, to_seconds(range.end));
  }
  duty_ = seconds_in(0, length_) / length_;
}

double BusyTime::until(double time) const {
  const auto next = std::ranges::upper_bound(stretches_, time, {}, &Stretch::begin);
  if (next == stretches_.begin()) return 0;
  const Stretch& stretch = *std::prev(next);
  return stretch.before + std::min(time, stretch.end) - stretch.begin;
}

}  // namespace layerwatt::trace
