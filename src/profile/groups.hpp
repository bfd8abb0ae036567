// Makes a profile's groups: its layers summed by role and by type.
#pragma once

#include <array>
#include <span>

#include "profile/layer_rows.hpp"
#include "profile/roles.hpp"

namespace layerwatt {

class GroupBuilder {
 public:
  void add(const CostTable& table, const Folding& roles);
  /// The profile must have its layers.
  void finish(const Totals& totals, ProfileDraft& profile) &&;

 private:
  LayerRows roles_;
  LayerRows types_;
  std::array<LayerRows, 2> generation_;
};

}  // namespace layerwatt
