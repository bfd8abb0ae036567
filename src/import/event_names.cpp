#include "import/event_names.hpp"

#include <algorithm>
#include <string>

#include "base/words.hpp"

namespace layerwatt::import {
namespace {

/// Whether a kernel is one of the collectives that serving engines and torch write for themselves.
bool names_collective(std::string_view name) {
  const std::string lower = lower_case(name.substr(0, name.find('<')));
  // Inductor names a kernel after its neighbours in the graph, and a fused product mostly computes.
  if (contains_any(lower, {"triton_poi", "triton_red", "triton_per", "triton_tem", "gemm"})) {
    return false;
  }
  const auto starts_word = [&](std::string_view word) {
    const std::size_t at = lower.find(word);
    if (at == std::string::npos) return false;
    // This keeps out "small_reduce", and lets in "twoShotAllReduce".
    return at == 0 || name[at] != lower[at] || lower[at - 1] < 'a' || lower[at - 1] > 'z';
  };
  return std::ranges::any_of(
      Words{"all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter", "reducescatter",
            "all_to_all", "alltoall", "all2all", "cross_device_reduce", "nvshmem", "deep_ep"},
      starts_word);
}

/// "copy-done" of "%x = f32[8] copy-done(%y)", or of the short name "copy-done.3".
std::string_view opcode_of(std::string_view instruction) {
  const std::size_t equals = instruction.find(" = ");
  if (equals == std::string_view::npos) {
    instruction.remove_prefix(instruction.starts_with('%') ? 1 : 0);
    return instruction.substr(0, instruction.find('.'));
  }
  // The result's shape comes first. It has spaces only inside the brackets of a tuple.
  std::size_t at = equals + 3;
  for (int depth = 0; at < instruction.size() && (depth > 0 || instruction[at] != ' '); ++at) {
    if (instruction[at] == '(') ++depth;
    if (instruction[at] == ')') --depth;
  }
  instruction.remove_prefix(std::min(instruction.size(), at + 1));
  return instruction.substr(0, instruction.find('('));
}

}  // namespace

bool names_half(std::string_view text) {
  // Besides types: NVIDIA's tensor-core shapes and cuBLAS's prefixes, then rocBLAS's type codes.
  return contains_any(
      lower_case(text),
      {"half",    "fp16",    "f16",   "float16", "fp8",    "float8", "e4m3",   "e5m2",
       "int8_",   "_i8",     "h884",  "h1688",   "h16816", "hgemm",  "hcudnn", "nvjet_h",
       "nvjet_t", "nvjet_q", "_hhs_", "_bbs_",   "_hss_",  "_hb_"});
}

std::optional<TraceRole> role_on_device(std::string_view name) {
  const std::string lower = lower_case(name);
  if (is_any(lower, {"event_wait", "event_record"})) return std::nullopt;
  if (starts_with_any(lower, {"nccl", "rccl", "hccl", "msccl", "oneccl"}) ||
      contains_any(lower, {"ncclkernel", "nccldevkernel", "rccl_main_kernel"}) ||
      names_collective(name)) {
    return TraceRole::collective;
  }
  const bool copies =
      starts_with_any(lower, {"memcpy", "memset", "copydeviceto", "copyhostto", "dma_request"});
  return copies ? TraceRole::copy : TraceRole::kernel;
}

std::optional<TraceRole> role_on_tpu(std::string_view instruction) {
  const std::string_view opcode = opcode_of(instruction);
  if (is_any(opcode, {"while", "conditional", "call"})) return std::nullopt;
  const bool transfers = is_any(opcode, {"send", "send-done", "recv", "recv-done"});
  if (starts_with_any(opcode, {"copy-start", "copy-done", "infeed", "outfeed"}) ||
      (transfers && contains_any(instruction, {"is_host_transfer=true"}))) {
    return TraceRole::copy;
  }
  // A collective that is wrapped in a fusion or an asynchronous call shows only in the name.
  const Words collectives{"all-reduce",  "all-gather",  "all-to-all",      "reduce-scatter",
                          "collective-", "ragged-all-", "async-collective"};
  const bool collective =
      transfers || starts_with_any(opcode, collectives) ||
      starts_with_any(instruction.substr(instruction.starts_with('%') ? 1 : 0), collectives);
  return collective ? TraceRole::collective : TraceRole::kernel;
}

bool may_wait(std::string_view name) {
  return contains_any(lower_case(name), {"synchronize", "memcpy", "block_until_ready",
                                         "blockhostuntil", "blockuntilready"});
}

RuntimeCall runtime_call_named(std::string_view name) {
  if (contains_any(name, {"GraphLaunch"})) return RuntimeCall::replay;
  if (contains_any(name, {"BeginCapture"})) return RuntimeCall::begin_capture;
  if (contains_any(name, {"EndCapture"})) return RuntimeCall::end_capture;
  if (contains_any(name, {"LaunchKernel", "LaunchCooperativeKernel"})) return RuntimeCall::kernel;
  return contains_any(name, {"Memcpy", "Memset"}) ? RuntimeCall::copy : RuntimeCall::other;
}

bool is_profiler_itself(std::string_view name) {
  // Frames are named like "$profiler.py:101 start_trace".
  return starts_with_any(name, {"$profiler.py:", "$profiler_v2.py:"}) &&
         is_any(name.substr(name.rfind(' ') + 1), {"start_trace", "stop_trace", "start", "stop"});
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
