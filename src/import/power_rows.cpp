#include "import/power_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "schema/run.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kMaxGpusByValue = 8;

bool has_whole_seconds(const PowerRows& rows) {
  return std::ranges::all_of(
      rows, [&](const PowerRow& row) { return (row.time - rows.front().time) % kSecond == 0; });
}

/// Whether many rows come hard on the heels of one with another power.
bool comes_in_bursts(const PowerRows& rows, Nanos mean_gap) {
  std::size_t close = 0;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const bool is_close = rows[i].time - rows[i - 1].time < mean_gap / 2;
    close += is_close && rows[i].watts != rows[i - 1].watts ? 1 : 0;
  }
  return 5 * close > 2 * rows.size();
}

/// Numbers the rows of each burst, if nearly all bursts are of one size. Returns that size.
std::optional<std::uint32_t> number_bursts(PowerRows& rows, Nanos mean_gap) {
  std::vector<std::size_t> starts{0};
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].time - rows[i - 1].time >= mean_gap) starts.push_back(i);
  }
  starts.push_back(rows.size());
  std::map<std::size_t, std::size_t> bursts;  // By size.
  for (std::size_t i = 1; i < starts.size(); ++i) ++bursts[starts[i] - starts[i - 1]];
  const auto [size, count] =
      *std::ranges::max_element(bursts, {}, [](const auto& one) { return one.second; });
  // The first and last bursts may be cut short.
  if (size < 2 || size > kMaxDevices || count < 3 || 10 * (count + 2) < 9 * (starts.size() - 1)) {
    return std::nullopt;
  }
  for (std::size_t i = 1; i < starts.size(); ++i) {
    for (std::size_t row = starts[i - 1]; row < starts[i]; ++row) {
      rows[row].gpu = static_cast<std::uint32_t>((row - starts[i - 1]) % size);
      if (starts[i] - starts[i - 1] != size) rows[row].watts.reset();
    }
  }
  return static_cast<std::uint32_t>(size);
}

/// The count of GPUs for which each row is far more like the one a whole turn back than like the
/// one just before it. 1 if there is none.
std::uint32_t count_turns_by_value(const PowerRows& rows) {
  const auto mean_change = [&](std::size_t back) {
    double sum = 0;
    for (std::size_t i = back; i < rows.size(); ++i) {
      if (rows[i].watts && rows[i - back].watts) {
        sum += std::abs(*rows[i].watts - *rows[i - back].watts);
      }
    }
    return sum / static_cast<double>(rows.size() - back);
  };
  const double to_next = mean_change(1);
  for (std::uint32_t turns = 2; turns <= kMaxGpusByValue && 4 * std::size_t{turns} <= rows.size();
       ++turns) {
    // Readings that repeat exactly come from a model with a periodic load, not from sensors.
    const double change = mean_change(turns);
    if (to_next > 5 && change > 0 && 5 * change < to_next) return turns;
  }
  return 1;
}

}  // namespace

std::optional<std::uint32_t> number_gpus_by_turn(PowerRows& rows) {
  if (rows.size() < 6) return 1;
  const Nanos mean_gap = (rows.back().time - rows.front().time) / std::ssize(rows);
  const bool bursty = !has_whole_seconds(rows) && comes_in_bursts(rows, mean_gap);
  if (bursty) {
    if (const auto size = number_bursts(rows, mean_gap)) return size;
  }
  // The times say nothing if they were rounded, or if a poll takes about as long as the interval.
  const std::uint32_t turns = count_turns_by_value(rows);
  if (turns == 1 && bursty && comes_in_bursts(rows, mean_gap / 2) && rows.size() >= 10) {
    return std::nullopt;
  }
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].gpu = static_cast<std::uint32_t>(i % turns);
  return turns;
}

bool spread_whole_seconds(PowerRows& rows) {
  if (!has_whole_seconds(rows) ||
      std::ranges::adjacent_find(rows, {}, &PowerRow::time) == rows.end()) {
    return false;
  }
  for (auto first = rows.begin(); first != rows.end();) {
    const auto last = std::ranges::upper_bound(first, rows.end(), first->time, {}, &PowerRow::time);
    for (auto row = first; row != last; ++row) {
      row->time += (row - first) * kSecond / (last - first);
    }
    first = last;
  }
  return true;
}

bool holds_between_updates(const PowerRows& rows, std::optional<Nanos> window) {
  const Nanos poll = (rows.back().time - rows.front().time) / std::ssize(rows);
  std::vector<Nanos> intervals;
  std::set<double> values;
  std::optional<Nanos> last;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].watts == rows[i - 1].watts) continue;
    if (last) intervals.push_back(rows[i].time - *last);
    last = rows[i].time;
    values.insert(rows[i].watts.value_or(0));
  }
  if (intervals.size() < 8 || (3 * values.size() < intervals.size() && values.size() < 32 &&
                               window.value_or(0) < 2 * poll)) {
    return false;
  }
  std::ranges::sort(intervals);
  const Nanos period = std::max<Nanos>(1, intervals[intervals.size() / 3]);

  if (2 * period < 3 * poll) return false;
  const Nanos slack = (3 * poll / 2) + (period / 20);
  const auto in_rhythm = std::ranges::count_if(intervals, [&](Nanos interval) {
    return interval > period / 2 &&
           std::min(interval % period, period - (interval % period)) <= slack;
  });
  return 4 * in_rhythm >= 3 * std::ssize(intervals);
}

}  // namespace layerwatt
