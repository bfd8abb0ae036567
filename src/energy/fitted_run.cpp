#include "energy/fitted_run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "energy/passes.hpp"

namespace layerwatt {

std::vector<Pass> FittedRun::passes(std::string_view layer, std::string_view phase) const {
  const auto* const named = std::ranges::find(kPhaseNames, phase);
  if (named == kPhaseNames.end()) {
    throw Error{fmt::format("Unknown phase '{}'. Choose forward, backward or recompute.",
                            printable(phase))};
  }
  const auto node = std::ranges::find(tree_.nodes, layer, &LayerTree::Node::name);
  if (node == tree_.nodes.end()) {
    std::string choices;
    for (std::size_t i = 0; i < std::min<std::size_t>(tree_.order.size(), 20); ++i) {
      choices +=
          fmt::format("{}'{}'", i > 0 ? ", " : "", printable(tree_.nodes[tree_.order[i]].name));
    }
    throw Error{fmt::format("Unknown layer '{}'. This run has {} layers{}{}{}.", printable(layer),
                            tree_.order.size(), choices.empty() ? "" : ": ", choices,
                            tree_.order.size() > 20 ? " and so on" : "")};
  }
  const Site site{static_cast<LayerId>(node - tree_.nodes.begin()),
                  static_cast<Phase>(named - kPhaseNames.begin())};
  return collect_passes(*run_, tree_, models_, {std::span{&site, 1}, run_->info().range.begin})
      .passes.front();
}

std::vector<Series> FittedRun::series(std::span<const LayerId> layers) const {
  const std::vector<Site> sites = sites_of(layers);
  const auto passes =
      collect_passes(*run_, tree_, models_, {sites, run_->info().range.begin}).passes;
  std::vector<Series> all(layers.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i].append(passes[2 * i], passes[(2 * i) + 1]);
  return all;
}

}  // namespace layerwatt
