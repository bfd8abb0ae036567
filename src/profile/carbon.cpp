#include "profile/carbon.hpp"

namespace layerwatt {

Carbon carbon_of(const std::optional<Energy>& energy, const Grid& grid) {
  constexpr double kWorldGramsPerKwh = 475;
  Carbon carbon{.grams_per_kwh = grid.grams_per_kwh.value_or(kWorldGramsPerKwh),
                .intensity_source = grid.source.empty() ? "as given" : grid.source,
                .pue = grid.pue.value_or(1),
                .price_per_kwh = grid.price_per_kwh};
  if (!grid.grams_per_kwh) carbon.intensity_source = "world average, IEA 2019";
  if (!energy) return carbon;
  const double kwh = carbon.to_kwh(energy->joules);
  carbon.kwh = kwh;
  carbon.kg = kwh * carbon.grams_per_kwh / 1000;
  if (grid.price_per_kwh) carbon.cost = kwh * *grid.price_per_kwh;
  return carbon;
}

}  // namespace layerwatt
