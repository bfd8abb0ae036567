// Finds a thread's states, one for each open capture, and passes the engine's reports to them.
#pragma once

#include <memory>

#include "capture/thread_state.hpp"

namespace layerwatt::capture {

/// How many forks lie between the first process and this one. It is cheaper than getpid().
unsigned forks();

void add_capture(const std::shared_ptr<Capture>& capture);
void remove_capture(const Capture& capture);

/// Null if this thread has none for the capture yet.
ThreadState* find_own(const Capture& capture);
void add_own(std::shared_ptr<ThreadState> state);

/// Tells the engine what this thread's states want to hear of, taken together.
void update_watch(v1::detail::Engine& engine);

}  // namespace layerwatt::capture
