// Starts the profiler's background threads, and reads their CPU time.
#pragma once

#include <pthread.h>

#include <csignal>
#include <ctime>
#include <thread>
#include <utility>

#include "base/time.hpp"

namespace layerwatt {

/// Starts a named thread with every signal blocked, so that the job's signals reach the job.
template <typename Work>
std::thread start_background(const char* name, Work work) {
  struct BlockedSignals {
    sigset_t before{};
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  };
  const BlockedSignals blocked;
  return std::thread{[name, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    work();
  }};
}

/// The CPU time that a running thread has used.
inline Nanos thread_cpu_time(pthread_t thread) {
  clockid_t clock{};
  timespec time{};
  if (pthread_getcpuclockid(thread, &clock) == 0) clock_gettime(clock, &time);
  return (time.tv_sec * kSecond) + time.tv_nsec;
}

}  // namespace layerwatt
