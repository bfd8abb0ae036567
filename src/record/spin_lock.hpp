// A lock for the hot path, where it is nearly always free and is held for well under a microsecond.
#pragma once

#include <atomic>
#include <thread>

namespace layerwatt {

class SpinLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace layerwatt
