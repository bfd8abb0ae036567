#include "sensors/rapl/powercap.hpp"

#include <algorithm>
#include <map>

#include "sensors/sysfs.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

/// Zone folders by their id, such as "intel-rapl:0:1". The class folder lists every zone side by
/// side; a tree without it still has them nested under devices.
std::map<std::string, fs::path> list_zones(const fs::path& sysfs) {
  std::map<std::string, fs::path> zones;
  std::vector<std::pair<fs::path, int>> folders{{sysfs / "devices/virtual/powercap", 3},
                                                {sysfs / "class/powercap", 3}};
  while (!folders.empty()) {
    const auto [folder, levels] = folders.back();
    folders.pop_back();
    for (const fs::path& entry : list_folder(folder)) {
      const std::string id = entry.filename().string();
      if (!id.starts_with("intel-rapl")) continue;
      if (id.find(':') != std::string::npos) zones.emplace(id, entry);
      if (levels > 1) folders.emplace_back(entry, levels - 1);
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
  info.range = read_number(folder / "max_energy_range_uj");
  if (info.range == 0U) info.range.reset();
  if (name.ends_with("dram")) info.component = Component::memory;
  if (name.starts_with("psys")) info.component = Component::board;
  // Intel counts each die apart, while some kernels list AMD's one counter once per die.
  const std::size_t die = name.find("-die-");
  if (die != std::string::npos && !name.ends_with("dram")) info.twin_group = name.substr(0, die);
  return file_counter(std::move(info));
}

}  // namespace

Sensors find_powercap(const fs::path& sysfs) {
  Sensors packages;
  Sensors platform;
  bool has_package = false;
  std::optional<Diagnostic> problem;
  for (const auto& [name, routes] : list_domains(sysfs)) {
    const bool is_platform = name.starts_with("psys");
    std::optional<Diagnostic> failure;
    for (const fs::path& folder : routes) {
      auto counter = open_zone(name, folder);
      const auto fault = probe(*counter, "To measure, check that the intel_rapl_msr driver works.");
      if (!fault) {
        (is_platform ? platform : packages).counters.push_back(std::move(counter));
        has_package = has_package || (!is_platform && !name.ends_with("dram"));
        failure.reset();
        break;
      }
      if (!failure) failure = fault;
    }
    if (!problem && !(is_platform && has_package)) problem = failure;
  }
  if (has_package) {
    if (problem) packages.problems.push_back({Code::zone_left_out, *problem});
    return packages;
  }
  if (platform.counters.empty() && problem) platform.problems.push_back(*problem);
  return platform;
}

}  // namespace layerwatt
