#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "sensors/hwmon/hwmon.hpp"
#include "sensors/sysfs.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

class RailCounter final : public Counter {
 public:
  RailCounter(const std::string& label, const fs::path& folder, int channel)
      : Counter{{.name = label,
                 .quantity = Quantity::microwatts,
                 .origin = (folder / fmt::format("curr{}_input", channel)).string(),
                 .component = Component::board,
                 .sensor = "Jetson's power monitor"},
                ReadCost::slow},
        milliamps_{info().origin},
        millivolts_{(folder / fmt::format("in{}_input", channel)).string()} {}

  std::optional<std::uint64_t> read() noexcept override {
    const auto current = milliamps_.read();
    const auto voltage = current ? millivolts_.read() : std::nullopt;
    if (!voltage) return std::nullopt;
    return *current * *voltage;
  }

 private:
  NumberFile milliamps_;
  NumberFile millivolts_;
};

void keep_if_readable(std::unique_ptr<Counter> counter, Sensors& found) {
  const auto fault = probe(*counter, "To measure, check its driver and the file's permissions.");
  if (!fault) {
    found.counters.push_back(std::move(counter));
  } else if (found.problems.empty()) {
    found.problems.push_back(*fault);
  }
}

/// Per-core counters are skipped, since their socket's counter includes them.
void add_amd_sockets(const fs::path& folder, Sensors& found) {
  constexpr std::string_view kSocket = "Esocket";
  for (const fs::path& path : list_folder(folder)) {
    const std::string file = path.string();
    const std::string label = file.ends_with("_label") ? read_line(path).value_or("") : "";
    if (!label.starts_with(kSocket)) continue;
    keep_if_readable(file_counter({.name = "package-" + label.substr(kSocket.size()),
                                   .origin = file.substr(0, file.rfind('_')) + "_input",
                                   .sensor = "RAPL through amd_energy"}),
                     found);
  }
}

/// A socket's meter includes its CPU and SysIO rails. A module's includes a socket and a GPU.
void add_grace_meter(const fs::path& folder, Sensors& sockets, Sensors& modules) {
  const std::string label = read_line(folder / "power1_oem_info").value_or("");
  const bool module = label.starts_with("Module Power Socket ");
  if (!module && !label.starts_with("Grace Power Socket ")) return;
  CounterInfo info{.name = (module ? "module-" : "grace-") + label.substr(label.rfind(' ') + 1),
                   .quantity = Quantity::microwatts,
                   .origin = (folder / "power1_average").string(),
                   .component = module ? Component::board : Component::processor,
                   .sensor = "Grace's power meter"};
  const auto window = read_number(folder / "power1_average_interval");
  if (window > 0U && window <= 60'000U) info.window = static_cast<Nanos>(*window) * kMillisecond;
  keep_if_readable(file_counter(std::move(info), ReadCost::slow), module ? modules : sockets);
}

using Rails = std::map<std::string, std::pair<fs::path, int>>;

/// Which rails include which differs between Jetson models, so only the sets that are known to add
/// up to a whole module are used.
Sensors open_jetson(const Rails& rails) {
  const std::vector<std::vector<std::string>> modules{
      {"VDD_IN"},                                     // Xavier NX, Orin NX and Orin Nano
      {"VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"},   // AGX Orin
      {"GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"},  // AGX Xavier
  };
  Sensors found;
  for (const auto& labels : modules) {
    if (!std::ranges::all_of(labels, [&](const auto& label) { return rails.contains(label); })) {
      continue;
    }
    for (const std::string& label : labels) {
      const auto& [folder, channel] = rails.at(label);
      keep_if_readable(std::make_unique<RailCounter>(label, folder, channel), found);
    }
    return found;
  }
  if (!rails.empty()) {
    found.unused.push_back({Code::unknown_power_rails});
  }
  return found;
}

}  // namespace

Sensors find_hwmon_processors(const fs::path& sysfs) {
  Sensors sockets;
  Sensors modules;
  Rails rails;
  for (const fs::path& folder : list_folder(sysfs / "class/hwmon")) {
    const auto name = read_line(folder / "name");
    if (name == "amd_energy") add_amd_sockets(folder, sockets);
    // Newer kernels move the meter's files up from the device's folder.
    add_grace_meter(read_line(folder / "power1_oem_info") ? folder : folder / "device", sockets,
                    modules);
    for (int channel = 1; name == "ina3221" && channel <= 3; ++channel) {
      if (const auto label = read_line(folder / fmt::format("in{}_label", channel))) {
        rails.emplace(*label, std::pair{folder, channel});
      }
    }
  }
  if (sockets.counters.empty() && !modules.counters.empty()) return modules;
  if (sockets.counters.empty()) sockets.add(open_jetson(rails));
  return sockets;
}

}  // namespace layerwatt
