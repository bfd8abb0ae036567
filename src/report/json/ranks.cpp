#include "report/json/parts.hpp"

namespace layerwatt {

void put_ranks(Json& report, const Profile& profile) {
  Json& rows = report["ranks"] = Json::array();
  for (const Rank& rank : profile.ranks) {
    const bool missing = !rank.seconds;
    rows.push_back({{"rank", or_null(rank.rank)},
                    {"host", missing ? Json(nullptr) : Json(rank.host)},
                    {"pid", missing ? Json(nullptr) : Json(rank.pid)},
                    {"status", rank.status},
                    {"steps", missing ? Json(nullptr) : Json(rank.steps)},
                    {"seconds", or_null(rank.seconds)},
                    {"collective_seconds", or_null(rank.collective_seconds)},
                    {"joules", or_null(rank.joules)},
                    {"share", or_null(rank.share)}});
  }
  report["straggler"] = nullptr;
  if (const auto& straggler = profile.straggler) {
    report["straggler"] = {{"rank", straggler->rank},
                           {"waiting_seconds", straggler->waiting_seconds},
                           {"waiting_joules", or_null(straggler->waiting_joules)}};
  }
}

}  // namespace layerwatt
