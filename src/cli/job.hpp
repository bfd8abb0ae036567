// Runs the command of `layerwatt run` as a child process.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace layerwatt::cli {

using Environment = std::map<std::string, std::string>;

/// A command in a child process, with this process's streams, descriptors and signal settings.
/// Make it before any thread or driver is started, so that the command inherits nothing of theirs.
class Job {
 public:
  /// The child waits for `start`. `extra` is added to its environment. Throws Error.
  Job(std::vector<std::string> command, const Environment& extra);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  /// Cancels the command if it was never started, and unblocks this process's signals.
  ~Job();

  /// Gives 0, or the errno with which the command could not be executed.
  int start();
  /// Passes signals on until the command ends, and gives its wait status.
  int wait();

 private:
  void pass_on(const siginfo_t& signal) const;

  sigset_t handled_{};
  sigset_t mask_before_{};
  File gate_;
  File failure_;
  pid_t child_ = 0;
};

/// The file that a shell would run for the name.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// Ends this process by the signal that ended a command, or else gives the command's exit status.
int exit_like(int wait_status);

}  // namespace layerwatt::cli
