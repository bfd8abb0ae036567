#include "report/table/ranks.hpp"

#include <fmt/format.h>

namespace layerwatt {
namespace {

constexpr std::size_t kRanksShown = 16;
constexpr std::size_t kHostBytes = 40;

Row rank_row(const Rank& rank, const TextStyle& style) {
  return {rank.rank ? std::to_string(*rank.rank) : fmt::format("pid {}", rank.pid),
          shortened(style.text(rank.host), kHostBytes),
          rank.status,
          rank.seconds ? std::to_string(rank.steps) : "",
          style.time(rank.seconds),
          style.time(rank.collective_seconds),
          style.joules(rank.joules),
          rank.share ? format_percent(*rank.share) : ""};
}

}  // namespace

std::string rank_table(const Profile& profile, const TextStyle& style) {
  if (profile.ranks.empty()) return "";
  const auto& straggler = profile.straggler;
  std::vector<Row> rows{
      {"Rank", "host", "status", "steps", "time", "collectives", style.energy_word, "share"}, {}};
  std::size_t shown = 0;
  for (const Rank& rank : profile.ranks) {
    const bool notable = rank.status != "complete" && shown < 2 * kRanksShown;
    if (shown < kRanksShown || notable || (straggler && rank.rank == straggler->rank)) {
      rows.push_back(rank_row(rank, style));
      ++shown;
    }
  }
  std::string out = "\n" + style.table(std::move(rows), 3);
  if (shown < profile.ranks.size()) {
    out += fmt::format("The JSON report has all {} ranks.\n", profile.ranks.size());
  }
  if (!straggler) return out;
  const std::string joules = style.joules(straggler->waiting_joules);
  return out + wrap(fmt::format("Rank {} is the straggler: the others spend {}{} waiting for it.",
                                straggler->rank, style.time(straggler->waiting_seconds),
                                joules.empty() ? "" : " and " + joules),
                    "");
}

}  // namespace layerwatt
