// A table from operator names to their MAC formulas.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "count/formulas.hpp"

namespace layerwatt::count {

/// Names are given with spaces between them. One without a namespace is ATen's, and a final `*`
/// stands for any ending. A name also stands for its in-place form.
class RuleTable {
 public:
  RuleTable() = default;
  explicit RuleTable(std::string_view names, const Formula& formula = {}) { add(names, formula); }

  void add(std::string_view names, const Formula& formula) {
    while (!names.empty()) {
      std::string name{names.substr(0, names.find(' '))};
      names.remove_prefix(std::min(names.size(), name.size() + 1));
      if (name.find("::") == std::string::npos) name.insert(0, "aten::");
      if (name.ends_with('*')) {
        families_.emplace_back(name.substr(0, name.size() - 1), formula);
      } else {
        exact_.emplace(std::move(name), formula);
      }
    }
  }

  [[nodiscard]] const Formula* find(std::string_view name) const {
    if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
    if (const auto found = exact_.find(name); found != exact_.end()) return &found->second;
    for (const auto& [start, formula] : families_) {
      if (name.starts_with(start)) return &formula;
    }
    return nullptr;
  }

 private:
  std::map<std::string, Formula, std::less<>> exact_;
  std::vector<std::pair<std::string, Formula>> families_;
};

}  // namespace layerwatt::count
