#pragma once

#include <memory>

#include "sensors/counter.hpp"

namespace layerwatt {

/// The process's CPU time, less that of the thread that reads it. It shows when the process is
/// idle, and it is the basis of the estimate where there is no energy counter.
std::unique_ptr<Counter> cpu_time_counter();

}  // namespace layerwatt
