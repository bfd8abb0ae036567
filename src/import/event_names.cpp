#include "import/event_names.hpp"

#include <algorithm>
#include <string>

#include "base/words.hpp"

namespace layerwatt::import {

bool names_half(std::string_view text) {
  // Besides types: NVIDIA's tensor-core shapes and cuBLAS's prefixes, then rocBLAS's type codes.
  return contains_any(
      lower_case(text),
      {"half",    "fp16",    "f16",   "float16", "fp8",    "float8", "e4m3",   "e5m2",
       "int8_",   "_i8",     "h884",  "h1688",   "h16816", "hgemm",  "hcudnn", "nvjet_h",
       "nvjet_t", "nvjet_q", "_hhs_", "_bbs_",   "_hss_",  "_hb_"});
}

TraceRole role_on_device(std::string_view name) {
  const std::string lower = lower_case(name);
  if (starts_with_any(lower, {"nccl", "rccl", "hccl", "msccl", "oneccl"}) ||
      contains_any(lower, {"ncclkernel", "nccldevkernel", "rccl_main_kernel"})) {
    return TraceRole::collective;
  }
  const bool copies = starts_with_any(lower, {"memcpy", "memset", "copydeviceto", "copyhostto"});
  return copies ? TraceRole::copy : TraceRole::kernel;
}

std::optional<TraceRole> role_in_pytorch(std::string_view name) {
  if (name.starts_with("ProfilerStep#")) return TraceRole::step;
  if (starts_with_any(name, {"enumerate(DataLoader)#", "enumerate(DataPipe)#"})) {
    return TraceRole::input;
  }
  if (starts_with_any(name, {"Optimizer.step#", "Optimizer.zero_grad#"})) {
    return TraceRole::optimizer;
  }
  if (starts_with_any(name, {"nccl:", "gloo:", "xccl:", "mpi:", "ucc:"})) {
    return TraceRole::host_collective;
  }
  if (name.ends_with("(dynamo_timed)")) return TraceRole::compile;
  if (name == "DistributedDataParallel.forward" || name == "DataParallel.forward") {
    return TraceRole::host;
  }
  return std::nullopt;
}

std::optional<GraphOp> parse_graph_op(std::string_view name) {
  name = name.substr(0, name.find('#'));  // Old files append "#shape=...#".
  const std::size_t colon = name.find(':');
  if (colon == 0 || colon == std::string_view::npos || colon + 1 == name.size()) {
    return std::nullopt;
  }
  const GraphOp op{name.substr(0, colon), name.substr(colon + 1)};
  const auto upper = [](char c) { return (c >= 'A' && c <= 'Z') || c == '_'; };
  const auto word = [&](char c) {
    return upper(c) || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
  };
  const bool valid = upper(op.type[0]) && std::ranges::all_of(op.type, word) &&
                     op.node.find(' ') == std::string_view::npos;
  return valid ? std::optional{op} : std::nullopt;
}

}  // namespace layerwatt::import
