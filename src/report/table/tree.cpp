#include "report/table/tree.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace layerwatt {
namespace {

class TreeDrawer {
 public:
  TreeDrawer(std::span<const Layer> rows, const std::vector<bool>& shown, SortOrder sort,
             const TextStyle& style)
      : rows_{rows}, sort_{sort}, style_{&style}, children_(rows.size() + 1) {
    std::vector<std::size_t> path{rows.size()};  // The last place holds the roots.
    for (std::size_t i = 0; i < rows.size(); ++i) {
      path.resize(rows[i].depth + 1);
      if (shown[i]) children_[path.back()].push_back(i);
      path.push_back(i);
    }
  }

  void add_children(std::size_t parent, const std::string& indent, std::vector<Branch>& branches) {
    std::vector<std::size_t>& children = children_[parent];
    std::ranges::stable_sort(children, std::greater{}, [&](std::size_t child) {
      const Cost& cost = rows_[child].total;
      if (sort_ == SortOrder::energy) return cost.energy ? cost.energy->joules : 0;
      return sort_ == SortOrder::time ? cost.seconds : 0;
    });
    const std::size_t outer_members = parent < rows_.size() ? rows_[parent].members : 1;
    for (const std::size_t child : children) {
      const Layer& layer = rows_[child];
      std::string branch;
      std::string below;
      if (layer.depth > 0 && child == children.back()) {
        branch = style_->ascii ? "`-" : "└─";
        below = "  ";
      } else if (layer.depth > 0) {
        branch = style_->ascii ? "|-" : "├─";
        below = style_->ascii ? "| " : "│ ";
      }
      branches.push_back(
          {&layer, indent + branch + label_of(layer, layer.short_name, outer_members, *style_)});
      add_children(child, indent + below, branches);
    }
  }

 private:
  std::span<const Layer> rows_;
  SortOrder sort_;
  const TextStyle* style_;
  std::vector<std::vector<std::size_t>> children_;
};

}  // namespace

std::vector<bool> costliest(std::span<const Layer> rows, std::size_t most) {
  // No row weighs more than its parent, which comes first among equals.
  std::vector<double> weights;
  std::vector<double> path;
  for (const Layer& row : rows) {
    path.resize(row.depth);
    path.push_back(path.empty() ? weight_of(row) : std::min(path.back(), weight_of(row)));
    weights.push_back(path.back());
  }
  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return weights[i]; });
  std::vector<bool> kept(rows.size());
  for (std::size_t i = 0; i < std::min(most, order.size()); ++i) kept[order[i]] = true;
  return kept;
}

std::vector<Branch> draw_tree(std::span<const Layer> rows, const std::vector<bool>& shown,
                              SortOrder sort, const TextStyle& style) {
  std::vector<Branch> branches;
  TreeDrawer{rows, shown, sort, style}.add_children(rows.size(), "", branches);
  return branches;
}

std::string label_of(const Layer& row, const std::string& name, std::size_t outer_members,
                     const TextStyle& style) {
  const std::string label = row.name.empty() ? "(model)" : style.text(name);
  return row.members > outer_members ? fmt::format("{} x{}", label, row.members) : label;
}

std::string type_of(const Layer& row, const TextStyle& style) {
  return style.text(row.region.empty() ? row.type : row.type + " [" + row.region + "]");
}

}  // namespace layerwatt
