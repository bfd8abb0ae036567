#include "record/origins.hpp"

#include <algorithm>

namespace layerwatt {

Origins::CallId Origins::owner(Sequence node) const {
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
  for (const Call* call = find(low); call != nullptr; call = find(low)) {
    if (node < call->end) return low;
    low = call->parent;
  }
  return kNoCall;
}

bool Origins::forgotten(Sequence node) const {
  return end_ - first_ + 1 >= capacity_ && first_ > 0 && node < at(first_).begin;
}

}  // namespace layerwatt
