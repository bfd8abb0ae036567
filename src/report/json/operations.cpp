#include "report/json/parts.hpp"

namespace layerwatt {
namespace {

Json operators_json(const std::vector<Operator>& operators) {
  Json rows = Json::array();
  for (const Operator& row : operators) {
    rows.push_back({{"name", row.name},
                    {"calls", row.calls},
                    {"self_seconds", row.self_seconds},
                    {"device_seconds", or_null(row.device_seconds)},
                    {"macs", row.macs ? whole_number(*row.macs) : Json(nullptr)},
                    {"gflops_per_second", or_null(row.gflops_per_second)}});
  }
  return rows;
}

Json trace_json(const Operations& operations) {
  if (operations.framework.empty()) return nullptr;
  Json trace{{"framework", operations.framework},
             {"window_steps", or_null(operations.window_steps)},
             {"eager_share", or_null(operations.eager_share)},
             {"device_share", or_null(operations.device_share)},
             {"half_share", or_null(operations.half_share)},
             {"devices", Json::array()},
             {"ranks", Json::array()},
             {"layers", Json::array()}};
  for (const DeviceUse& device : operations.devices) {
    trace["devices"].push_back(
        {{"name", device.name}, {"utilisation", or_null(device.utilisation)}});
  }
  for (const RankSteps& rank : operations.ranks) {
    trace["ranks"].push_back(
        {{"rank", rank.rank}, {"steps", rank.steps}, {"mean_seconds", rank.mean_seconds}});
  }
  for (const LayerOperators& layer : operations.by_layer) {
    trace["layers"].push_back(
        {{"name", layer.layer}, {"operators", operators_json(layer.operators)}});
  }
  return trace;
}

}  // namespace

void put_operations(Json& report, const Operations& operations) {
  Json& kernels = report["kernels"] = Json::array();
  for (const Kernel& kernel : operations.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"calls", kernel.calls},
                       {"seconds", kernel.seconds},
                       {"joules", or_null(kernel.joules)}});
  }
  report["operators"] = operators_json(operations.operators);
  report["trace"] = trace_json(operations);
}

}  // namespace layerwatt
