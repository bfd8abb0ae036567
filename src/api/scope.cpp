#include <new>

#include "api/observed_thread.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::v1 {
namespace detail {

/// A thread's track into one session, for as long as it has a scope open there. It needs no
/// destructor, so that a thread's first scope allocates nothing either.
struct ThreadTrack {
  Track& track() { return *std::launder(reinterpret_cast<Track*>(storage.data())); }

  Core* core = nullptr;
  std::size_t open = 0;
  alignas(Track) std::array<std::byte, sizeof(Track)> storage{};
};

namespace {

constinit thread_local std::array<ThreadTrack, 8> thread_tracks;

/// Null if the thread has scopes open in too many sessions.
ThreadTrack* track_into(Core& core) noexcept {
  ThreadTrack* spare = nullptr;
  for (ThreadTrack& one : thread_tracks) {
    if (one.core == &core) return &one;
    if (spare == nullptr && one.core == nullptr) spare = &one;
  }
  if (spare == nullptr) return nullptr;
  spare->core = &core;
  new (spare->storage.data()) Track{core.session().recorder()};
  return spare;
}

}  // namespace
}  // namespace detail

static_assert(kPhases[static_cast<int>(Phase::backward)] == layerwatt::Phase::backward &&
              kPhases[static_cast<int>(Phase::recompute)] == layerwatt::Phase::recompute);

Scope::Scope(Layer layer, Phase phase, std::optional<std::uint64_t> macs) noexcept {
  detail::LayerRecord* const record = layer.record_;
  const auto index = static_cast<std::size_t>(phase);
  if (record == nullptr || index >= kPhases.size() || !record->core->recording()) return;
  if (macs) {
    record->work[index].known.store(true, std::memory_order_relaxed);
    record->work[index].macs.fetch_add(static_cast<double>(*macs), std::memory_order_relaxed);
  }
  enter(*record->core, Site{record->id, kPhases[index]}.index(), record);
}

Scope::Scope(Session& session, Activity activity) noexcept {
  constexpr std::array<Site, 3> kSites{layerwatt::Activity::input, layerwatt::Activity::loss,
                                       layerwatt::Activity::optimizer};
  const auto index = static_cast<std::size_t>(activity);
  if (index >= kSites.size() || !session.core_->recording()) return;
  enter(*session.core_, kSites[index].index(), nullptr);
  if (activity == Activity::optimizer) session.core_->note_update();
}

inline void Scope::enter(detail::Core& core, std::uint32_t site,
                         detail::LayerRecord* layer) noexcept {
  observed_ = detail::thread_observer != nullptr && enter_observed(core, Site::at(site), layer);
  if (observed_) return;
  const Stopwatch stopwatch{*core.session().recorder().own_time_estimate()};
  track_ = detail::track_into(core);
  if (track_ == nullptr) return;
  ++track_->open;
  track_->track().enter(Site::at(site));
}

Scope::~Scope() {
  if (track_ != nullptr) {
    const Stopwatch stopwatch{*track_->core->session().recorder().own_time_estimate()};
    track_->track().exit();
    if (--track_->open == 0) track_->core = nullptr;
  } else if (observed_) {
    detail::leave_observed();
  }
}

}  // namespace layerwatt::v1
