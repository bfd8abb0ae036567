#include "profile/chip.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

// Work that takes this many times what the roofline allows is held up by something else.
constexpr double kOverheadFactor = 5;

/// From NVIDIA's datasheets: dense TFLOP/s, and GB/s.
struct Gpu {
  std::string_view name;
  double single;
  double tf32;
  double half;
  double bandwidth;
};

// The first whose words are in the product's name applies.
constexpr auto kGpus = std::to_array<Gpu>({{"B200", 75, 1125, 2250, 7700},
                                           {"H200 NVL", 60, 418, 835, 4800},
                                           {"H200", 67, 494, 989, 4800},
                                           {"H100 PCIe", 51, 378, 756, 2000},
                                           {"H100 NVL", 60, 418, 835, 3900},
                                           {"H100", 67, 494, 989, 3350},
                                           {"A100 SXM4 80GB", 19.5, 156, 312, 2039},
                                           {"A100 80GB", 19.5, 156, 312, 1935},
                                           {"A100", 19.5, 156, 312, 1555},
                                           {"L40S", 91.6, 183, 362, 864},
                                           {"L4", 30.3, 60, 121, 300},
                                           {"A40", 37.4, 74.8, 149.7, 696},
                                           {"A10", 31.2, 62.5, 125, 600},
                                           {"T4", 8.1, 8.1, 65, 320},
                                           {"V100 SXM2", 15.7, 15.7, 125, 900},
                                           {"V100 PCIE", 14, 14, 112, 900},
                                           {"RTX 4090", 82.6, 82.6, 165.2, 1008},
                                           {"RTX 3090", 35.6, 35.6, 71, 936}});
// A part of a card, or another card under nearly the same name.
constexpr std::array<std::string_view, 4> kVariants{"MIG", "Laptop", "Ti", "D"};

const Gpu* find_gpu(const std::string& product) {
  std::string words = " " + product + " ";
  std::ranges::replace(words, '-', ' ');
  const auto has = [&](std::string_view part) {
    return words.find(fmt::format(" {} ", part)) != std::string::npos;
  };
  const auto* const found = std::ranges::find_if(kGpus, has, &Gpu::name);
  return found == kGpus.end() || std::ranges::any_of(kVariants, has) ? nullptr : found;
}

Chip gpu_chip(const RunInfo& info, bool half) {
  Chip chip{info.facts.gpu.empty() ? "the device" : info.facts.gpu,
            std::max<std::size_t>(info.devices.size(), 1), "datasheet"};
  if (const Gpu* const gpu = find_gpu(info.facts.gpu)) {
    const double single = info.facts.tf32 ? gpu->tf32 : gpu->single;
    chip.flops = 1e12 * (half ? gpu->half : single);
    chip.bytes_per_second = 1e9 * gpu->bandwidth;
  }
  return chip;
}

Chip processor_chip(const std::optional<ProcessorPeaks>& peaks, bool half) {
  if (!peaks) return {"the CPU"};
  // The measurement says nothing of units for 16-bit products, such as AMX.
  return {fmt::format("{} CPU thread{}", peaks->threads, peaks->threads == 1 ? "" : "s"), 1,
          "measured", half ? 0 : peaks->flops, peaks->bytes_per_second};
}

double flops_of(const Work& work) { return (2 * work.macs) + work.elementwise; }

}  // namespace

void check_peak_flops(double flops) {
  if (flops >= 1e6 && flops <= 1e21) return;
  throw Error{fmt::format(
      "The peak cannot be {} FLOP/s. Give one chip's figure in full, such as 312e12.", flops)};
}

std::optional<Chip> find_chip(const RunInfo& info, const CostTable& table,
                              std::optional<double> given) {
  const bool on_device = !info.devices.empty() || info.unseen.device;
  Chip chip = on_device ? gpu_chip(info, table.half_precision)
                        : processor_chip(info.facts.processor, table.half_precision);
  if (!given) given = info.facts.peak_flops;
  if (given) {
    check_peak_flops(*given);
    chip.flops = *given;
    chip.peak_source = "given";
  }
  return chip.flops > 0 ? std::optional{chip} : std::nullopt;
}

std::optional<Bound> bound_of(const PhaseCost& cost, const Chip& chip) {
  const auto& work = cost.self_work;
  if (!work || !work->bytes || work->complete == false || !(chip.bytes_per_second > 0) ||
      cost.self_seconds <= 0) {
    return std::nullopt;
  }
  const double computing = flops_of(*work) / chip.flops;
  const double moving = *work->bytes / *chip.bytes_per_second;
  if (cost.self_seconds > kOverheadFactor * std::max(computing, moving)) return Bound::overhead;
  return computing >= moving ? Bound::compute : Bound::memory;
}

Roofline roofline_of(std::span<const Layer> roles) {
  Roofline roofline;
  std::array<double, kBoundNames.size()> shares{};
  double all = 0;
  for (const Layer& role : roles) {
    for (const Phase phase : kPhases) {
      const auto& cost = role.in(phase);
      if (!cost) continue;
      const double seconds = cost->self_seconds * role.scale;
      all += seconds;
      if (!cost->bound) continue;
      shares[static_cast<std::size_t>(*cost->bound)] += seconds;
      const Work& work = *cost->self_work;
      if (flops_of(work) <= 0 || work.bytes <= 0) continue;
      roofline.points.push_back({role.name, phase, flops_of(work) / *work.bytes,
                                 flops_of(work) / cost->self_seconds, seconds, *cost->bound});
    }
  }
  std::ranges::stable_sort(roofline.points, std::greater{}, &RooflinePoint::seconds);
  if (std::ranges::max(shares) <= 0) return roofline;
  for (double& share : shares) share /= all;
  roofline.time_shares = shares;
  return roofline;
}

std::optional<double> mfu_of(const ProfileDraft& profile) {
  const Steps& steps = profile.steps;
  if (!profile.chip || !has_steps(steps) || steps.mean_seconds <= 0) return std::nullopt;
  const double even = 1 / static_cast<double>(steps.count);
  const auto [forward, backward] =
      profile.throughput.step_share_of_work.value_or(std::array{even, even});
  double macs = 0;
  for (const Layer& layer : profile.layers) {
    for (const Phase phase : {Phase::forward, Phase::backward}) {
      const auto& cost = layer.in(phase);
      if (layer.depth > 0 || !cost) continue;
      if (!cost->work || cost->work->complete == false) return std::nullopt;
      macs += cost->work->macs * layer.scale * (phase == Phase::forward ? forward : backward);
    }
  }
  if (macs <= 0) return std::nullopt;
  return 2 * macs / *steps.mean_seconds / profile.chip->flops /
         static_cast<double>(profile.chip->count);
}

}  // namespace layerwatt
