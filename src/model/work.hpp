// What counting adds to a profile.
#pragma once

#include <cstdint>
#include <optional>

namespace layerwatt {

/// One phase of a layer over the whole run, with its children. Doubles, since a long run's MACs
/// pass 2^64.
struct Work {
  double macs = 0;
  double elementwise = 0;
  std::optional<double> gflops_per_second;
  std::optional<double> joules_per_gmac;
};

/// A layer's bytes, with its children's. Outputs and saved tensors are those of the largest call.
struct Memory {
  std::optional<std::uint64_t> parameters;
  std::optional<std::uint64_t> gradients;
  std::optional<std::uint64_t> optimizer;
  std::optional<std::uint64_t> outputs;
  std::optional<std::uint64_t> saved;
};

}  // namespace layerwatt
