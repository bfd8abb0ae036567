// One call of an operator, as far as counting needs it: shapes, and no values.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace layerwatt::count {

using Shape = std::vector<std::uint64_t>;

struct Value {
  enum class Kind : std::uint8_t {
    other,
    number,
    list,
    dense,
    sparse,  ///< `number` is how many elements it stores.
    ragged,  ///< Likewise, and it has no shape.
  };

  Kind kind = Kind::other;
  Shape shape;
  bool needs_gradient = false;
  std::int64_t number = 0;
  std::vector<Value> items;
};

/// What the framework itself says of an operator.
enum class Hint : std::uint8_t { none, view, pointwise };

struct OperatorCall {
  std::string_view name;         ///< "aten::addmm", without the overload.
  std::vector<Value> arguments;  ///< In the order of the schema.
  std::vector<Value> results;
  Hint hint = Hint::none;
};

}  // namespace layerwatt::count
