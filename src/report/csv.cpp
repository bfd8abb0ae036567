#include <fmt/format.h>

#include "report/csv_cells.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

std::string energy_cells(const std::optional<Energy>& energy) {
  return energy ? fmt::format("{},{},{}", energy->joules, energy->low, energy->high) : ",,";
}

}  // namespace

std::string to_csv(const Profile& profile) {
  std::string out{kCsvOpening};
  out +=
      "joules,joules_low,joules_high,self_joules,params,macs,region,source,mean_loss,joules_per_"
      "loss\n";
  const std::string_view source = name_of(profile.source);
  for (const Layer& layer : profile.layers) {
    for (const Phase phase : kPhases) {
      const auto& cost = layer.in(phase);
      if (!cost) continue;
      out += fmt::format(
          "layer,{},{},{},{},{},{},{},{},{},,{},{},,\n", text_cell(layer.name),
          text_cell(layer.type), name_of(phase), cost->calls, cost->total.seconds,
          cost->self_seconds, energy_cells(cost->total.energy), number_cell(cost->self_joules),
          layer.params ? std::to_string(*layer.params) : "", text_cell(layer.region), source);
    }
  }
  for (const auto& [activity, cost] : profile.outside) {
    const auto joules = cost.energy ? std::optional{cost.energy->joules} : std::nullopt;
    out += fmt::format("outside,{},,,,{},{},{},{},,,,{},,\n", name_of(activity), cost.seconds,
                       cost.seconds, energy_cells(cost.energy), number_cell(joules), source);
  }
  for (const LossBlock& block : profile.loss_curve) {
    out += fmt::format("loss_block,steps {}-{},,{},{},,,{},,,,,,,{},{},{}\n", block.first_step + 1,
                       block.first_step + block.steps, block.progress == false ? "no progress" : "",
                       block.steps, number_cell(block.joules), source, block.mean_loss,
                       number_cell(block.joules_per_loss));
  }
  return out;
}

}  // namespace layerwatt
