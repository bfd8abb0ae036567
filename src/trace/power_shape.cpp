#include "trace/power_shape.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/statistics.hpp"

namespace layerwatt::trace {
namespace {

using Levels = std::array<double, 4>;
using Samples = std::vector<PowerCurve::Point>;

constexpr double kUsualWindow = 1;  // NVIDIA's plain power reading, on most cards since Ampere.
constexpr double kRareWindow = 0.5;
constexpr double kLagStep = 0.01;
constexpr int kLags = 16;
constexpr int kGridPoints = 10;
constexpr std::size_t kFewestSamples = 8;
constexpr std::size_t kSamplesAtAnEnd = 100;

/// The share of a reading's window in which the trace shows work.
double traced_share(const PowerShape& shape, double time, const BusyTime& busy) {
  const double to = time - shape.lag;
  return busy.seconds_in(to - shape.window, to) / shape.window;
}

/// How much of a reading's window each level fills.
Levels shares_of(const PowerShape& shape, double time, double traced, const BusyTime& busy) {
  const double from = time - shape.lag - shape.window;
  const auto share_before = [&](double edge) {
    return std::clamp((edge - from) / shape.window, 0.0, 1.0);
  };
  const double early = share_before(-std::abs(shape.lead));
  const double late = 1 - share_before(busy.length() + shape.pause);
  const double untraced = shape.lead > 0 ? share_before(0) - early : 0;
  return {1, traced + (busy.duty() * untraced), early, late};
}

/// The readings around the trace's start and end, where a window shows most clearly.
Samples samples_near_ends(const PowerCurve& curve, double length, double reach) {
  const double middle = std::min(reach + 1, length / 2);
  Samples samples;
  for (const auto part :
       {curve.between(-0.5, middle), curve.between(length - middle + 1e-9, length + reach + 0.5)}) {
    const std::size_t stride = 1 + (part.size() / kSamplesAtAnEnd);
    for (std::size_t i = 0; i < part.size(); i += stride) samples.push_back(part[i]);
  }
  return samples;
}

/// Least squares. A slight ridge keeps a level that no reading shows at the idle watts.
Levels fit_levels(const std::vector<Levels>& shares, const Samples& samples) {
  std::array<Levels, 4> normal{{{0}, {0, 1e-6}, {0, 0, 1e-4}, {0, 0, 0, 1e-4}}};
  Levels levels{};
  for (std::size_t at = 0; at < samples.size(); ++at) {
    for (std::size_t i = 0; i < 4; ++i) {
      levels[i] += shares[at][i] * samples[at].watts;
      for (std::size_t j = 0; j < 4; ++j) normal[i][j] += shares[at][i] * shares[at][j];
    }
  }
  for (std::size_t pivot = 0; pivot < 4; ++pivot) {
    for (std::size_t i = 0; i < 4; ++i) {
      if (i == pivot) continue;
      const double factor = normal[i][pivot] / normal[pivot][pivot];
      for (std::size_t j = 0; j < 4; ++j) normal[i][j] -= factor * normal[pivot][j];
      levels[i] -= factor * levels[pivot];
    }
  }
  for (std::size_t i = 0; i < 4; ++i) levels[i] /= normal[i][i];
  return levels;
}

/// Finds the lead, the pause and the levels for one window and lag.
class ShapeFitter {
 public:
  ShapeFitter(const PowerShape& sensor, const Samples& samples, const BusyTime& busy)
      : samples_{&samples}, busy_{&busy}, shares_(samples.size()) {
    for (const auto& [time, watts] : samples) {
      traced_.push_back(traced_share(sensor, time, busy));
      readings_.add(watts);
    }
    best_ = fit(sensor);
  }

  /// Tries leads and pauses of up to `reach`: on a coarse grid, then ever closer to the best.
  PowerShape search(double reach) && {
    double stride = reach / kGridPoints;
    try_around(stride, kGridPoints);
    for (int round = 0; round < 5; ++round) try_around(stride /= 2, 1);
    return best_;
  }

 private:
  void try_around(double stride, int points) {
    const PowerShape centre = best_;
    for (int across = -points; across <= points; ++across) {
      for (int along = -points; along <= points; ++along) {
        PowerShape shape = centre;
        shape.lead += across * stride;
        shape.pause += along * stride;
        if (shape.pause < 0) continue;
        shape = fit(shape);
        if (shape.misfit < best_.misfit) best_ = shape;
      }
    }
  }

  PowerShape fit(PowerShape shape) {
    const Samples& samples = *samples_;
    for (std::size_t at = 0; at < samples.size(); ++at) {
      shares_[at] = shares_of(shape, samples[at].time, traced_[at], *busy_);
    }
    shape.levels = fit_levels(shares_, samples);
    double squares = 0;
    for (std::size_t at = 0; at < samples.size(); ++at) {
      squares += square(std::inner_product(shape.levels.begin(), shape.levels.end(),
                                           shares_[at].begin(), -samples[at].watts));
    }
    const double error = squares / static_cast<double>(samples.size());
    shape.explained = 1 - (error / (square(readings_.stddev().value_or(0)) + 1e-12));
    // Differences below a sensor's noise decide nothing, and a tie goes to the plainer shape.
    shape.misfit = (error + square(0.003 * readings_.mean()) + 1e-12) * (1 + shape.lag) *
                   (1 + ((std::abs(shape.lead) + shape.pause) / 10)) *
                   (shape.window == kRareWindow ? 4 : 1 + (shape.window / 2));
    return shape;
  }

  const Samples* samples_;
  const BusyTime* busy_;
  std::vector<double> traced_;
  std::vector<Levels> shares_;
  Moments readings_;
  PowerShape best_;
};

/// Whether a mean over `window` could change as fast as the readings do. It can only if the power
/// itself changes by far more, and there is a limit to that.
bool may_average(const PowerCurve& curve, double window) {
  constexpr double kMostWatts = 1500;
  const auto& points = curve.points();
  const double peak = std::ranges::max(points, {}, &PowerCurve::Point::watts).watts;
  return std::ranges::adjacent_find(points, [&](const auto& a, const auto& b) {
           const double seconds = std::max({b.time - a.time, curve.period(), 0.02});
           return std::abs(b.watts - a.watts) * window / seconds > std::min(kMostWatts, 25 * peak);
         }) == points.end();
}

std::vector<double> possible_windows(const PowerCurve& curve, std::optional<Nanos> known) {
  if (known) return {std::max(to_seconds(*known), short_window(curve))};
  // An A100 sees only a quarter of each period.
  std::vector<double> windows{short_window(curve), short_window(curve) / 4};
  for (const double window : {kUsualWindow, kRareWindow}) {
    if (may_average(curve, window)) windows.push_back(window);
  }
  return windows;
}

}  // namespace

double PowerShape::reading_at(double time, const BusyTime& busy) const {
  const Levels shares = shares_of(*this, time, traced_share(*this, time, busy), busy);
  return std::inner_product(levels.begin(), levels.end(), shares.begin(), 0.0);
}

double PowerShape::drop() const {
  constexpr double kAtOnce = 0.15;
  return busy_watts() - (pause < kAtOnce ? std::min(0.0, levels[3]) : 0);
}

double PowerShape::joules(const BusyTime& busy) const {
  return busy.length() * (levels[0] + (busy.duty() * busy_watts()));
}

double short_window(const PowerCurve& curve) { return std::min(curve.period(), 0.11); }

std::vector<PowerShape> fit_power_shapes(const PowerCurve& curve, const BusyTime& busy,
                                         std::optional<Nanos> known_window) {
  const std::vector<double> windows = possible_windows(curve, known_window);
  const double reach = std::max(kUsualWindow, windows.front());
  const Samples samples = samples_near_ends(curve, busy.length(), reach);
  std::vector<PowerShape> shapes;
  for (const double window : windows) {
    for (int lag = 0; lag < kLags; ++lag) {
      const PowerShape sensor{window, lag * kLagStep};
      shapes.push_back(samples.size() < kFewestSamples
                           ? sensor
                           : ShapeFitter{sensor, samples, busy}.search(reach + 0.5));
    }
  }
  std::ranges::stable_sort(shapes, {}, &PowerShape::misfit);
  return shapes;
}

}  // namespace layerwatt::trace
