#include "cli/command.hpp"

namespace layerwatt::cli {

const Command kDevicesCommand{};

}  // namespace layerwatt::cli
