#include "cli/command.hpp"

namespace layerwatt::cli {

const Command kRunCommand{};

}  // namespace layerwatt::cli
