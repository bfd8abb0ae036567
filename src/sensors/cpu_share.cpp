#include "sensors/cpu_share.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <sstream>

#include "model/file.hpp"
#include "model/text.hpp"

namespace layerwatt {
namespace {

/// The size of a list such as "0-3,8".
double count_cpus(const std::string& list) {
  double count = 0;
  std::istringstream parts{list};
  for (std::string part; std::getline(parts, part, ',');) {
    const std::size_t dash = part.find('-');
    const auto first = parse_number<double>(part.substr(0, dash));
    const auto last =
        dash == std::string::npos ? first : parse_number<double>(part.substr(dash + 1));
    if (first && last) count += *last - *first + 1;
  }
  return count;
}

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

std::optional<std::string> cpu_share_warning(const std::filesystem::path& sysfs) {
  const double host = count_cpus(read_line(sysfs / "devices/system/cpu/online").value_or(""));
  double ours = quota_cpus(sysfs / "fs/cgroup").value_or(host);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    ours = std::min<double>(ours, CPU_COUNT(&allowed));
  }
  if (ours >= host) return std::nullopt;
  return fmt::format(
      "This job may use {:g} of the host's {:g} CPUs, but the counters cover the whole package, so "
      "other tenants' energy is included. Use an otherwise idle host for figures to publish.",
      ours, host);
}

}  // namespace layerwatt
