#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "base/environment.hpp"
#include "sensors/hwmon/hwmon.hpp"
#include "sensors/sysfs.hpp"
#include "sensors/visible.hpp"

namespace layerwatt {
namespace {

namespace fs = std::filesystem;

struct Card {
  fs::path folder;
  std::string address;
  std::string name;
  bool amd = false;
};

struct CardSensor {
  const char* file;
  const char* name;
};

std::vector<Card> list_cards(const fs::path& sysfs) {
  std::vector<Card> cards;
  for (const fs::path& folder : list_folder(sysfs / "class/hwmon")) {
    // This skips the i915_gtN devices, whose energy is included in their i915's.
    const auto driver = read_line(folder / "name");
    if (driver != "amdgpu" && driver != "i915" && driver != "xe") continue;
    std::error_code error;
    std::string address = fs::canonical(folder / "device", error).filename().string();
    if (address.find(':') == std::string::npos) address = folder.filename().string();
    std::string model = read_line(folder / "device/product_name").value_or("");
    if (model.empty()) model = driver == "amdgpu" ? "AMD" : "Intel";
    cards.push_back(
        {folder, address, fmt::format("gpu-{} ({})", address, model), driver == "amdgpu"});
  }
  std::ranges::sort(cards, {}, &Card::address);
  return cards;
}

/// The addresses of the GPUs that ROCm shows this process, or nothing if there is no ROCm to ask.
std::optional<std::vector<std::string>> list_rocm_visible(const fs::path& sysfs) {
  const auto nodes = list_folder(sysfs / "class/kfd/kfd/topology/nodes");
  if (nodes.empty()) return std::nullopt;
  std::vector<GpuNames> gpus;  // The address, then the UUID.
  for (const fs::path& node : nodes) {
    std::istringstream lines{File{node / "properties", O_RDONLY}.read_at(0, 8192)};
    std::map<std::string, std::uint64_t> properties;
    for (std::string key; lines >> key;) lines >> properties[key];
    if (properties["simd_count"] == 0) continue;  // A CPU, or a GPU that is closed to us.
    const std::uint64_t place = properties["location_id"];
    // Leave out the PCI function number, which differs between the partitions of one GPU.
    gpus.push_back({fmt::format("{:04x}:{:02x}:{:02x}.", properties["domain"], place >> 8U,
                                (place >> 3U) & 31U),
                    fmt::format("GPU-{:016x}", properties["unique_id"])});
  }
  const auto hip = environment_value("HIP_VISIBLE_DEVICES");
  for (const auto& list : {environment_value("ROCR_VISIBLE_DEVICES"),
                           hip ? hip : environment_value("CUDA_VISIBLE_DEVICES")}) {
    if (!list) continue;
    std::vector<GpuNames> chosen;
    for (const std::size_t index : select_visible(*list, gpus).gpus) chosen.push_back(gpus[index]);
    gpus = std::move(chosen);
  }
  std::vector<std::string> addresses(gpus.size());
  std::ranges::transform(gpus, addresses.begin(), [](const GpuNames& gpu) { return gpu.front(); });
  return addresses;
}

/// Only APUs report a northbridge voltage. The MI300A (0x74a0) is an APU that does not.
bool is_apu(const Card& card) {
  return card.amd && (read_line(card.folder / "in1_label") == "vddnb" ||
                      read_line(card.folder / "device/device") == "0x74a0");
}

DeviceState state_of(const Card& card) {
  DeviceState state{.name = card.name,
                    .device = card.address,
                    .memory_bytes = read_number(card.folder / "device/mem_info_vram_total"),
                    .used_bytes = read_number(card.folder / "device/mem_info_vram_used")};
  if (const auto percent = read_number(card.folder / "device/gpu_busy_percent")) {
    state.utilisation = static_cast<double>(*percent) / 100;
  }
  const auto limit = read_number(card.folder / (card.amd ? "power1_cap" : "power1_max"));
  if (limit > 0U) state.limit_watts = static_cast<double>(*limit) / 1e6;
  return state;
}

/// Opens only the first sensor that works, since an Intel card's second counter is included in its
/// first.
void open_card(const Card& card, Sensors& found) {
  constexpr std::array<CardSensor, 2> kAmd{
      {{"power1_average", "amdgpu's average power"}, {"power1_input", "amdgpu's instant power"}}};
  constexpr std::array<CardSensor, 2> kIntel{
      {{"energy1_input", "the Intel GPU's energy counter"},
       {"energy2_input", "the Intel GPU's package counter"}}};
  std::optional<Diagnostic> first_fault;
  for (const CardSensor& sensor : card.amd ? kAmd : kIntel) {
    auto counter =
        file_counter({.name = card.name,
                      .quantity = card.amd ? Quantity::microwatts : Quantity::microjoules,
                      .origin = (card.folder / sensor.file).string(),
                      .component = Component::gpu,
                      .sensor = sensor.name,
                      .device = card.address},
                     ReadCost::slow);
    const auto fault = probe(*counter, "To measure it, check its driver, and that it is awake.");
    if (!fault) {
      found.counters.push_back(std::move(counter));
      return;
    }
    if (!first_fault) first_fault = fault;
  }
  if (first_fault) found.remarks.push_back({Code::gpu_unreadable, card.name, *first_fault});
}

}  // namespace

Sensors find_hwmon_gpus(const fs::path& sysfs) {
  Sensors found;
  const auto visible = list_rocm_visible(sysfs);
  for (const Card& card : list_cards(sysfs)) {
    const auto is_card = [&](const std::string& start) { return card.address.starts_with(start); };
    if (card.amd && visible && std::ranges::none_of(*visible, is_card)) {
      found.unused.push_back({Code::gpu_hidden, card.name});
      continue;
    }
    found.gpus.push_back(state_of(card));
    if (is_apu(card)) {
      found.unused.push_back({Code::gpu_in_package, card.name});
    } else {
      open_card(card, found);
    }
  }
  return found;
}

}  // namespace layerwatt
