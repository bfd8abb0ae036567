// What a trace of operators and kernels adds to a profile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace layerwatt {

struct Kernel {
  std::string name;
  std::uint64_t calls = 0;
  double seconds = 0;
  std::optional<double> joules;
};

struct Operator {
  std::string name;
  std::uint64_t calls = 0;
  double self_seconds = 0;               ///< On the host, without the operators inside it.
  std::optional<double> device_seconds;  ///< Of the device work that it launched.
  /// Of a product or a convolution whose shapes were recorded.
  std::optional<double> macs;
  std::optional<double> gflops_per_second;
};

/// The operators that ran directly in one layer, costliest first.
struct LayerOperators {
  std::string layer;
  std::vector<Operator> operators;
};

struct DeviceUse {
  std::string name;
  std::optional<double> utilisation;  ///< The part of the steps in which a kernel ran, 0 to 1.
};

struct RankSteps {
  std::int64_t rank = 0;
  std::uint64_t steps = 0;
  double mean_seconds = 0;
};

/// What a trace shows besides the costs of its operations. Shares are from 0 to 1.
struct TraceSummary {
  std::string framework;  ///< As in Trace; empty with no trace.
  std::vector<DeviceUse> devices;
  std::vector<RankSteps> ranks;
  /// Set if only this many steps of a live run were traced.
  std::optional<std::uint64_t> window_steps;
  std::optional<double> eager_share;   ///< Of operators' time.
  std::optional<double> device_share;  ///< Of operators' executions, those placed on a device.
  std::optional<double> half_share;    ///< Of device compute, that in 16 bits or fewer.
};

struct Operations : TraceSummary {
  std::vector<Kernel> kernels;      ///< Costliest first.
  std::vector<Operator> operators;  ///< Costliest first.
  std::vector<LayerOperators> by_layer;
};

}  // namespace layerwatt
