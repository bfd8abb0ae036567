// Finds the peak of the memory that tensors hold on the CPU, and who held it.
//
// What a block was for shows in where it was made and how long it lived. One that is freed before
// any span begins or ends is a temporary. One that outlives the backward pass that made it is a
// gradient, and one that outlives the optimizer's step is the optimizer's state.
#pragma once

#include <atomic>
#include <cstdint>
#include <layerwatt/detail/engine.hpp>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "schema/measures.hpp"

namespace layerwatt::capture {

/// Where a thread is as it allocates or frees.
struct Whereabouts {
  Site site;
  bool in_backward = false;
};

/// Only `note_edge` is thread-safe.
class MemoryLedger {
 public:
  using Extent = v1::detail::Engine::Extent;

  void allocated(const void* address, std::uint64_t bytes, Whereabouts where);
  void freed(const void* address, Whereabouts where);
  /// A span has begun or ended. An increment that is lost to another thread's does no harm.
  void note_edge() {
    edges_.store(edges_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  void end_backward() { ++passes_; }
  /// Names the tensors of one kind that a model holds now. Those that the ledger has not seen are
  /// older than it, and so were there at the peak too.
  void declare(LayerId model, HolderKind kind, std::span<const Extent> tensors);
  /// Ends a step. True if the peak has risen enough to be worth describing again.
  bool end_round();
  /// Empty if nothing has been held.
  std::optional<HeldMemory> describe();

 private:
  struct Block {
    const void* address = nullptr;  ///< Null in a free slot.
    std::uint64_t bytes = 0;
    std::uint64_t serial = 0;
    std::uint32_t edges = 0;  // Both as they were when it was made.
    std::uint32_t passes = 0;
    Whereabouts where;
    std::optional<HolderKind> declared;
  };

  [[nodiscard]] std::size_t home_of(const void* address) const;
  [[nodiscard]] std::size_t slot_of(const void* address) const;
  void erase(std::size_t slot);
  void grow();
  [[nodiscard]] Holding holding_of(const Block& block) const;
  void extend_curve(Site site);

  std::vector<Block> blocks_{256};  // A hash table with linear probing, never over half full.
  std::size_t count_ = 0;
  std::uint64_t live_ = 0;
  std::uint64_t serial_ = 0;
  std::atomic<std::uint32_t> edges_ = 0;
  std::uint32_t passes_ = 0;
  std::map<std::pair<LayerId, HolderKind>, std::uint64_t> older_;

  // The blocks at the peak are those freed since, and those that are left from before it. So a new
  // peak costs nothing.
  MemoryLevel peak_;
  std::uint64_t peak_serial_ = 0;
  std::vector<Holding> freed_since_peak_;
  std::uint64_t described_bytes_ = 0;

  std::vector<MemoryLevel> curve_;  // Of this round.
  std::size_t sites_per_point_ = 1;
  std::size_t sites_in_point_ = 0;
  Site last_site_;
  bool round_has_peak_ = false;
  std::vector<MemoryLevel> peak_curve_;
  std::uint64_t recomputed_ = 0;  // In this round.
  std::uint64_t most_recomputed_ = 0;
};

}  // namespace layerwatt::capture
