// Small statistical helpers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace layerwatt {

constexpr double square(double value) { return value * value; }

/// The upper median, or 0 if there are no values.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// Half the 95% interval of the mean of `count` samples.
inline std::optional<double> mean_margin(std::optional<double> stddev, std::uint64_t count) {
  if (!stddev || count < 2) return std::nullopt;
  // Student's t as a series in the inverse of the degrees of freedom, good to 2%.
  const double x = 1 / static_cast<double>(count - 1);
  const double t = 1.96 + (x * (2.372 + (x * (2.823 + (x * (2.556 + (x * 3)))))));
  return t * *stddev / std::sqrt(static_cast<double>(count));
}

/// The sum, or nothing if either part is unknown.
inline std::optional<double> add_known(std::optional<double> a, std::optional<double> b) {
  return a && b ? std::optional{*a + *b} : std::nullopt;
}

/// Adds what is known, so that the sum is unknown only if every part is.
template <typename Number>
void accumulate(std::optional<Number>& sum, const std::optional<Number>& part) {
  if (part) sum = sum.value_or(0) + *part;
}

/// The mean and spread of values that come one at a time, by Welford's method.
class Moments {
 public:
  void add(double value) {
    const double distance = value - mean_;
    mean_ += distance / static_cast<double>(++count_);
    squares_ += distance * (value - mean_);
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] double mean() const { return mean_; }
  /// Nothing for fewer than two values.
  [[nodiscard]] std::optional<double> stddev() const {
    if (count_ < 2) return std::nullopt;
    return std::sqrt(squares_ / static_cast<double>(count_ - 1));
  }

 private:
  std::uint64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace layerwatt
