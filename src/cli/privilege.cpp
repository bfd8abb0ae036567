#include "cli/privilege.hpp"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <map>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "sensors/discovery.hpp"
#include "sensors/inherited_files.hpp"
#include "sensors/platform.hpp"

namespace layerwatt::cli {
namespace {

/// Hides the environment, so that nothing in it can steer privileged code.
class HiddenEnvironment {
 public:
  HiddenEnvironment() : saved_{std::exchange(environ, none_.data())} {}
  HiddenEnvironment(const HiddenEnvironment&) = delete;
  HiddenEnvironment& operator=(const HiddenEnvironment&) = delete;
  ~HiddenEnvironment() { environ = saved_; }

 private:
  std::array<char*, 1> none_{};
  char** saved_;
};

std::uint32_t id_from_sudo(const char* variable) {
  const std::string text = environment_value(variable).value_or("");
  const auto id = parse_number<std::uint32_t>(text);
  // Reject UINT32_MAX, which system calls take to mean "leave the id unchanged".
  if (id && *id != UINT32_MAX) return *id;
  throw Error{fmt::format(
      "Cannot tell who called sudo: {} is '{}'. Nothing was run; call sudo from your own account.",
      variable, printable(text))};
}

/// Switches permanently to the user. Returns that user's values for the variables that sudo set to
/// root's.
std::map<std::string, std::string> become(uid_t user, gid_t group) {
  std::map<std::string, std::string> variables{{"HOME", "/"}, {"USER", std::to_string(user)}};
  const passwd* account = ::getpwuid(user);
  if (account != nullptr) {
    variables = {
        {"HOME", account->pw_dir}, {"USER", account->pw_name}, {"SHELL", account->pw_shell}};
  }
  const std::string& name = variables["LOGNAME"] = variables["USER"];
  // For root, setgid and setuid change the real, effective and saved ids alike.
  const bool done =
      (account != nullptr ? ::initgroups(name.c_str(), group) : ::setgroups(1, &group)) == 0 &&
      ::setgid(group) == 0 && ::setuid(user) == 0 && platform::renounce_privilege();
  const int error = errno;
  if (done && ::setuid(0) != 0 && ::geteuid() == user && ::getegid() == group) return variables;
  throw Error{fmt::format("Cannot give up root for user {}: {}. Nothing was run; leave out sudo.",
                          user, done ? "there is still a way back" : describe_errno(error))};
}

}  // namespace

bool leave_sudo() {
  if (::geteuid() != 0) return false;
  if (::getuid() != 0) {
    throw Error{
        "This program must not be set-user-ID. Nothing was run; clear that bit, and use sudo."};
  }
  if (!environment_value("SUDO_UID")) return false;
  const uid_t user = id_from_sudo("SUDO_UID");
  if (user == 0) return false;
  const gid_t group = id_from_sudo("SUDO_GID");
  Sensors sensors;
  std::map<std::string, std::string> variables;
  {
    const HiddenEnvironment hidden;
    sensors = find_processor_sensors("/sys");
    variables = become(user, group);
  }
  // Where sudo was told to keep the caller's environment, it is right already.
  const passwd* root = ::getpwuid(0);
  const auto home = environment_value("HOME");
  if (home && home != (root != nullptr ? root->pw_dir : "/root")) {
    variables.erase("HOME");
    variables.erase("SHELL");
  }
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  pass_to_descendants(sensors);
  return true;
}

}  // namespace layerwatt::cli
