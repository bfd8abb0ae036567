// Connects the engine's allocator to the ledger of each open capture.
#pragma once

#include <mutex>

#include "capture/memory_ledger.hpp"
#include "record/spin_lock.hpp"

namespace layerwatt::capture {

class Capture;

class MemoryWatch {
 public:
  MemoryWatch(const Capture& capture, v1::detail::Engine& engine)
      : capture_{&capture}, engine_{&engine} {}
  MemoryWatch(const MemoryWatch&) = delete;
  MemoryWatch& operator=(const MemoryWatch&) = delete;
  ~MemoryWatch() { stop(); }

  // These two are called by one thread at a time. The watch stays off if the engine cannot report.
  void start();
  void stop();

  void note_edge() { ledger_.note_edge(); }
  /// Runs `work` on the ledger, if the watch is on. It must not make or free a tensor.
  void with_ledger(const auto& work) {
    if (!is_on_) return;
    const std::scoped_lock held{lock()};
    work(ledger_);
  }

 private:
  static SpinLock& lock();
  static void allocated(const void* block, std::size_t bytes) noexcept;
  static void freed(const void* block) noexcept;
  static void for_each_ledger(const auto& work) noexcept;

  const Capture* capture_;
  v1::detail::Engine* engine_;
  MemoryLedger ledger_;
  bool is_on_ = false;
};

}  // namespace layerwatt::capture
