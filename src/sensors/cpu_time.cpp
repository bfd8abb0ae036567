#include "sensors/cpu_time.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <set>
#include <sstream>

#include "sensors/sysfs.hpp"

namespace layerwatt {
namespace {

std::atomic<Nanos> discounted_cpu_time = 0;

Nanos read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * kSecond) + time.tv_nsec;
}

class CpuTimeCounter final : public Counter {
 public:
  CpuTimeCounter()
      : Counter{{.name = "cpu",
                 .quantity = Quantity::cpu_nanoseconds,
                 .origin = "CLOCK_PROCESS_CPUTIME_ID"}} {}

  std::optional<std::uint64_t> read() noexcept override {
    const Nanos process =
        read_clock(CLOCK_PROCESS_CPUTIME_ID) - (discounted_cpu_time - discounted_before_);
    // The two clocks are read at different moments, so their difference can go back a little.
    last_ = std::max(last_, process - read_clock(CLOCK_THREAD_CPUTIME_ID));
    return last_;
  }

 private:
  Nanos last_ = 0;
  Nanos discounted_before_ = discounted_cpu_time;  // A forked child inherits its parent's.
};

std::istringstream read_words(const std::filesystem::path& path) {
  std::istringstream words{File{path, O_RDONLY}.read_at(0, 32768)};
  words.imbue(std::locale::classic());
  return words;
}

/// A process's own CPU time and that of the children it has reaped.
Nanos cpu_time_of(pid_t process, const std::filesystem::path& folder) {
  // Skip past the program's name in parentheses, which may contain any character.
  std::istringstream fields = read_words(folder / "stat");
  fields.seekg(static_cast<std::streamoff>(fields.view().rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 16; ++field) fields >> skipped;
  Nanos user = 0;
  Nanos system = 0;
  fields >> user >> system;
  clockid_t clock{};
  const Nanos own = ::clock_getcpuclockid(process, &clock) == 0 ? read_clock(clock) : 0;
  return own + ((user + system) * (kSecond / ::sysconf(_SC_CLK_TCK)));
}

class DescendantsCounter final : public Counter {
 public:
  DescendantsCounter()
      : Counter{{.name = "cpu",
                 .quantity = Quantity::cpu_nanoseconds,
                 .origin = "the command's process tree"},
                ReadCost::slow} {}

  /// Parents are read before their children, so one that is reaped meanwhile is missed until the
  /// next read, and never counted twice.
  std::optional<std::uint64_t> read() noexcept override {
    rusage reaped{};
    ::getrusage(RUSAGE_CHILDREN, &reaped);
    Nanos total = ((reaped.ru_utime.tv_sec + reaped.ru_stime.tv_sec) * kSecond) +
                  ((reaped.ru_utime.tv_usec + reaped.ru_stime.tv_usec) * kMicrosecond);
    std::vector<pid_t> family{::getpid()};
    std::set<pid_t> seen;
    for (std::size_t next = 0; next < family.size(); ++next) {
      const std::filesystem::path folder = "/proc/" + std::to_string(family[next]);
      if (next > 0) total += cpu_time_of(family[next], folder);
      for (const auto& thread : list_folder(folder / "task")) {
        std::istringstream children = read_words(thread / "children");
        for (pid_t child = 0; children >> child;) {
          if (seen.insert(child).second) family.push_back(child);
        }
      }
    }
    return last_ = std::max(last_, total);
  }

 private:
  Nanos last_ = 0;
};

}  // namespace

std::unique_ptr<Counter> cpu_time_counter() { return std::make_unique<CpuTimeCounter>(); }

void discount_this_thread() {
  thread_local Nanos discounted = 0;
  const Nanos used = read_clock(CLOCK_THREAD_CPUTIME_ID);
  discounted_cpu_time += used - std::exchange(discounted, used);
}

std::unique_ptr<Counter> descendants_cpu_time_counter() {
  return std::make_unique<DescendantsCounter>();
}

}  // namespace layerwatt
