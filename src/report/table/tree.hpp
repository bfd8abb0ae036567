// Chooses the rows of a layer tree to show, and draws its branches.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "report/report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {

struct Branch {
  const Layer* layer;
  std::string label;
};

/// Marks the costliest rows, each with its ancestors.
std::vector<bool> costliest(std::span<const Layer> rows, std::size_t most);

/// The rows that are `shown`. A row's ancestors must be too.
std::vector<Branch> draw_tree(std::span<const Layer> rows, const std::vector<bool>& shown,
                              SortOrder sort, const TextStyle& style);

/// The row's name, and how many members it has if that is more than `outer_members`.
std::string label_of(const Layer& row, const std::string& name, std::size_t outer_members,
                     const TextStyle& style);

/// Its type, and whether it runs as one unit.
std::string type_of(const Layer& row, const TextStyle& style);

}  // namespace layerwatt
