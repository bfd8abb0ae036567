// Which GPUs CUDA_VISIBLE_DEVICES leaves to a process.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace layerwatt {

/// The names that can select a GPU: its UUID and those of its MIG slices.
using GpuNames = std::vector<std::string>;

struct Visible {
  std::vector<std::size_t> gpus;  ///< In the list's order.
  bool by_index = false;          ///< Whether the answer rests on the order of the GPUs.
};

/// The GPUs that a list such as CUDA_VISIBLE_DEVICES names, by index or by the start of a UUID. As
/// in CUDA, an entry that names none, or several, ends the list.
Visible select_visible(std::string_view list, std::span<const GpuNames> gpus);

}  // namespace layerwatt
