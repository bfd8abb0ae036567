#include "cli/adapter.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "cli/job.hpp"

namespace layerwatt::cli {
namespace {

// The script drops the current folder from sys.path, so that no file in it can run. It also avoids
// importing layerwatt, which takes longer than checking the cache does.
constexpr const char* kBuildScript = R"(import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, os
package = importlib.util.find_spec("layerwatt")
if package and package.origin:
    file = os.path.join(os.path.dirname(package.origin), "_torch", "adapter_build.py")
    spec = importlib.util.spec_from_file_location("__main__", file)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
)";

bool is_python(const std::filesystem::path& program) {
  const std::string name = program.filename();
  return name.starts_with("python") &&
         name.find_first_not_of("0123456789.t", sizeof "python" - 1) == std::string::npos;
}

/// The Python interpreter that runs the program: the program itself, or the one in its #! line, as
/// with torchrun.
std::optional<std::string> python_of(const std::string& program) {
  if (is_python(program)) return program;
  const auto file = find_program(program);
  if (std::error_code ignored; !file || !std::filesystem::is_regular_file(*file, ignored)) {
    return std::nullopt;
  }
  std::array<char, 256> line{};
  std::ifstream{*file}.getline(line.data(), line.size());
  if (!std::string_view{line.data()}.starts_with("#!")) return std::nullopt;
  std::istringstream words{line.data() + 2};
  for (std::string word; words >> word;) {
    if (is_python(word)) return word;
  }
  return std::nullopt;
}

}  // namespace

void build_adapter(const std::string& program) {
  const std::optional<std::string> python = python_of(program);
  if (!python) return;
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  // Standard input and output belong to the user's command. The build's messages are shown only on
  // a terminal.
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  if (::isatty(STDERR_FILENO) == 0) {
    ::posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  }
  const std::array<const char*, 4> words{python->c_str(), "-c", kBuildScript, nullptr};
  pid_t child = 0;
  if (::posix_spawnp(&child, words[0], &actions, nullptr, const_cast<char* const*>(words.data()),
                     environ) == 0) {
    while (::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  ::posix_spawn_file_actions_destroy(&actions);
}

}  // namespace layerwatt::cli
