#include "sensors/rapl/perf.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sensors/inherited_files.hpp"
#include "sensors/platform.hpp"
#include "sensors/sysfs.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

class PerfCounter final : public Counter {
 public:
  PerfCounter(CounterInfo about, File event, double joules_per_count)
      : Counter{std::move(about)}, event_{std::move(event)}, scale_{joules_per_count * 1e6} {}

  std::optional<std::uint64_t> read() noexcept override {
    std::uint64_t count = 0;
    if (::read(event_.descriptor(), &count, sizeof count) != sizeof count) return std::nullopt;
    // In units of 2^-32 J the count wraps within months. Unsigned subtraction handles the wrap.
    microjoules_ += static_cast<long double>(count - std::exchange(count_, count)) * scale_;
    return static_cast<std::uint64_t>(microjoules_);
  }
  [[nodiscard]] const File* file() const override { return &event_; }

 private:
  File event_;
  double scale_;
  std::uint64_t count_ = 0;
  long double microjoules_ = 0;
};

struct PowerEvent {
  const char* name;
  Component component;
};

/// The CPUs to count on, by the name of what each covers. Only Intel counts each die apart: some
/// kernels list AMD's one counter once per die.
std::map<std::string, int> list_packages(const fs::path& sysfs, const fs::path& unit) {
  const bool intel = read_line(sysfs / "devices/system/cpu/modalias")
                         .value_or("")
                         .starts_with("cpu:type:x86,ven0000");
  std::map<std::uint64_t, std::vector<int>> dies;
  for (const int cpu : read_cpu_list(unit / "cpumask")) {
    const fs::path topology = sysfs / fmt::format("devices/system/cpu/cpu{}/topology", cpu);
    dies[read_number(topology / "physical_package_id").value_or(cpu)].push_back(cpu);
  }
  std::map<std::string, int> packages;
  for (const auto& [package, cpus] : dies) {
    const bool apart = intel && cpus.size() > 1;
    for (std::size_t die = 0; die < cpus.size(); ++die) {
      packages.emplace(
          fmt::format("package-{}{}", package, apart ? fmt::format("-die-{}", die) : ""),
          cpus[die]);
    }
  }
  return packages;
}

void open_event(const fs::path& unit, const PowerEvent& event, const std::string& name, int cpu,
                Sensors& found) {
  const std::string path = (unit / "events" / event.name).string();
  const std::string text = read_line(path).value_or("");
  const auto type = read_number(unit / "type");
  const auto scale = parse_number<double>(read_line(path + ".scale").value_or(""));
  if (!text.starts_with("event=") || !type || !(scale > 0.0)) return;
  const std::uint64_t config = std::strtoull(&text[text.find('=') + 1], nullptr, 0);
  const std::string origin = fmt::format("{} on CPU {}", path, cpu);
  File file = platform::open_perf_event(static_cast<std::uint32_t>(*type), config, cpu);
  if (!file) file = take_inherited_file(origin);
  if (file) {
    found.counters.push_back(
        std::make_unique<PerfCounter>(CounterInfo{.name = name,
                                                  .origin = origin,
                                                  .component = event.component,
                                                  .sensor = "RAPL through perf"},
                                      std::move(file), *scale));
  } else if (found.problems.empty()) {
    const int error = errno;
    const bool denied = error == EACCES || error == EPERM;
    found.problems.push_back(
        {Code::perf_counter_unreadable, printable(origin), describe_errno(error),
         denied ? permission_remedy() : "To measure, check that the rapl driver works."});
  }
}

}  // namespace

Sensors find_perf_power(const fs::path& sysfs) {
  const fs::path unit = sysfs / "bus/event_source/devices/power";
  const auto packages = list_packages(sysfs, unit);
  Sensors found;
  for (const auto& [name, cpu] : packages) {
    const std::size_t before = found.counters.size();
    open_event(unit, {"energy-pkg", Component::processor}, name, cpu, found);
    if (found.counters.size() == before) continue;
    open_event(unit, {"energy-ram", Component::memory}, name + "/dram", cpu, found);
  }
  if (found.counters.empty() && !packages.empty()) {
    open_event(unit, {"energy-psys", Component::board}, "psys", packages.begin()->second, found);
  }
  return found;
}

}  // namespace layerwatt
