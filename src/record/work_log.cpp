#include "record/work_log.hpp"

#include <utility>

namespace layerwatt {

void WorkLog::declare_counted() {
  const std::scoped_lock lock{lock_};
  batch_.counted = flags_changed_ = true;
}

void WorkLog::note_graph() {
  const std::scoped_lock lock{lock_};
  if (!std::exchange(batch_.made_graph, true)) flags_changed_ = true;
}

void WorkLog::mark_incomplete(Site site) {
  const std::scoped_lock lock{lock_};
  work_at(site).incomplete = true;
}

void WorkLog::add_bytes(LayerId layer, const Memory& memory) {
  const std::scoped_lock lock{lock_};
  if (largest_.size() <= layer) largest_.resize(layer + 1);
  const Memory before = largest_[layer];
  largest_[layer].grow_to(memory);
  if (largest_[layer] != before) batch_.bytes[layer] = largest_[layer];
}

std::optional<WorkBatch> WorkLog::take() {
  const std::scoped_lock lock{lock_};
  if (!std::exchange(flags_changed_, false) && batch_.sites.empty() && batch_.bytes.empty()) {
    return std::nullopt;
  }
  WorkBatch taken = batch_;  // A copy, so that the job's threads need not allocate again.
  batch_.sites.clear();
  batch_.bytes.clear();
  return taken;
}

}  // namespace layerwatt
