#include "report/json_parts.hpp"

namespace layerwatt {

void put_work(Json& row, const Layer& /*layer*/, const PhaseCost& cost) {
  row["macs"] = cost.work ? Json(cost.work->macs) : Json(nullptr);
}

}  // namespace layerwatt
