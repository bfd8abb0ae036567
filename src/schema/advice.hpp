// One piece of advice in a profile.
#pragma once

#include <optional>
#include <string>

namespace layerwatt {

struct Advice {
  std::string kind;  ///< One of those in docs/advice.md.
  std::string title;
  std::string evidence;
  std::string fix;
  std::optional<double> seconds;  ///< At stake over the run.
  std::optional<double> joules;
  std::optional<std::string> trial;  ///< The kind of change in `tune()` that would test the fix.
};

}  // namespace layerwatt
