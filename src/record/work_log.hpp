// Collects a run's counts between two writes of its file. Any thread may call any method.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "record/spin_lock.hpp"
#include "schema/counts.hpp"
#include "schema/run.hpp"

namespace layerwatt {

class WorkLog {
 public:
  /// Says that operators are counted, so that a site with no work has none.
  void declare_counted();
  void note_graph();
  void add(Site site, const WorkCount& amount) {
    const std::scoped_lock lock{lock_};
    SiteWork& sum = work_at(site);
    sum.macs += static_cast<double>(amount.macs);
    sum.elementwise += static_cast<double>(amount.elementwise);
    sum.estimated = sum.estimated || amount.estimated;
    sum.half = sum.half || amount.half;
    sum.bytes = sum.bytes.value_or(0) + static_cast<double>(amount.bytes);
  }
  void mark_incomplete(Site site);
  /// A layer keeps the largest of each figure.
  void add_bytes(LayerId layer, const Memory& memory);

  /// What was added since the last call, if anything.
  std::optional<WorkBatch> take();

 private:
  SiteWork& work_at(Site site) {
    if (sites_.size() <= site.index()) sites_.resize(site.index() + 1);
    return sites_[site.index()];
  }

  SpinLock lock_;
  std::vector<SiteWork> sites_;  // By index.
  WorkBatch batch_;              // But for its sites.
  std::vector<Memory> largest_;  // By layer.
  bool flags_changed_ = false;
};

}  // namespace layerwatt
