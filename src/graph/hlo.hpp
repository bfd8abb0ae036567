// Reads a program that XLA compiled, in the form (HloProto) that a trace holds.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/counts.hpp"

namespace layerwatt::graph {

/// A part of an instruction that costs something, with the path that the framework gave it.
struct HloWork {
  std::string path;
  std::string opcode;
  std::optional<WorkCount> work;  ///< Empty if there is no rule.
};

struct HloInstruction {
  std::string opcode;          ///< For a fusion, that of its largest product if it has one.
  std::string path;            ///< As in "jit(step)/jvp(Net)/head/dot_general". It may be empty.
  std::vector<HloWork> parts;  ///< Several, for a fusion.
};

/// By the instructions' names, which are unique in a program.
using HloProgram = std::map<std::string, HloInstruction, std::less<>>;

HloProgram read_hlo(std::string_view message);

}  // namespace layerwatt::graph
