#include "sensors/visible.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

namespace layerwatt {
namespace {

std::optional<std::size_t> find_by_uuid(std::string_view uuid, std::span<const GpuNames> gpus) {
  // Older drivers name a slice MIG-GPU-<uuid>/<instance>/<compute instance>.
  if (uuid.starts_with("MIG-GPU-")) uuid = uuid.substr(4, uuid.find('/') - 4);
  std::optional<std::size_t> found;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    const auto matches = [&](const std::string& name) { return name.starts_with(uuid); };
    if (std::ranges::none_of(gpus[gpu], matches)) continue;
    if (found) return std::nullopt;
    found = gpu;
  }
  return found;
}

}  // namespace

Visible select_visible(std::string_view list, std::span<const GpuNames> gpus) {
  Visible visible;
  while (!list.empty()) {
    std::string_view entry = list.substr(0, list.find(','));
    list.remove_prefix(std::min(entry.size() + 1, list.size()));
    entry.remove_prefix(std::min(entry.find_first_not_of(" +"), entry.size()));
    entry = entry.substr(0, entry.find(' '));
    std::optional<std::size_t> gpu;
    std::size_t index = 0;
    if (entry.starts_with("GPU-") || entry.starts_with("MIG-")) {
      gpu = find_by_uuid(entry, gpus);
    } else if (std::from_chars(entry.data(), entry.data() + entry.size(), index).ec ==
                   std::errc{} &&
               index < gpus.size()) {
      gpu = index;
      visible.by_index = true;
    }
    if (!gpu) break;
    if (std::ranges::count(visible.gpus, *gpu) == 0) visible.gpus.push_back(*gpu);
  }
  return visible;
}

}  // namespace layerwatt
