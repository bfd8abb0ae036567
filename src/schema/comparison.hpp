// The result of comparing two profiles.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// One figure before and after. A side is empty if its profile lacks the figure.
struct Change {
  std::optional<double> before;
  std::optional<double> after;
  std::optional<double> difference;
  std::optional<double> relative;  ///< The difference over `before`.
  std::optional<double> noise;     ///< Half the 95% interval of the difference.
  std::optional<bool> beyond_noise;
};

struct CostChange {
  std::string name;
  Change seconds;
  Change joules;
};

/// The unit of work whose cost is compared.
enum class Per : std::uint8_t { step, sample, token, run };
inline constexpr std::array<std::string_view, 4> kPerNames{"step", "sample", "token", "run"};

constexpr std::string_view name_of(Per per) { return kPerNames[static_cast<std::size_t>(per)]; }

struct RoleChange : CostChange {
  std::size_t members = 1;
  std::optional<CostChange> odd;  ///< The member that makes most of the difference, if one does.
};

struct Comparison {
  Per per = Per::run;
  std::uint64_t steps_before = 0;
  std::uint64_t steps_after = 0;
  Source source = Source::none;  ///< Of both sides' joules; none if they are not compared.
  CostChange total;
  std::vector<CostChange> breakdown;
  std::vector<CostChange> layers;  ///< Largest difference in time first.
  std::vector<RoleChange> roles;   ///< The same, with repeated blocks and wrappers folded.
  Diagnostics warnings;
};

}  // namespace layerwatt
