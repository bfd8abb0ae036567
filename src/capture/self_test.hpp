// Tries an engine before any job depends on it.
#pragma once

#include <functional>
#include <layerwatt/detail/engine.hpp>

#include "schema/counts.hpp"

namespace layerwatt::capture {

/// What the engine reports of `work`, on this thread. It takes the engine's listener, so no
/// capture may be using the engine.
WorkCount count_alone(v1::detail::Engine& engine, const std::function<void()>& work);

}  // namespace layerwatt::capture
