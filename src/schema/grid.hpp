// The user's electricity: its carbon, price and overhead.
#pragma once

#include <optional>
#include <string>

namespace layerwatt {

/// What the user knows of their electricity. Whatever is empty has a stated default.
struct Grid {
  std::optional<double> grams_per_kwh;
  std::string source;  ///< Where `grams_per_kwh` comes from, if not from the user.
  std::optional<double> pue;
  std::optional<double> price_per_kwh;

  /// Throws Error for a figure that cannot be.
  void check() const;
  /// These figures, and `other`'s where these are empty.
  [[nodiscard]] Grid over(const Grid& other) const;
};

}  // namespace layerwatt
