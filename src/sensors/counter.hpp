#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/run.hpp"

namespace layerwatt {

/// A cumulative count that the sampler polls.
class Counter {
 public:
  explicit Counter(CounterInfo info) : info_{std::move(info)} {}
  virtual ~Counter() = default;

  [[nodiscard]] const CounterInfo& info() const { return info_; }
  /// The raw count, or nothing if it cannot be read just now. Called on the sampler's thread.
  virtual std::optional<std::uint64_t> read() noexcept = 0;

 private:
  CounterInfo info_;
};

struct Sensors {
  std::vector<std::unique_ptr<Counter>> counters;
  std::vector<std::string> problems;  ///< Why something is missing, each with its remedy.
  std::vector<std::string> remarks;   ///< For the report alone.
};

}  // namespace layerwatt
