#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "sensors/counter.hpp"
#include "sensors/poll_schedule.hpp"

namespace layerwatt {

/// Polls counters on a thread of its own and keeps the readings that say something new.
/// Not to be used or destroyed in a forked child.
class Sampler {
 public:
  /// Returns once every counter has its baseline.
  explicit Sampler(std::vector<std::unique_ptr<Counter>> counters);
  ~Sampler();

  /// Waits until the counters have shown the energy used so far, or for 0.4 s at most.
  void settle();
  /// The readings since the last call.
  std::vector<Reading> take();
  /// What the sensors have had to say since the last call.
  std::vector<std::string> take_warnings();

 private:
  struct Channel {
    std::unique_ptr<Counter> counter;
    PollSchedule schedule;
    Nanos due = 0;
    Nanos last_poll = 0;
    Nanos last_kept = 0;
    Nanos changed_after = 0;  ///< The latest change is known to have come after this.
    std::optional<std::uint64_t> value;
    bool failing = false;

    [[nodiscard]] bool counts_energy() const {
      return counter->info().quantity == Quantity::microjoules;
    }
    std::optional<Reading> poll(bool keep);
    [[nodiscard]] bool has_shown(Nanos time) const;
  };

  void run();
  void request(bool wait_for_updates);

  std::vector<Channel> channels_;  // The sampler's thread alone uses these.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable done_;
  std::vector<Reading> readings_;
  std::vector<std::string> warnings_;
  Nanos requested_ = 0;
  Nanos settled_ = 0;
  bool wait_for_updates_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace layerwatt
