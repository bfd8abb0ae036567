#include "sensors/inherited_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "sensors/platform.hpp"

namespace layerwatt {
namespace {

// Entries of "PID DESCRIPTOR DEVICE INODE EVENT ORIGIN", each ended by a semicolon.
constexpr const char* kInheritedVariable = "LAYERWATT_COUNTERS";
constexpr int kLowestDescriptor = 100;  // Clear of those that shell scripts use.

struct Identity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t event = 0;  ///< All of perf's events share one inode.

  /// Checks that the descriptor is still this file, since its number may have been reused.
  [[nodiscard]] bool matches(int descriptor) const {
    struct stat status{};
    if (::fstat(descriptor, &status) != 0) return false;
    if (status.st_dev != device || status.st_ino != inode) return false;
    return event == 0 || platform::perf_event_id(descriptor) == event;
  }
};

File find_inherited_file(const std::string& wanted) {
  const char* list = std::getenv(kInheritedVariable);
  std::istringstream entries{list == nullptr ? "" : list};
  entries.imbue(std::locale::classic());
  int process = 0;
  int descriptor = 0;
  Identity identity;
  std::string origin;
  while (entries >> process >> descriptor >> identity.device >> identity.inode >> identity.event &&
         std::getline(entries >> std::ws, origin, ';')) {
    if (origin != wanted) continue;
    if (identity.matches(descriptor)) return File{::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)};
    File copy = platform::copy_descriptor(process, descriptor);
    if (identity.matches(copy.descriptor())) return copy;
  }
  return {};
}

}  // namespace

void pass_to_descendants(const Sensors& sensors) {
  std::string list;
  for (const auto& counter : sensors.counters) {
    if (counter->file() == nullptr) continue;
    const int kept = ::fcntl(counter->file()->descriptor(), F_DUPFD, kLowestDescriptor);
    struct stat status{};
    if (::fstat(kept, &status) != 0) continue;
    list += fmt::format("{} {} {} {} {} {};", ::getpid(), kept, status.st_dev, status.st_ino,
                        platform::perf_event_id(kept).value_or(0), counter->info().origin);
  }
  if (list.empty()) return;
  ::setenv(kInheritedVariable, list.c_str(), 1);
  platform::allow_descendants_to_copy();
}

File take_inherited_file(const std::string& origin) {
  const int error = errno;
  File file = find_inherited_file(origin);
  errno = error;
  return file;
}

std::string_view permission_remedy() {
  if (std::getenv(kInheritedVariable) != nullptr) {
    return "`sudo layerwatt run` did not reach this process with it. Unset LAYERWATT_SYSFS, and "
           "start this process without a launcher that closes descriptors.";
  }
  return "Linux keeps RAPL for root. To measure, start the job with `sudo layerwatt run -- "
         "COMMAND`, which runs it as you, or have an administrator let a trusted group read it "
         "(never all users).";
}

}  // namespace layerwatt
