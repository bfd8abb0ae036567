#include "import/kineto_arguments.hpp"

#include "base/words.hpp"

namespace layerwatt::import {
namespace {

using Kind = TraceArgument::Kind;

/// Reads "[2, 3]" as a tensor's shape, and "[[2], [3]]" as a list of tensors.
TraceArgument read_shape(JsonScanner& json, bool in_list = false) {
  TraceArgument argument;
  json.elements([&] {
    if (!in_list && json.peek() == '[') {
      argument.kind = Kind::list;
      argument.items.push_back(read_shape(json, true));
    } else if (const auto size = parse_whole(json.value()); size >= 0) {
      argument.kind = Kind::tensor;
      argument.shape.push_back(static_cast<std::uint64_t>(*size));
    }
  });
  return argument;
}

/// Reads "3" or "True". Anything else is of no use for counting.
TraceArgument read_number(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  if (is_any(text, {"True", "False"})) return {Kind::number, text == "True" ? 1 : 0};
  const auto number = parse_whole(text);
  return number ? TraceArgument{Kind::number, *number} : TraceArgument{};
}

/// Values are strings that hold a number, or a list such as "[1, 1]".
TraceArgument read_value(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return read_number(text);
  TraceArgument list{Kind::list};
  for (text = text.substr(1, text.size() - 2); !text.empty();) {
    const std::string_view item = text.substr(0, text.find(','));
    list.items.push_back(read_number(item));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
  }
  return list;
}

/// A copy of the text with the zeros after it that stop a JsonScanner.
std::string padded(std::string_view text) {
  return std::string{text}.append(Input::kPadding, '\0');
}

TraceArguments read_arguments(const ChromeEvent& event) {
  const std::string shapes_text = padded(event.input_shapes);
  TraceArguments arguments;
  JsonScanner shapes{shapes_text};
  shapes.elements([&] { arguments.push_back(read_shape(shapes)); });
  // Only arguments without a shape need their type or their value.
  const auto each_shapeless = [&](std::string_view list, const auto& visit) {
    if (!list.starts_with('[')) return;
    const std::string copy = padded(list);
    JsonScanner json{copy};
    std::size_t place = 0;
    json.elements([&] {
      const std::string_view text = json.value();
      if (place < arguments.size() && arguments[place].kind == Kind::other) {
        visit(arguments[place], text);
      }
      ++place;
    });
  };
  each_shapeless(event.input_values, [](TraceArgument& argument, std::string_view text) {
    argument = read_value(text);
  });
  each_shapeless(event.input_types, [](TraceArgument& argument, std::string_view type) {
    // A tensor with no axes has the C++ name of its elements. Other types start with a capital.
    if (!type.empty() && type[0] >= 'a' && type[0] <= 'z') argument.kind = Kind::tensor;
  });
  return arguments;
}

}  // namespace

std::uint32_t KinetoArguments::intern(const ChromeEvent& event) {
  if (!event.input_shapes.starts_with('[')) return 0;
  key_.assign(event.input_shapes).append(event.input_values).append(event.input_types);
  if (const auto known = places_.find(std::string_view{key_}); known != places_.end()) {
    return known->second;
  }
  if (!builder_->has_room_for_arguments(key_.size())) return 0;
  return places_[key_] = builder_->add_arguments(read_arguments(event), key_.size());
}

}  // namespace layerwatt::import
