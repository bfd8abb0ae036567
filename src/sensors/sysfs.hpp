// Reading the kernel's small files.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "sensors/counter.hpp"

namespace layerwatt {

/// LAYERWATT_SYSFS, or /sys.
std::filesystem::path sysfs_root();

/// A file that holds one number, which is read again and again.
class NumberFile {
 public:
  explicit NumberFile(std::string path);

  /// A failure leaves errno set, to EBADMSG if there is no number.
  std::optional<std::uint64_t> read() noexcept;
  [[nodiscard]] const File& file() const { return file_; }

 private:
  std::string path_;
  File file_;
  bool inherited_ = false;  // If so, it cannot be reopened.
};

/// Reads the file that `info.origin` names.
std::unique_ptr<Counter> file_counter(CounterInfo info, ReadCost cost = ReadCost::slight);

/// Tries to read a new counter. On failure it returns why, with `remedy` unless the cause is
/// missing permission.
std::optional<Diagnostic> probe(Counter& counter, std::string_view remedy);

std::optional<std::uint64_t> read_number(const std::filesystem::path& path);
/// A folder's entries, with "hwmon2" before "hwmon10". Empty if it cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);
/// The CPUs in a file that holds a list such as "0-3,8".
std::vector<int> read_cpu_list(const std::filesystem::path& path);

}  // namespace layerwatt
