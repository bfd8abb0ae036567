#include "trace/power_total.hpp"

#include <algorithm>
#include <cmath>

#include "base/statistics.hpp"
#include "trace/power_shape.hpp"

namespace layerwatt::trace {
namespace {

constexpr double kFastPeriod = 0.015;  // A sensor that updates more often needs only integrating.
constexpr double kLatestCover = 0.45;  // A log that misses more of the trace has a gap.
constexpr double kRivalMisfit = 2;     // A shape within this factor of the best may be the truth.
constexpr double kWideInterval = 0.1;  // Half its width, over the total.
constexpr double kTimingError = 0.01;  // Of a reading beside the trace, in seconds.
constexpr double kBusyOverIdle = 10;
constexpr double kMostCardWatts = 1000;
constexpr int kMostHops = 4;

struct Bounded {
  double joules = 0;
  double margin = 0;
};

/// The energy until `time`, from readings that are means over `window`.
///
/// A reading gives the energy of its whole window exactly, so one can hop from `time` by whole
/// windows to a stretch of level power. There the integral of the readings trails the energy by
/// just half a window's worth. This takes the stretch for which the hops and the unevenness
/// together leave the least doubt.
Bounded energy_until(const PowerCurve& curve, double window, double time) {
  const double slack = curve.period();
  const auto unevenness = [&](double from) {
    const bool covered = from >= curve.begin() - slack && from + window <= curve.end() + slack;
    return covered ? curve.swing(from, from + window) : HUGE_VAL;
  };
  Bounded best{curve.joules_until(time) + (window * curve.at(time) / 2),
               window * curve.swing(time - (2 * window) - slack, time + (2 * window) + slack)};
  for (const int direction : {-1, 1}) {
    Bounded hopped;
    for (int hop = 0; hop <= kMostHops; ++hop) {
      const double end = time + (direction * hop * window);
      if (hop > 0) {
        const double read = direction > 0 ? end : end + window;
        hopped.joules -= direction * window * curve.at(read);
        hopped.margin += window * curve.swing(read - (slack / 2), read + (slack / 2)) / 2;
      }
      const double uneven = std::min(unevenness(end - window), unevenness(end));
      const Bounded found{curve.joules_until(end) + (window * curve.at(end) / 2) + hopped.joules,
                          hopped.margin + (window * uneven / 2)};
      if (found.margin < best.margin) best = found;
    }
  }
  return best;
}

class TotalFinder {
 public:
  TotalFinder(const PowerCurve& curve, const BusyTime& busy, std::optional<Nanos> known_window)
      : curve_{&curve}, busy_{&busy}, known_window_{known_window} {}

  [[nodiscard]] bool is_short(const PowerShape& shape) const {
    return shape.window <= short_window(*curve_);
  }

  /// Whether the readings stop before the trace's end has passed through the window.
  [[nodiscard]] bool is_cut(const PowerShape& shape) const {
    return curve_->end() < busy_->length() + shape.window;
  }

  /// Whether the readings leave room for this shape beside the best. Without those after the
  /// trace, they prove neither a lag nor a long window.
  [[nodiscard]] bool is_rival(const PowerShape& shape, const PowerShape& best) const {
    return shape.misfit <= kRivalMisfit * best.misfit ||
           (is_cut(best) && (shape.window == best.window || is_short(shape)));
  }

  /// The shape's own joules, corrected by those in what it leaves unexplained.
  [[nodiscard]] Bounded total(const PowerShape& shape) const {
    std::vector<PowerCurve::Point> points = curve_->points();
    for (auto& [time, watts] : points) {
      watts -= shape.reading_at(time, *busy_);
      time -= shape.lag;
    }
    const PowerCurve rest{std::move(points), curve_->period()};
    const double length = busy_->length();
    const Bounded first = energy_until(rest, shape.window, 0);
    const Bounded last = energy_until(rest, shape.window, length);
    const double joules = std::max(0.0, shape.joules(*busy_) + last.joules - first.joules);
    const double unseen =
        std::max(0.0, rest.begin() - shape.window) + std::max(0.0, length - rest.end());
    double margin =
        first.margin + last.margin + (joules * (0.005 + ((unseen + kTimingError) / length)));
    if (known_window_.value_or(0) < to_nanos(0.9 * rest.period()) &&
        shape.window < 1.5 * rest.period()) {
      margin = std::hypot(margin, sampling_margin(rest), alias_margin(joules / length));
    }
    // So short a trace may fall between two readings, or be a small part of the last one. The
    // readings then say little of how high its power went.
    if (length < 2 * rest.period() || (is_cut(shape) && rest.end() < shape.window)) {
      margin = std::max({margin, joules, (length * highest_watts()) - joules});
    }
    return {joules, margin};
  }

 private:
  /// What the device may draw, if all that was seen of it is its idle power.
  [[nodiscard]] double highest_watts() const {
    const auto [low, high] = std::ranges::minmax(curve_->points(), {}, &PowerCurve::Point::watts);
    return std::max(high.watts, std::min(kBusyOverIdle * low.watts, kMostCardWatts));
  }

  /// For a sensor that misses the time between its readings: the error from their scatter.
  [[nodiscard]] double sampling_margin(const PowerCurve& rest) const {
    const auto points = rest.between(-rest.period(), busy_->length() + rest.period());
    double squares = 0;
    for (std::size_t i = 1; i < points.size(); ++i) {
      squares += square(points[i].watts - points[i - 1].watts);
    }
    return rest.period() * std::sqrt(2 * squares);
  }

  /// The error if such a sensor keeps in step with the load. An A100 sees a quarter of each period,
  /// and so may see only the kernels, or only the pauses.
  [[nodiscard]] double alias_margin(double mean_watts) const {
    const double period = curve_->period();
    const auto points = curve_->between(period, busy_->length());
    if (points.empty()) return 0;
    const double window = short_window(*curve_) / 4;
    double low = 1;
    double high = 0;
    for (int phase = 0; phase < 4; ++phase) {
      double seen = 0;
      for (const PowerCurve::Point& point : points) {
        const double end = point.time - (phase * (period - window) / 3);
        seen += busy_->seconds_in(end - window, end) / window / static_cast<double>(points.size());
      }
      low = std::min(low, seen);
      high = std::max(high, seen);
    }
    const double contrast = std::max(mean_watts, curve_->swing(curve_->begin(), curve_->end()));
    return (high - low) / 2 * contrast * busy_->length();
  }

  const PowerCurve* curve_;
  const BusyTime* busy_;
  std::optional<Nanos> known_window_;
};

void recover_total(const PowerCurve& curve, const BusyTime& busy, CounterInfo& counter) {
  const std::vector<PowerShape> shapes = fit_power_shapes(curve, busy, counter.window);
  const TotalFinder finder{curve, busy, counter.window};
  const PowerShape& best = shapes.front();
  if (finder.is_short(best) && curve.period() < kFastPeriod) return;
  auto [joules, margin] = finder.total(best);
  double rival_window = best.window;  // Of the shape that widens the interval most.
  bool window_is_clear = true;
  for (const PowerShape& shape : shapes) {
    if (!finder.is_rival(shape, best)) continue;
    window_is_clear = window_is_clear && (shape.window == best.window ||
                                          (finder.is_short(shape) && finder.is_short(best)));
    const Bounded rival = finder.total(shape);
    const double reach = std::abs(rival.joules - joules) + rival.margin;
    if (reach > margin) rival_window = shape.window;
    margin = std::max(margin, reach);
  }
  if (!(joules > 0) || !std::isfinite(joules + margin)) return;

  RecoveredEnergy& energy = counter.recovered.emplace(RecoveredEnergy{joules, margin});
  const double longest = std::max(best.window, rival_window);
  const double percent = 100 * margin / joules;
  if (margin <= kWideInterval * joules) {
    // The interval says enough.
  } else if (longest > short_window(curve) && finder.is_cut({longest})) {
    energy.warnings.push_back({Code::power_ends_early, counter.name, counter.window.has_value(),
                               longest, percent, std::ceil(longest + 1)});
  } else if (rival_window != best.window && longest > short_window(curve)) {
    energy.warnings.push_back({Code::power_window_unsure, counter.name, longest, percent});
  } else {
    energy.warnings.push_back({Code::power_readings_few, counter.name, percent});
  }
  if (finder.is_short(best) || (!window_is_clear && margin <= kWideInterval * joules)) return;
  counter.window = counter.window.value_or(to_nanos(best.window));
  energy.method.push_back({Code::method_long_window, counter.name, window_is_clear, best.window});
}

}  // namespace

void recover_totals(const Trace& trace, TraceSensors& sensors) {
  for (std::uint32_t index = 0; index < sensors.about.counters.size(); ++index) {
    CounterInfo& counter = sensors.about.counters[index];
    const auto device = std::ranges::find_if(
        sensors.devices, [&](const TracedDevice& one) { return one.info.id == counter.device; });
    const bool is_traced = device != sensors.devices.end();
    if (counter.quantity != Quantity::microwatts ||
        (counter.component == Component::gpu && !is_traced)) {
      continue;
    }
    const PowerCurve curve = PowerCurve::of(sensors, index);
    const BusyTime busy{trace, is_traced ? &*device : nullptr};
    const bool covers = curve.points().size() > 1 && curve.begin() <= kLatestCover &&
                        busy.length() - curve.end() <= std::max(kLatestCover, curve.period());
    if (covers) recover_total(curve, busy, counter);
  }
}

}  // namespace layerwatt::trace
