// Collects a run's counts between two writes of its file. Any thread may call any method.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "model/counts.hpp"
#include "model/run.hpp"
#include "record/spin_lock.hpp"

namespace layerwatt {

class WorkLog {
 public:
  /// Says that operators are counted, so that a site with no work has none.
  void declare_counted();
  void note_graph();
  void add(Site site, const Amount& amount) {
    const std::scoped_lock lock{lock_};
    SiteWork& sum = work_at(site);
    sum.macs += static_cast<double>(amount.macs);
    sum.elementwise += static_cast<double>(amount.elementwise);
    sum.estimated = sum.estimated || amount.estimated;
  }
  void mark_incomplete(Site site);
  /// A layer keeps the largest of each figure.
  void add_bytes(LayerId layer, const Memory& memory);

  /// What was added since the last call, if anything.
  std::optional<WorkBatch> take();

 private:
  SiteWork& work_at(Site site) {
    if (places_.size() <= site.index()) places_.resize(site.index() + 1);
    std::uint32_t& place = places_[site.index()];
    if (place >= batch_.sites.size() || batch_.sites[place].site != site) {
      place = static_cast<std::uint32_t>(batch_.sites.size());
      batch_.sites.push_back({site});
    }
    return batch_.sites[place];
  }

  SpinLock lock_;
  WorkBatch batch_;
  std::vector<std::uint32_t> places_;  // In the batch, by site. Those of earlier batches are stale.
  std::vector<Memory> largest_;        // By layer.
  bool flags_changed_ = false;
};

}  // namespace layerwatt
