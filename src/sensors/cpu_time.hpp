// CPU time as a counter, from which energy can be estimated.
#pragma once

#include <memory>

#include "sensors/counter.hpp"

namespace layerwatt {

/// The process's CPU time, less that of the thread that reads it. It shows when the process is
/// idle, and it is the basis of the estimate where there is no energy counter.
std::unique_ptr<Counter> cpu_time_counter();

/// Excludes the calling thread's CPU time so far from what `cpu_time_counter` reports.
void discount_this_thread();

/// The CPU time of this process's descendants, living or reaped.
std::unique_ptr<Counter> descendants_cpu_time_counter();

}  // namespace layerwatt
