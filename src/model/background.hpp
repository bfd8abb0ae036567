#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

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

}  // namespace layerwatt
