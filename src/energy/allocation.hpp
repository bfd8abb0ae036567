// Divides a counter's measured energy among sites. Within each short window, it is split in
// proportion to seconds x fitted watts. So the total is conserved, and the fit matters only between
// sites that share a window.
#pragma once

#include <optional>
#include <vector>

#include "energy/equations.hpp"
#include "energy/sensor_choice.hpp"
#include "energy/sharing.hpp"

namespace layerwatt {

/// What is needed to turn any stretch of a run into joules, for one counter.
struct PowerModel {
  SensorSummary sensor;
  SensorResponse response;
  std::vector<double> watts;  ///< By cost key.
  std::shared_ptr<const CounterSharers>
      sharers;  ///< Set if only part of the counter is this process's.
};

struct Window {
  TimeRange range;
  std::vector<KeyTime> times;
  double joules = 0;
  std::optional<double> gain;  ///< The counter's joules over seconds x watts; empty in a gap.
  double stddev = 0;           ///< Standard deviation of its joules, from cutting an increment.
};

/// Consecutive windows that cover the run.
class WindowStream {
 public:
  WindowStream(const Run& run, const PowerModel& model);
  bool next(Window& window);

 private:
  struct Piece {
    TimeRange range;  ///< Not cut to the run.
    std::optional<double> joules;
  };

  std::optional<Piece> peek();
  void pop(const Piece& piece);
  [[nodiscard]] bool is_whole(const Piece& piece) const;

  const PowerModel* model_;
  TimeRange run_;
  TickStream ticks_;
  SegmentCursor segments_;
  KeyTimes times_;
  Nanos time_;
  std::optional<Nanos> last_tick_;
  std::size_t taken_ = 0;
};

}  // namespace layerwatt
