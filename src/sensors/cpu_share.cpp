#include "sensors/cpu_share.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/text.hpp"
#include "sensors/platform.hpp"
#include "sensors/sysfs.hpp"

namespace layerwatt {
namespace {

std::optional<double> quota_cpus(const std::filesystem::path& cgroup) {
  const std::string version1 = read_line(cgroup / "cpu/cpu.cfs_quota_us").value_or("") + " " +
                               read_line(cgroup / "cpu/cpu.cfs_period_us").value_or("");
  const std::string text = read_line(cgroup / "cpu.max").value_or(version1);
  const auto quota = parse_number<double>(text.substr(0, text.find(' ')));
  const auto period = parse_number<double>(text.substr(text.find(' ') + 1));
  if (!quota || !period || *quota <= 0 || *period <= 0) return std::nullopt;
  return *quota / *period;
}

}  // namespace

std::optional<Diagnostic> cpu_share_warning(const std::filesystem::path& sysfs) {
  const auto host = static_cast<double>(read_cpu_list(sysfs / "devices/system/cpu/online").size());
  double ours = quota_cpus(sysfs / "fs/cgroup").value_or(host);
  if (const auto allowed = platform::allowed_cpus()) ours = std::min<double>(ours, *allowed);
  if (ours >= host) return std::nullopt;
  return Diagnostic{Code::host_shared, ours, host};
}

}  // namespace layerwatt
