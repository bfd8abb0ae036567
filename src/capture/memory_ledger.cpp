#include "capture/memory_ledger.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace layerwatt::capture {
namespace {

constexpr std::size_t kMostPoints = 512;

bool is_in(Site site, Phase phase) { return site.is_layer() && site.phase() == phase; }

/// Keeps the higher of each pair of points.
void halve(std::vector<MemoryLevel>& curve) {
  for (std::size_t i = 0; 2 * i < curve.size(); ++i) {
    const MemoryLevel& second = curve[std::min((2 * i) + 1, curve.size() - 1)];
    curve[i] = second.bytes > curve[2 * i].bytes ? second : curve[2 * i];
  }
  curve.resize((curve.size() + 1) / 2);
}

}  // namespace

std::size_t MemoryLedger::home_of(const void* address) const {
  const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(address) * 0x9E3779B97F4A7C15U;
  return (hash >> 32U) & (blocks_.size() - 1);
}

/// The block's slot, or the free one where it would go.
std::size_t MemoryLedger::slot_of(const void* address) const {
  std::size_t slot = home_of(address);
  while (blocks_[slot].address != address && blocks_[slot].address != nullptr) {
    slot = (slot + 1) & (blocks_.size() - 1);
  }
  return slot;
}

/// Moves later blocks back into the gap, so that no search stops short of one.
void MemoryLedger::erase(std::size_t slot) {
  const std::size_t mask = blocks_.size() - 1;
  for (std::size_t next = (slot + 1) & mask; blocks_[next].address != nullptr;
       next = (next + 1) & mask) {
    if (((next - home_of(blocks_[next].address)) & mask) < ((next - slot) & mask)) continue;
    blocks_[slot] = blocks_[next];
    slot = next;
  }
  blocks_[slot].address = nullptr;
  --count_;
}

void MemoryLedger::grow() {
  for (const Block& block : std::exchange(blocks_, std::vector<Block>(2 * blocks_.size()))) {
    if (block.address != nullptr) blocks_[slot_of(block.address)] = block;
  }
}

void MemoryLedger::allocated(const void* address, std::uint64_t bytes, Whereabouts where) {
  if (2 * (count_ + 1) > blocks_.size()) grow();
  Block& block = blocks_[slot_of(address)];
  if (block.address != nullptr) {
    live_ -= block.bytes;  // It was freed by some other way than the allocator's.
  } else {
    ++count_;
  }
  block = {address, bytes, ++serial_, edges_.load(std::memory_order_relaxed), passes_, where};
  live_ += bytes;
  if (live_ > peak_.bytes) {
    peak_ = {where.site, live_};
    peak_serial_ = serial_;
    freed_since_peak_.clear();
    round_has_peak_ = true;
  }
  extend_curve(where.site);
}

void MemoryLedger::extend_curve(Site site) {
  const bool has_moved = std::exchange(last_site_, site) != site;
  if (curve_.empty() || (has_moved && ++sites_in_point_ >= sites_per_point_)) {
    if (curve_.size() == kMostPoints) {
      halve(curve_);
      sites_per_point_ *= 2;
    }
    sites_in_point_ = 0;
    curve_.push_back({site, live_});
  } else if (live_ > curve_.back().bytes) {
    curve_.back() = {site, live_};
  }
}

void MemoryLedger::freed(const void* address, Whereabouts where) {
  const std::size_t slot = slot_of(address);
  const Block& block = blocks_[slot];
  if (block.address == nullptr) return;
  live_ -= block.bytes;
  if (is_in(block.where.site, Phase::recompute) && is_in(where.site, Phase::backward)) {
    recomputed_ += block.bytes;
  }
  const std::optional<Holding> held =
      block.serial <= peak_serial_ ? std::optional{holding_of(block)} : std::nullopt;
  erase(slot);
  if (held) freed_since_peak_.push_back(*held);
}

Holding MemoryLedger::holding_of(const Block& block) const {
  const auto [site, in_backward] = block.where;
  HolderKind kind = HolderKind::activations;
  if (block.declared) {
    kind = *block.declared;
  } else if (in_backward && !is_in(site, Phase::recompute)) {
    kind = block.passes != passes_ ? HolderKind::gradients : HolderKind::temporaries;
  } else if (block.edges == edges_.load(std::memory_order_relaxed)) {
    kind = HolderKind::temporaries;
  } else if (site == Activity::optimizer) {
    kind = HolderKind::optimizer;
  } else if (site == Activity::other || site == Activity::compile || site == Activity::profiler) {
    kind = HolderKind::other;
  }
  return {kind, kind == HolderKind::activations ? site : Site{}, block.bytes};
}

void MemoryLedger::declare(LayerId model, HolderKind kind, std::span<const Extent> tensors) {
  std::set<std::pair<const void*, std::uint64_t>> seen;
  std::uint64_t older = 0;
  for (const auto& [address, offset, bytes] : tensors) {
    if (address == nullptr || !seen.emplace(address, offset).second) continue;
    Block& block = blocks_[slot_of(address)];
    if (block.address == nullptr) {
      older += bytes;
    } else if (kind != HolderKind::activations) {
      block.declared = kind;
    }
  }
  older_[{model, kind}] = older;
  described_bytes_ = 0;
}

bool MemoryLedger::end_round() {
  if (std::exchange(round_has_peak_, false)) peak_curve_.swap(curve_);
  curve_.clear();
  sites_per_point_ = 1;
  most_recomputed_ = std::max(most_recomputed_, std::exchange(recomputed_, 0));
  return peak_.bytes > described_bytes_ + (described_bytes_ / 100);
}

std::optional<HeldMemory> MemoryLedger::describe() {
  described_bytes_ = peak_.bytes;
  std::map<std::pair<HolderKind, std::uint32_t>, std::uint64_t> sums;
  const auto add = [&](const Holding& one) { sums[{one.kind, one.site.index()}] += one.bytes; };
  for (const Holding& holding : freed_since_peak_) add(holding);
  for (const Block& block : blocks_) {
    if (block.address != nullptr && block.serial <= peak_serial_) add(holding_of(block));
  }
  std::uint64_t older = 0;
  for (const auto& [key, bytes] : older_) {
    const HolderKind kind = key.second;
    add({kind, kind == HolderKind::activations ? Activity::input : Activity::other, bytes});
    older += bytes;
  }
  HeldMemory memory{.peak = {peak_.site},
                    .curve = round_has_peak_ ? curve_ : peak_curve_,
                    .recomputed_bytes = std::max(most_recomputed_, recomputed_)};
  for (MemoryLevel& level : memory.curve) level.bytes += older;
  for (const auto& [key, bytes] : sums) {
    if (bytes > 0) memory.holdings.push_back({key.first, Site::at(key.second), bytes});
    memory.peak.bytes += bytes;
  }
  return memory.peak.bytes > 0 ? std::optional{std::move(memory)} : std::nullopt;
}

}  // namespace layerwatt::capture
