// The fields' numbers are those of XLA's hlo.proto and xla_data.proto.
#include "graph/hlo.hpp"

#include "base/words.hpp"
#include "count/graph_rules.hpp"
#include "graph/wire.hpp"

namespace layerwatt::graph {
namespace {

using import::each_field;
using import::Field;
using Numbers = std::vector<std::uint64_t>;

constexpr std::size_t kDeepestFusion = 4;

/// The values of a repeated field of integers, packed or not.
Numbers numbers_in(std::string_view message, std::uint64_t number) {
  Numbers numbers;
  each_field(message, [&](const Field& field) {
    if (field.number != number) return;
    if (!field.delimited) numbers.push_back(field.value);
    std::string_view packed = field.bytes;
    for (std::uint64_t value = 0; import::take_varint(packed, value);) numbers.push_back(value);
  });
  return numbers;
}

/// Each instruction's message, by its id.
using Computation = std::map<std::uint64_t, std::string_view>;
using Computations = std::map<std::uint64_t, Computation>;

count::Shape shape_of(std::string_view instruction) {
  return numbers_in(field_in(instruction, 3).bytes, 3);
}

/// Where XLA has merged several operators, it lists their paths, and the first is taken.
std::string path_of(std::string_view instruction) {
  const std::string_view paths = field_in(field_in(instruction, 7).bytes, 2).bytes;
  return std::string{paths.substr(0, paths.find(';'))};
}

bool is_xla_elementwise(std::string_view opcode) {
  return is_any(opcode, {"abs",           "add",     "and",          "atan2",
                         "ceil",          "clamp",   "compare",      "cosine",
                         "divide",        "erf",     "exponential",  "exponential-minus-one",
                         "floor",         "log",     "log-plus-one", "logistic",
                         "maximum",       "minimum", "multiply",     "negate",
                         "not",           "or",      "power",        "reduce",
                         "reduce-window", "rsqrt",   "select",       "select-and-scatter",
                         "sign",          "sine",    "sqrt",         "subtract",
                         "tanh"});
}

std::optional<WorkCount> work_of(std::string_view instruction, std::string_view opcode,
                                 const Computation& around) {
  const auto operand = [&](std::size_t index) {
    const Numbers ids = numbers_in(instruction, 36);
    const auto found = index < ids.size() ? around.find(ids[index]) : around.end();
    return found == around.end() ? count::Shape{} : shape_of(found->second);
  };
  const count::Shape result = shape_of(instruction);
  if (opcode == "dot") {
    return count::count_dot(operand(0), result, numbers_in(field_in(instruction, 30).bytes, 1));
  }
  if (opcode == "convolution") {
    const std::string_view axes = field_in(instruction, 16).bytes;
    return count::count_convolution(
        operand(0), operand(1), result,
        {field_in(axes, 10).value, numbers_in(axes, 11), numbers_in(axes, 12)});
  }
  if (is_any(opcode, {"custom-call", "fft", "cholesky", "triangular-solve", "ragged-dot"})) {
    return std::nullopt;
  }
  if (!is_xla_elementwise(opcode)) return WorkCount{};
  return WorkCount{0, std::max(count::elements_of(result), count::elements_of(operand(0)))};
}

/// The body of a loop or a call is not entered: the trace shows each of its instructions run.
void list_parts(std::string_view instruction, const Computation& around, const Computations& all,
                std::size_t depth, std::vector<HloWork>& parts) {
  const std::string_view opcode = field_in(instruction, 2).bytes;
  if (opcode != "fusion") {
    const std::optional<WorkCount> work = work_of(instruction, opcode, around);
    if (work != WorkCount{}) parts.push_back({path_of(instruction), std::string{opcode}, work});
    return;
  }
  for (const std::uint64_t id : numbers_in(instruction, 38)) {
    const auto body = all.find(id);
    if (body == all.end() || depth == kDeepestFusion) continue;
    for (const auto& inner : body->second) {
      list_parts(inner.second, body->second, all, depth + 1, parts);
    }
  }
}

/// A fusion has the path of its last operator, but its time goes to the largest product in it.
void settle_paths(HloInstruction& instruction) {
  std::uint64_t most = 0;
  for (const HloWork& part : instruction.parts) {
    const std::uint64_t macs = part.work ? part.work->macs : 0;
    if (!part.path.empty() && (macs > most || instruction.path.empty())) {
      instruction.path = part.path;
    }
    if (macs > most) instruction.opcode = part.opcode;
    most = std::max(most, macs);
  }
  for (HloWork& part : instruction.parts) {
    if (part.path.empty()) part.path = instruction.path;
  }
}

}  // namespace

HloProgram read_hlo(std::string_view message) {
  Computations all;
  each_field(field_in(message, 1).bytes, [&](const Field& computation) {
    if (computation.number != 3) return;
    Computation& instructions = all[field_in(computation.bytes, 5).value];
    each_field(computation.bytes, [&](const Field& field) {
      if (field.number == 2) instructions[field_in(field.bytes, 35).value] = field.bytes;
    });
  });
  HloProgram program;
  for (const auto& [id, computation] : all) {
    for (const auto& [inner_id, bytes] : computation) {
      HloInstruction instruction{std::string{field_in(bytes, 2).bytes}, path_of(bytes)};
      list_parts(bytes, computation, all, 0, instruction.parts);
      settle_paths(instruction);
      program.emplace(field_in(bytes, 1).bytes, std::move(instruction));
    }
  }
  return program;
}

}  // namespace layerwatt::graph
