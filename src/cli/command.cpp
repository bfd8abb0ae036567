#include "cli/command.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdio>

#include "base/environment.hpp"
#include "base/words.hpp"

namespace layerwatt::cli {

bool Arguments::next() {
  if (!plain_ && !rest_.empty() && rest_.front() == "--") {
    plain_ = true;
    rest_ = rest_.subspan(1);
  }
  if (rest_.empty()) return false;
  word_ = rest_.front();
  rest_ = rest_.subspan(1);
  joined_.reset();
  const std::size_t equals = word_.find('=');
  if (!plain_ && word_.starts_with("--") && equals != std::string::npos) {
    joined_ = word_.substr(equals + 1);
    word_.resize(equals);
  }
  return true;
}

std::string Arguments::value() {
  if (joined_) return *joined_;
  if (rest_.empty()) throw usage_error(word_ + " needs a value.");
  std::string text = rest_.front();
  rest_ = rest_.subspan(1);
  return text;
}

Error Arguments::unknown() const {
  return usage_error("Unknown option '" + word_ + (joined_ ? "=" + *joined_ : "") + "'.");
}

Error Arguments::bad_value(std::string_view expected, const std::string& text) const {
  return usage_error(fmt::format("{} takes {}, not '{}'.", word_, expected, text));
}

int write_help(const Command& command) {
  write_output(fmt::format("Usage: layerwatt {}\n\n{}", command.usage, command.help));
  return 0;
}

Error usage_error(const std::string& problem) {
  return Error{printable(problem) + " See `layerwatt --help`."};
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  throw file_error("write", "standard output", describe_errno(errno),
                   "Send it somewhere with room.");
}

std::optional<std::size_t> terminal_width(int descriptor) {
  const auto given = parse_number<std::size_t>(environment_value("COLUMNS").value_or(""));
  if (given > 0U) return given;
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

bool terminal_takes_utf8() {
  if (environment_value("TERM") == "dumb") return false;
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    std::string locale = lower_case(environment_value(name).value_or(""));
    if (locale.empty()) continue;
    std::erase(locale, '-');
    return locale.find("utf8") != std::string::npos;
  }
  return false;
}

}  // namespace layerwatt::cli
