#include "cli/command.hpp"

namespace layerwatt::cli {

const Command kCompareCommand{};

}  // namespace layerwatt::cli
