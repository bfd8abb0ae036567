#include "base/error.hpp"

#include <cctype>
#include <system_error>

#include "base/text.hpp"

namespace layerwatt {

Error file_error(std::string_view action, const std::filesystem::path& path, std::string_view cause,
                 std::string_view remedy, int code) {
  std::string message = "Cannot ";
  message.append(action).append(" ").append(printable(path.string()));
  message.append(": ").append(cause).append(". ").append(remedy);
  return Error{message, code};
}

std::string describe_errno(int code) {
  std::string text = std::generic_category().message(code);
  if (!text.empty()) text[0] = static_cast<char>(std::tolower(static_cast<unsigned char>(text[0])));
  return text;
}

}  // namespace layerwatt
