// Divides a counter's measured energy among sites. Within each short window, it is split in
// proportion to seconds x fitted watts. So the total is conserved, and the fit matters only between
// sites that share a window.
#pragma once

#include <optional>
#include <vector>

#include "energy/equations.hpp"
#include "energy/sensor_choice.hpp"
#include "energy/sharing.hpp"
#include "timeline/periods.hpp"

namespace layerwatt {

/// What is needed to turn any stretch of a run into joules, for one counter.
struct PowerModel {
  SensorSummary sensor;
  SensorResponse response;
  std::vector<double> watts;  ///< By cost key.
  std::shared_ptr<const CounterSharers>
      sharers;       ///< Set if only part of the counter is this process's.
  double scale = 1;  ///< Brings the readings' integral to the counter's recovered total.
};

struct Window {
  TimeRange range;
  std::vector<KeyTime> times;
  std::array<std::vector<KeyTime>, kPeriods> period_times;  ///< The part of them in each period.
  double joules = 0;
  std::optional<double> gain;  ///< The counter's joules over seconds x watts; empty in a gap.
  double stddev = 0;           ///< Standard deviation of its joules, from cutting an increment.
};

/// Consecutive windows that cover the run.
class WindowStream {
 public:
  /// `periods` must outlive it.
  WindowStream(const Run& run, const PowerModel& model, const Periods* periods = nullptr);
  bool next(Window& window);

 private:
  struct Piece {
    TimeRange range;  ///< Not cut to the run.
    std::optional<double> joules;
  };

  /// Sums the part of a window that lies in one period.
  struct PeriodTimes {
    std::size_t period;
    OverlapCursor by_window;
    OverlapCursor by_segment;
    KeyTimes times;
  };

  void gather_times(Window& window);
  std::optional<Piece> peek();
  void pop(const Piece& piece);
  [[nodiscard]] bool is_whole(const Piece& piece) const;

  const PowerModel* model_;
  TimeRange run_;
  TickStream ticks_;
  SegmentCursor segments_;
  KeyTimes times_;
  std::vector<PeriodTimes> periods_;
  Nanos time_;
  std::optional<Nanos> last_tick_;
  std::size_t taken_ = 0;
};

}  // namespace layerwatt
