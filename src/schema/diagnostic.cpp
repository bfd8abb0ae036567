#include "schema/diagnostic.hpp"

#include <fmt/format.h>

namespace layerwatt {
namespace {

std::string join_messages(const Diagnostics& parts, std::string_view separator) {
  std::string text;
  for (const Diagnostic& part : parts) {
    text.append(&part == parts.data() ? "" : separator).append(message(part));
  }
  return text;
}

/// One of "a|b|c".
std::string_view alternative(std::string_view choices, std::int64_t index) {
  for (; index != 0; --index) {
    const std::size_t bar = choices.find('|');
    if (bar == std::string_view::npos) throw fmt::format_error{"no such alternative"};
    choices.remove_prefix(bar + 1);
  }
  return choices.substr(0, choices.find('|'));
}

/// `field` is what stands between the braces, after any number. Throws for an argument of a type
/// that the field cannot take.
std::string fill_field(std::string_view field, const Diagnostic::Argument& argument) {
  if (field.starts_with('?') || field.starts_with('#')) {
    const std::int64_t number = std::get<std::int64_t>(argument);
    const std::int64_t plural = number == 1 ? 0 : 1;
    return std::string{alternative(field.substr(1), field.front() == '?' ? number : plural)};
  }
  return std::visit(
      [&]<typename Value>(const Value& value) {
        if constexpr (std::same_as<Value, Diagnostics>) {
          return join_messages(value, field.empty() ? " " : field.substr(1));
        } else {
          return fmt::format(fmt::runtime(fmt::format("{{{}}}", field)), value);
        }
      },
      argument);
}

}  // namespace

std::optional<Diagnostic> Diagnostic::named(std::string_view code,
                                            std::vector<Argument> arguments) {
  const auto* const found = std::ranges::find(kCodes, code, &CodeInfo::name);
  if (found == kCodes.end()) return std::nullopt;
  Diagnostic diagnostic;
  diagnostic.code_ = static_cast<Code>(found - kCodes.begin());
  diagnostic.arguments_ = std::move(arguments);
  if (diagnostic.arguments_.size() != argument_count(diagnostic.code_)) return std::nullopt;
  try {
    static_cast<void>(message(diagnostic));
  } catch (const fmt::format_error&) {
    return std::nullopt;
  } catch (const std::bad_variant_access&) {
    return std::nullopt;
  }
  return diagnostic;
}

const Diagnostic& Diagnostic::unwrapped() const {
  if (code_ < Code::from_process || code_ > Code::from_run) return *this;
  const auto* const inner = std::get_if<Diagnostics>(&arguments_.front());
  return inner == nullptr || inner->empty() ? *this : inner->front().unwrapped();
}

bool Diagnostic::operator==(const Diagnostic& other) const {
  return code_ == other.code_ && arguments_ == other.arguments_;
}

std::string message(const Diagnostic& diagnostic) {
  std::string_view rest = kCodes[static_cast<std::size_t>(diagnostic.code())].sentence;
  std::string text;
  for (std::size_t next = 0, open = 0; (open = rest.find('{')) != std::string_view::npos;) {
    const std::size_t close = rest.find('}', open);
    std::string_view field = rest.substr(open + 1, close - open - 1);
    const bool numbered = !field.empty() && field.front() >= '0' && field.front() <= '9';
    const std::size_t index = numbered ? static_cast<std::size_t>(field.front() - '0') : next++;
    field.remove_prefix(numbered ? 1 : 0);
    text.append(rest.substr(0, open)).append(fill_field(field, diagnostic.arguments().at(index)));
    rest.remove_prefix(close + 1);
  }
  return text.append(rest);
}

std::string message(const Diagnostics& diagnostics) { return join_messages(diagnostics, " "); }

}  // namespace layerwatt
