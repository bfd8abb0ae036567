#include "sensors/powercap.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <map>

#include "model/error.hpp"
#include "model/file.hpp"
#include "model/text.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

class PowercapCounter final : public Counter {
 public:
  using Counter::Counter;

  std::optional<std::uint64_t> read() noexcept override {
    // A file that was removed or replaced stays readable through its old descriptor.
    struct stat status{};
    if (!file_ || ::fstat(file_.descriptor(), &status) != 0 || status.st_nlink == 0) {
      file_ = File{::open(info().origin.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
      if (!file_) return std::nullopt;
    }
    std::array<char, 32> buffer{};
    const ssize_t size = ::pread(file_.descriptor(), buffer.data(), buffer.size(), 0);
    if (size < 0) {
      file_ = File{};
      return std::nullopt;
    }
    std::string_view text{buffer.data(), static_cast<std::size_t>(size)};
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    errno = EBADMSG;
    return parse_number<std::uint64_t>(text.substr(0, text.find_first_of(" \r\n")));
  }

 private:
  File file_;
};

/// Zone folders by their id, such as "intel-rapl:0:1". The class folder lists every zone side by
/// side; a tree without it still has them nested under devices.
std::map<std::string, fs::path> list_zones(const fs::path& sysfs) {
  std::map<std::string, fs::path> zones;
  std::vector<std::pair<fs::path, int>> folders{{sysfs / "devices/virtual/powercap", 3},
                                                {sysfs / "class/powercap", 3}};
  while (!folders.empty()) {
    const auto [folder, levels] = folders.back();
    folders.pop_back();
    std::error_code error;
    for (fs::directory_iterator entry{folder, error}; !error && entry != fs::directory_iterator{};
         entry.increment(error)) {
      const std::string id = entry->path().filename().string();
      if (!id.starts_with("intel-rapl")) continue;
      if (id.find(':') != std::string::npos) zones.emplace(id, entry->path());
      if (levels > 1) folders.emplace_back(entry->path(), levels - 1);
    }
  }
  return zones;
}

/// Every route to each domain, the MSR driver's before the MMIO driver's. `core` and `uncore` lie
/// inside their package and are left out.
std::map<std::string, std::vector<fs::path>> list_domains(const fs::path& sysfs) {
  const auto zones = list_zones(sysfs);
  std::map<std::string, std::vector<fs::path>> domains;
  for (const auto& [id, folder] : zones) {
    std::string name = read_line(folder / "name").value_or("");
    if (name == "dram") {
      const auto parent = zones.find(id.substr(0, id.rfind(':')));
      if (parent != zones.end()) {
        name.insert(0, read_line(parent->second / "name").value_or("") + "/");
      }
    } else if (!name.starts_with("package") && !name.starts_with("psys")) {
      continue;
    }
    auto& routes = domains[name];
    routes.insert(id.starts_with("intel-rapl:") ? routes.begin() : routes.end(), folder);
  }
  // The MMIO driver names a package whole even where the MSR driver lists its dies.
  std::erase_if(domains, [&](const auto& domain) {
    const std::string& name = domain.first;
    const std::size_t end = std::min(name.find('/'), name.size());
    return domains.contains(name.substr(0, end) + "-die-0" + name.substr(end));
  });
  return domains;
}

std::unique_ptr<Counter> open_zone(const std::string& name, const fs::path& folder) {
  CounterInfo info{.name = name, .origin = (folder / "energy_uj").string()};
  info.range = parse_number<std::uint64_t>(read_line(folder / "max_energy_range_uj").value_or(""));
  if (info.range == 0U) info.range.reset();
  if (name.ends_with("dram")) info.part = Part::memory;
  if (name.starts_with("psys")) info.part = Part::board;
  // Intel counts each die apart, while some kernels list AMD's one counter once per die.
  const std::size_t die = name.find("-die-");
  if (die != std::string::npos && !name.ends_with("dram")) info.twin_group = name.substr(0, die);
  return std::make_unique<PowercapCounter>(std::move(info));
}

std::string explain(const std::string& path, int error) {
  const bool denied = error == EACCES || error == EPERM;
  return file_error("read", path,
                    error == EBADMSG ? "it does not hold a number" : describe_errno(error),
                    denied ? "Linux keeps RAPL for root. To measure, have an administrator let a "
                             "trusted group read this file (never all users)."
                           : "To measure, check that the intel_rapl_msr driver works.")
      .what();
}

}  // namespace

fs::path sysfs_root() {
  const char* root = std::getenv("LAYERWATT_SYSFS");
  if (root == nullptr || *root == '\0') return "/sys";
  std::error_code error;
  const fs::path absolute = fs::absolute(root, error);  // The job may change directory.
  return error ? fs::path{root} : absolute;
}

Sensors find_powercap(const fs::path& sysfs) {
  Sensors packages;
  Sensors platform;
  bool has_package = false;
  std::string problem;
  for (const auto& [name, routes] : list_domains(sysfs)) {
    const bool is_platform = name.starts_with("psys");
    std::string failure;
    for (const fs::path& folder : routes) {
      auto counter = open_zone(name, folder);
      // The second try gets past a file caught in the middle of being rewritten.
      if (counter->read() || (::usleep(2000) == 0 && counter->read())) {
        (is_platform ? platform : packages).counters.push_back(std::move(counter));
        has_package = has_package || (!is_platform && !name.ends_with("dram"));
        failure.clear();
        break;
      }
      if (failure.empty()) failure = explain(counter->info().origin, errno);
    }
    if (problem.empty() && !(is_platform && has_package)) problem = failure;
  }
  if (has_package) {
    if (!problem.empty()) packages.problems.push_back(problem + " The totals leave this zone out.");
    return packages;
  }
  if (!platform.counters.empty()) return platform;
  if (problem.empty()) {
    problem = fmt::format(
        "No energy counter under {}. To measure, run on a host with RAPL; in a container, mount "
        "the "
        "host's /sys and name it in LAYERWATT_SYSFS.",
        printable((sysfs / "class/powercap").string()));
  }
  platform.problems.push_back(problem + " Energy is an estimate from CPU time.");
  return platform;
}

}  // namespace layerwatt
