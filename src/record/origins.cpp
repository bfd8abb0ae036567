#include "record/origins.hpp"

#include <algorithm>

namespace layerwatt {

Origins::CallId Origins::open(Site site, CallId parent, Sequence next) {
  if (!calls_.empty() && next < calls_.back().begin) {  // A new thread took an old one's place.
    first_ += calls_.size();
    calls_.clear();
  }
  if (calls_.size() == capacity_) {
    calls_.pop_front();
    ++first_;
  }
  calls_.push_back({next, kOpen, parent, site});
  return first_ + calls_.size() - 1;
}

void Origins::close(CallId id, Sequence next) {
  if (find(id) == nullptr) return;
  Call& call = calls_[id - first_];
  call.end = next;
  if (call.begin == next && &call == &calls_.back()) calls_.pop_back();  // It made no node.
}

const Origins::Call* Origins::find(CallId id) const {
  return id >= first_ && id - first_ < calls_.size() ? &calls_[id - first_] : nullptr;
}

Origins::CallId Origins::owner(Sequence node) const {
  const auto after = std::ranges::upper_bound(calls_, node, {}, &Call::begin);
  if (after == calls_.begin()) return kNoCall;
  CallId id = first_ + static_cast<CallId>(after - calls_.begin()) - 1;
  for (const Call* call = find(id); call != nullptr; call = find(id)) {
    if (node < call->end) return id;
    id = call->parent;
  }
  return kNoCall;
}

bool Origins::forgotten(Sequence node) const {
  return calls_.size() + 1 >= capacity_ && first_ > 0 && node < calls_.front().begin;
}

Origins Origins::since(CallId id) const {
  Origins copy{capacity_};
  copy.first_ = id;
  if (find(id) != nullptr) {
    copy.calls_.assign(calls_.begin() + static_cast<std::ptrdiff_t>(id - first_), calls_.end());
  }
  return copy;
}

}  // namespace layerwatt
