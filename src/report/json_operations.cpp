#include "report/json_parts.hpp"

namespace layerwatt {

void put_operations(Json& report, const Operations& operations) {
  Json& kernels = report["kernels"] = Json::array();
  for (const Kernel& kernel : operations.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"calls", kernel.calls},
                       {"seconds", kernel.seconds},
                       {"joules", or_null(kernel.joules)}});
  }
}

}  // namespace layerwatt
