#include "cli/job.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "sensors/platform.hpp"

namespace layerwatt::cli {
namespace {

constexpr std::array kPassedOn{SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                               SIGALRM, SIGABRT, SIGTSTP, SIGCONT, SIGWINCH};

Error cannot_start() {
  return Error{"Cannot start the command: " + describe_errno(errno) +
               ". Raise the limits on processes and open files, or free some memory."};
}

/// The ends for reading and for writing.
std::pair<File, File> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw cannot_start();
  return {File{ends[0]}, File{ends[1]}};
}

template <typename Value>
bool receive(const File& pipe, Value& value) {
  return ::read(pipe.descriptor(), &value, sizeof value) == sizeof value;
}

void raise_unblocked(int signal) {
  sigset_t only;
  sigset_t before;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, &before);
  static_cast<void>(::raise(signal));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

int execute(std::vector<std::string>& command, const Environment& extra) {
  for (const auto& [name, value] : extra) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  ::execvp(words.front(), words.data());
  return errno;
}

}  // namespace

Job::Job(std::vector<std::string> command, const Environment& extra) {
  auto [gate, opener] = make_pipe();
  auto [failure, reporter] = make_pipe();
  sigemptyset(&handled_);
  sigaddset(&handled_, SIGCHLD);
  for (const int signal : kPassedOn) sigaddset(&handled_, signal);
  pthread_sigmask(SIG_BLOCK, &handled_, &mask_before_);
  // If SIGCHLD were ignored, the kernel would discard the command's exit status.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  platform::adopt_orphans();  // Their CPU time is the job's too.
  child_ = ::fork();
  if (child_ < 0) throw cannot_start();
  if (child_ == 0) {
    opener = File{};
    if (char go = 0; receive(gate, go)) {
      static_cast<void>(std::signal(SIGCHLD, on_child));
      pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
      const int error = execute(command, extra);
      static_cast<void>(reporter.write({reinterpret_cast<const char*>(&error), sizeof error}));
    }
    ::_exit(EXIT_FAILURE);
  }
  // Survive a closed standard error or a full quota, so that the command's status is still
  // returned.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  gate_ = std::move(opener);
  failure_ = std::move(failure);
}

Job::~Job() {
  gate_ = File{};
  if (child_ > 0) ::waitpid(child_, nullptr, 0);
  // Discard pending signals, which were meant for the command.
  const timespec at_once{};
  while (::sigtimedwait(&handled_, nullptr, &at_once) > 0) {
  }
  pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
}

int Job::start() {
  static_cast<void>(gate_.write("!"));
  int error = 0;
  return receive(failure_, error) ? error : 0;
}

int Job::wait() {
  while (true) {
    int status = 0;
    while (true) {
      const pid_t ended = ::waitpid(-1, &status, WNOHANG);
      if (ended <= 0) break;
      if (ended != child_) continue;
      child_ = 0;
      return status;
    }
    siginfo_t signal{};
    if (::sigwaitinfo(&handled_, &signal) > 0 && signal.si_signo != SIGCHLD) pass_on(signal);
  }
}

void Job::pass_on(const siginfo_t& signal) const {
  const int number = signal.si_signo;
  // Forward the signal only if the child has not got it already. A terminal signals its whole
  // foreground group, except that a hang-up goes only to the session leader.
  const bool leader_only = (number == SIGHUP || number == SIGCONT) && ::getsid(0) == ::getpid();
  const bool from_terminal = signal.si_code > 0 && number != SIGALRM && !leader_only;
  const bool has_it = from_terminal ? ::getpgid(child_) == ::getpgrp() : signal.si_pid == child_;
  if (!has_it) ::kill(child_, number);
  if (number == SIGTSTP) raise_unblocked(SIGTSTP);
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  std::istringstream folders{environment_value("PATH").value_or("/bin:/usr/bin")};
  std::error_code ignored;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path file = std::filesystem::path{folder} / name;
    if (std::filesystem::is_regular_file(file, ignored)) return file;
  }
  return std::nullopt;
}

int exit_like(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int signal = WTERMSIG(wait_status);
  const rlimit no_core{};  // Our core dump would overwrite the command's.
  ::setrlimit(RLIMIT_CORE, &no_core);
  static_cast<void>(std::signal(signal, SIG_DFL));
  raise_unblocked(signal);
  return 128 + signal;  // Reached as PID 1, which ignores its own signals.
}

}  // namespace layerwatt::cli
