#include "base/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/text.hpp"

namespace layerwatt {
namespace {

constexpr std::uint64_t kBarWidth = 20;
constexpr Nanos kPollEvery = kSecond / 10;

thread_local ProgressLine* current_line = nullptr;

/// A job in the background may be stopped for writing to its terminal.
bool owns_terminal() {
  const char* const kind = std::getenv("TERM");
  const pid_t foreground = ::tcgetpgrp(STDERR_FILENO);
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view{kind} != "dumb") &&
         (foreground <= 0 || foreground == ::getpgrp());
}

bool draw(std::string_view line) {
  return owns_terminal() && ::write(STDERR_FILENO, line.data(), line.size()) > 0;
}

}  // namespace

bool draw_progress(std::uint64_t done, std::uint64_t total, std::string_view text) {
  const std::uint64_t filled = total == 0 ? 0 : std::min(done, total) * kBarWidth / total;
  std::string line =
      fmt::format("[{:<{}}] {}", std::string(filled, '#'), kBarWidth, printable(text, true));
  // Cut it to the terminal's width, since a carriage return cannot overwrite a wrapped line.
  if (winsize size{}; ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1U));
  }
  return draw("\r" + line + "\x1b[K");
}

void wipe_progress() { draw("\r\x1b[K"); }

ProgressLine::ProgressLine(std::function<void()> poll)
    : poll_{std::move(poll)},
      outer_{std::exchange(current_line, this)},
      quiet_until_{now() + kSecond},
      due_{now() + kPollEvery} {}

ProgressLine::~ProgressLine() {
  wipe();
  current_line = outer_;
}

void ProgressLine::wipe() {
  if (std::exchange(drawn_, false)) wipe_progress();
  quiet_until_ = now() + kSecond;
}

void note_progress(std::string_view task, std::uint64_t done, std::uint64_t total) {
  ProgressLine* const line = current_line;
  if (line == nullptr || total == 0) return;
  if (task != line->task_) {
    line->task_ = task;
    line->pass_ = 1;
  } else if (done < line->done_) {
    ++line->pass_;
  }
  line->done_ = done;
  const Nanos time = now();
  if (time < line->due_) return;
  line->due_ = time + kPollEvery;
  if (line->poll_) line->poll_();
  if (time < line->quiet_until_) return;
  const std::uint64_t percent = std::min(done, total) * 100 / total;
  const std::string pass = line->pass_ > 1 ? fmt::format(", pass {}", line->pass_) : "";
  line->drawn_ |= draw_progress(done, total, fmt::format("{:3}% {}{}", percent, task, pass));
}

}  // namespace layerwatt
