#include "sensors/cpu_time.hpp"

#include <algorithm>
#include <ctime>

namespace layerwatt {
namespace {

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
    const Nanos process = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    // The two clocks are read apart, so their difference can step back a little.
    last_ = std::max(last_, process - read_clock(CLOCK_THREAD_CPUTIME_ID));
    return last_;
  }

 private:
  Nanos last_ = 0;
};

}  // namespace

std::unique_ptr<Counter> cpu_time_counter() { return std::make_unique<CpuTimeCounter>(); }

}  // namespace layerwatt
