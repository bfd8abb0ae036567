// The error that users see.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

namespace layerwatt {

/// Bad input or a failed set-up. The message gives the object, the cause and the next step.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, int code = 0) : runtime_error{message}, code_{code} {}

  /// The errno behind it, or 0 if the fault lies in the content.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

/// "Cannot ACTION PATH: CAUSE. REMEDY"
Error file_error(std::string_view action, const std::filesystem::path& path, std::string_view cause,
                 std::string_view remedy, int code = 0);

/// The system's words for an errno, to go inside a sentence.
std::string describe_errno(int code);

}  // namespace layerwatt
