// A line on the terminal that tells how far long work has come.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace layerwatt {

/// Draws "[####      ] TEXT" on standard error, if that is a terminal, and says whether it did.
bool draw_progress(std::uint64_t done, std::uint64_t total, std::string_view text);
void wipe_progress();

/// While one lives, its thread's `note_progress` calls draw on standard error, if that is a
/// terminal and the work has taken a second. The line is wiped at the end.
class ProgressLine {
 public:
  /// `poll` is called ten times a second, even without a terminal, and may throw to cancel the
  /// work.
  explicit ProgressLine(std::function<void()> poll = {});
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  /// Erases the line so that other output can be written. It is drawn again if the work goes on for
  /// another second.
  void wipe();

 private:
  friend void note_progress(std::string_view task, std::uint64_t done, std::uint64_t total);

  std::function<void()> poll_;
  ProgressLine* outer_;
  Nanos quiet_until_;
  Nanos due_;
  bool drawn_ = false;
  std::string task_;
  std::uint64_t done_ = 0;
  int pass_ = 0;
};

/// Reports progress to this thread's ProgressLine, if it has one. If `done` goes back for the same
/// task, the line shows it as the next pass.
void note_progress(std::string_view task, std::uint64_t done, std::uint64_t total);

}  // namespace layerwatt
