#include "capture/memory_watch.hpp"

#include <pthread.h>

#include <exception>
#include <utility>

#include "capture/thread_state.hpp"
#include "capture/threads.hpp"

namespace layerwatt::capture {
namespace {

struct Watches {
  SpinLock lock;
  std::vector<MemoryWatch*> all;
  std::atomic<bool> any = false;
};

// Never destroyed, since tensors are freed after main(). A forked child starts a new list, because
// the lock of the old one may be held.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): with no memory, loading fails anyway.
Watches* watches = new Watches;

}  // namespace

SpinLock& MemoryWatch::lock() { return watches->lock; }

void MemoryWatch::start() {
  [[maybe_unused]] static const int once =
      ::pthread_atfork(nullptr, nullptr, [] { watches = new Watches; });
  is_on_ = engine_->watch_memory({allocated, freed}, true);
  if (!is_on_) return;
  const std::scoped_lock held{lock()};
  watches->all.push_back(this);
  watches->any = true;
}

void MemoryWatch::stop() {
  if (!std::exchange(is_on_, false)) return;
  {
    const std::scoped_lock held{lock()};
    std::erase(watches->all, this);
    watches->any = !watches->all.empty();
  }
  if (!watches->any) engine_->watch_memory({allocated, freed}, false);
}

/// No failure may reach the engine. Only a lack of memory can cause one.
void MemoryWatch::for_each_ledger(const auto& work) noexcept {
  if (!watches->any.load(std::memory_order_relaxed)) return;
  try {
    const std::scoped_lock held{lock()};
    for (MemoryWatch* const watch : watches->all) {
      const ThreadState* const thread = find_own(*watch->capture_);
      work(watch->ledger_, thread != nullptr ? thread->whereabouts : Whereabouts{});
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no memory for a warning.
  }
}

void MemoryWatch::allocated(const void* block, std::size_t bytes) noexcept {
  for_each_ledger(
      [&](MemoryLedger& ledger, Whereabouts where) { ledger.allocated(block, bytes, where); });
}

void MemoryWatch::freed(const void* block) noexcept {
  for_each_ledger([&](MemoryLedger& ledger, Whereabouts where) { ledger.freed(block, where); });
}

}  // namespace layerwatt::capture
