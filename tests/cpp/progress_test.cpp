#include "base/progress.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "base/file.hpp"

namespace layerwatt::test {
namespace {

/// What `work` writes on standard error, when that is a terminal or else a pipe.
std::string errors_of(bool terminal, const std::function<void()>& work) {
  std::array<int, 2> ends{};
  if (terminal) {
    ends[0] = ::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    ::unlockpt(ends[0]);
    ends[1] = ::open(::ptsname(ends[0]), O_WRONLY | O_NOCTTY);
  } else {
    EXPECT_EQ(::pipe2(ends.data(), O_NONBLOCK), 0);
  }
  const File reader{ends[0]};
  const File writer{ends[1]};
  const File saved{::dup(STDERR_FILENO)};
  ::setenv("TERM", "xterm", 1);
  ::dup2(writer.descriptor(), STDERR_FILENO);
  work();
  ::dup2(saved.descriptor(), STDERR_FILENO);
  std::string text;
  std::array<char, 256> part{};
  for (ssize_t got = 0; (got = ::read(reader.descriptor(), part.data(), part.size())) > 0;) {
    text.append(part.data(), static_cast<std::size_t>(got));
  }
  return text;
}

void work_for(std::chrono::milliseconds length) {
  const ProgressLine line;
  note_progress("Working", 9, 10);
  std::this_thread::sleep_for(length);
  note_progress("Working", 5, 10);
}

TEST(Progress, ShowsOnATerminalAfterASecondAndIsWiped) {
  using std::chrono_literals::operator""ms;
  EXPECT_TRUE(errors_of(true, [] {
                work_for(1050ms);
              }).ends_with("\r[##########          ]  50% Working, pass 2\x1b[K\r\x1b[K"));
  EXPECT_EQ(errors_of(false, [] { work_for(1050ms); }), "");
  const Nanos start = now();
  const std::string brief = errors_of(true, [] { work_for(0ms); });
  EXPECT_TRUE(brief.empty() || now() - start >= kSecond) << brief;
}

TEST(Progress, ItsPollCanEndTheWork) {
  const ProgressLine line{[] { throw std::runtime_error{"Interrupted"}; }};
  std::this_thread::sleep_for(std::chrono::milliseconds{110});
  EXPECT_THROW(note_progress("Working", 1, 2), std::runtime_error);
}

}  // namespace
}  // namespace layerwatt::test
