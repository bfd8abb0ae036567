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
  WorkBatch taken = batch_;
  batch_.bytes.clear();
  for (std::size_t index = 0; index < sites_.size(); ++index) {
    if (sites_[index] == SiteWork{}) continue;
    taken.sites.push_back(std::exchange(sites_[index], {}));
    taken.sites.back().site = Site::at(index);
    taken.sites.back().bytes = taken.sites.back().bytes.value_or(0);
  }
  const bool is_news = flags_changed_ || !taken.sites.empty() || !taken.bytes.empty();
  flags_changed_ = false;
  return is_news ? std::optional{std::move(taken)} : std::nullopt;
}

}  // namespace layerwatt
