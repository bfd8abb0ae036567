// Two functions of a trace's time, in seconds: what a sensor showed, and when a device was busy.
#pragma once

#include <span>
#include <vector>

#include "schema/run.hpp"
#include "schema/trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt::trace {

/// A sensor's updates, joined by straight lines. It is level before the first and after the last.
class PowerCurve {
 public:
  struct Point {
    double time = 0;
    double watts = 0;
  };

  /// `points` are in time order. The other methods need at least one.
  PowerCurve(std::vector<Point> points, double period);
  /// Of one of the sensors' counters. An energy counter gives its mean power between updates.
  static PowerCurve of(const TraceSensors& sensors, std::uint32_t counter);

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  /// The usual time between updates.
  [[nodiscard]] double period() const { return period_; }
  [[nodiscard]] double begin() const { return points_.front().time; }
  [[nodiscard]] double end() const { return points_.back().time; }
  [[nodiscard]] std::span<const Point> between(double from, double to) const;

  [[nodiscard]] double at(double time) const;
  /// The integral from the first point.
  [[nodiscard]] double joules_until(double time) const;
  /// The highest watts less the lowest.
  [[nodiscard]] double swing(double from, double to) const;

 private:
  [[nodiscard]] std::size_t place_of(double time) const;

  std::vector<Point> points_;
  std::vector<double> joules_;  // Until each point.
  double period_;
};

/// When a device ran kernels or copies.
class BusyTime {
 public:
  /// With no device, it is the whole trace.
  BusyTime(const Trace& trace, const TracedDevice* device);

  /// The trace's.
  [[nodiscard]] double length() const { return length_; }
  [[nodiscard]] double seconds_in(double from, double to) const { return until(to) - until(from); }
  /// The share of the trace.
  [[nodiscard]] double duty() const { return duty_; }

 private:
  struct Stretch {
    double begin = 0;
    double end = 0;
    double before = 0;  // The length of all earlier ones.
  };

  [[nodiscard]] double until(double time) const;

  double length_;
  double duty_ = 0;
  std::vector<Stretch> stretches_;
};

}  // namespace layerwatt::trace
