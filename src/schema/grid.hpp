// The user's electricity: its carbon, price and overhead.
#pragma once

#include <optional>
#include <string>

namespace layerwatt {

/// What the user knows about their electricity. Empty fields get the defaults in `carbon_of`.
struct Grid {
  std::optional<double> grams_per_kwh;
  std::string source;  ///< Where `grams_per_kwh` comes from, if not from the user.
  std::optional<double> pue;
  std::optional<double> price_per_kwh;

  /// Throws Error if a figure is out of range.
  void check() const;
  /// A copy whose empty fields are taken from `other`.
  [[nodiscard]] Grid over(const Grid& other) const;
};

}  // namespace layerwatt
