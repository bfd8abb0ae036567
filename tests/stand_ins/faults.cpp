// Preloaded into a job, it makes the machine misbehave for as long as a file exists.
//
//   $FAULTS/full    Runs' files take no more bytes, after half of the first write.
//   $FAULTS/clock   The wall clock is set back by as many seconds as this file has bytes.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <string_view>

namespace {

std::optional<off_t> size_of_fault(const char* name) {
  const char* const folder = std::getenv("FAULTS");
  if (folder == nullptr) return std::nullopt;
  const int error = errno;
  std::array<char, 4096> path{};
  static_cast<void>(std::snprintf(path.data(), path.size(), "%s/%s", folder, name));
  struct stat status{};
  const bool exists = ::stat(path.data(), &status) == 0;
  errno = error;
  return exists ? std::optional{status.st_size} : std::nullopt;
}

bool is_run(int descriptor) {
  std::array<char, 4096> path{};
  std::array<char, 64> link{};
  static_cast<void>(std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor));
  return ::readlink(link.data(), path.data(), path.size() - 1) > 0 &&
         std::string_view{path.data()}.ends_with(".lwr");
}

template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  static auto* const next = real<decltype(pwrite)>("pwrite");
  static std::atomic<bool> was_full = false;
  if (!is_run(descriptor)) return next(descriptor, bytes, count, offset);
  const bool is_full = size_of_fault("full").has_value();
  if (was_full.exchange(is_full) && is_full) {
    errno = ENOSPC;
    return -1;
  }
  return next(descriptor, bytes, is_full ? count / 2 : count, offset);
}

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static auto* const next = real<int(clockid_t, timespec*)>("clock_gettime");
  const int result = next(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec -= size_of_fault("clock").value_or(0);
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
