#include "schema/grid.hpp"

#include <fmt/format.h>

#include "base/error.hpp"

namespace layerwatt {
namespace {

void check_range(std::string_view name, std::optional<double> value, double least, double most) {
  if (!value || (*value >= least && *value <= most)) return;
  throw Error{
      fmt::format("{} cannot be {}. Give a number from {} to {}.", name, *value, least, most)};
}

}  // namespace

void Grid::check() const {
  check_range("Grams of CO2e per kWh", grams_per_kwh, 0, 10'000);
  check_range("PUE", pue, 1, 10);
  check_range("The price of a kWh", price_per_kwh, 0, 1e9);
}

Grid Grid::over(const Grid& other) const {
  Grid merged = grams_per_kwh ? *this : other;
  merged.pue = pue ? pue : other.pue;
  merged.price_per_kwh = price_per_kwh ? price_per_kwh : other.price_per_kwh;
  return merged;
}

}  // namespace layerwatt
