// What sessions and scopes ask of the calling thread's observer, if it follows their session.
#pragma once

#include <layerwatt/detail/observer.hpp>

#include "api/core.hpp"

namespace layerwatt::v1::detail {

/// Set while the thread has an observer, or serves one.
inline constinit thread_local Observer::State* thread_observer = nullptr;

/// False if the thread's observer follows another session. `layer` is null for an activity.
bool enter_observed(const Core& core, Site site, LayerRecord* layer) noexcept;
void leave_observed() noexcept;
/// Ends whatever spans were inferred.
void settle_observed(const Core& core) noexcept;

}  // namespace layerwatt::v1::detail
