#include "record/origins.hpp"

#include <algorithm>

namespace layerwatt {

Origins::CallId Origins::owner(Sequence node) const {
  // Autograd runs the newest node first, so the answer is mostly at or just before the last one.
  CallId low = last_found_;
  for (int step = 0; step < 4 && find(low) != nullptr && at(low).begin > node; ++step) --low;
  const bool is_found = find(low) != nullptr && at(low).begin <= node &&
                        (low + 1 == end_ || at(low + 1).begin > node);
  last_found_ = low = is_found ? low : latest_before(node);
  for (const Call* call = find(low); call != nullptr; call = find(low)) {
    if (node < call->end) return low;
    low = call->parent;
  }
  return kNoCall;
}

Origins::CallId Origins::latest_before(Sequence node) const {
  // The node is most likely a recent one, so the search widens from the end.
  CallId low = end_;
  CallId high = end_;
  for (CallId reach = 64; low == high || at(low).begin > node; reach *= 4) {
    if (low == first_) return kNoCall;
    high = low;
    low -= std::min(reach, low - first_);
  }
  while (high - low > 1) {
    const CallId middle = low + ((high - low) / 2);
    (at(middle).begin <= node ? low : high) = middle;
  }
  return low;
}

bool Origins::forgotten(Sequence node) const {
  return end_ - first_ + 1 >= capacity_ && first_ > 0 && node < at(first_).begin;
}

}  // namespace layerwatt
