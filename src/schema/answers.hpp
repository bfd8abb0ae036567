// The parts of a profile that answer one question each: throughput, forecast, memory and chip.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/diagnostic.hpp"
#include "schema/measures.hpp"

namespace layerwatt {

enum class Source : std::uint8_t { none, measured, estimated, mixed };

constexpr std::string_view name_of(Source source) {
  constexpr std::array<std::string_view, 4> kNames{"none", "measured", "estimated", "mixed"};
  return kNames[static_cast<std::size_t>(source)];
}

/// Joules with a 95% interval. An estimate's interval also includes the range of its power model.
struct Energy {
  double joules = 0;
  double low = 0;
  double high = 0;

  [[nodiscard]] Energy times(double factor) const {
    return {joules * factor, low * factor, high * factor};
  }
};

/// Samples or tokens.
struct Amount {
  double per_step = 0;
  BatchSource source = BatchSource::given;
  std::optional<double> per_second;
  std::optional<double> joules_each;
};

/// The steps after warm-up.
struct Throughput {
  std::optional<Energy> step_energy;
  std::optional<double> optimizer_share;  ///< Of that energy.
  std::optional<Amount> samples;
  std::optional<Amount> tokens;
  std::optional<double> padding_share;  ///< Of all the positions in a batch.
  /// One step's share of the run's tokens, or else of its samples: of those that went forward, and
  /// of those that went backward too.
  std::optional<std::array<double, 2>> step_share_of_work;
  std::optional<double> mfu;
};

enum class ForecastSteps : std::uint8_t { assumed, planned, given };

constexpr std::string_view name_of(ForecastSteps source) {
  constexpr std::array<std::string_view, 3> kNames{"default", "planned", "given"};
  return kNames[static_cast<std::size_t>(source)];
}

struct Horizon {
  std::uint64_t steps = 1000;
  ForecastSteps source = ForecastSteps::assumed;
};

/// What a run of so many steps would cost.
struct Forecast {
  Horizon horizon;
  Source source = Source::none;
  std::optional<double> seconds;
  std::optional<double> seconds_margin;  ///< Half the 95% interval.
  std::optional<Energy> energy;
  std::optional<double> kwh;
  std::optional<double> kg;  ///< Of CO2e.
  std::optional<double> cost;
  Diagnostics warnings;
};

struct MemoryOwner {
  std::string name;
  HolderKind kind = HolderKind::other;
  std::uint64_t bytes = 0;
};

/// The bytes held at some point of a step.
struct MemoryPoint {
  std::optional<std::string> layer;
  std::string_view phase;  ///< Or the activity, outside the layers. Empty if unknown.
  std::uint64_t bytes = 0;
};

struct PeakMemory {
  MemoryPoint peak;
  bool on_device = false;  ///< Then the owners are worked out from sizes, and were not observed.
  std::vector<MemoryOwner> owners;  ///< Largest first.
  std::array<std::uint64_t, kHolderKindNames.size()> by_kind{};
  std::vector<MemoryPoint> curve;
  std::optional<std::uint64_t> recomputed_bytes;
};

/// What limits a layer's own work.
enum class Bound : std::uint8_t { compute, memory, overhead };
inline constexpr std::array<std::string_view, 3> kBoundNames{"compute", "memory", "overhead"};

constexpr std::string_view name_of(Bound bound) {
  return kBoundNames[static_cast<std::size_t>(bound)];
}

/// The hardware that the layers ran on, and its peak rates.
struct Chip {
  std::string name;
  std::size_t count = 1;
  std::string_view peak_source;  ///< Of `flops`: "given", "datasheet" or "measured".
  double flops = 0;
  std::optional<double> bytes_per_second;
};

/// One phase of a role, without its children.
struct RooflinePoint {
  std::string name;
  Phase phase = Phase::forward;
  double flops_per_byte = 0;
  double flops_per_second = 0;
  double seconds = 0;
  Bound bound = Bound::compute;
};

struct Roofline {
  std::vector<RooflinePoint> points;  ///< Slowest first.
  /// The share of the layers' time that each Bound has, if any of it is known.
  std::optional<std::array<double, kBoundNames.size()>> time_shares;
};

struct Percentiles {
  std::uint64_t count = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
};

}  // namespace layerwatt
