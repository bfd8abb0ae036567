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
    real,
    list,
    dense,   ///< If it holds offsets, `items` has those that were read: all, or the last.
    sparse,  ///< `number` is how many elements it stores.
    ragged,  ///< It has no shape. `items` has the dense tensors that it is a batch of.
  };

  Kind kind = Kind::other;
  Shape shape;
  bool needs_gradient = false;
  std::int64_t number = 0;
  std::vector<Value> items;
  double real = 0;
  int type = 0;                ///< The engine's number for the type of a tensor's elements.
  std::uintptr_t storage = 0;  ///< Equal for views of one tensor, and 0 if it has no memory.
  std::uint64_t storage_bytes = 0;
  bool holds_integers = false;
};

/// Visits the tensors that have memory, also those in lists.
template <typename Visitor>
void for_each_stored(const std::vector<Value>& values, const Visitor& visit) {
  for (const Value& value : values) {
    if (value.storage != 0) visit(value);
    if (value.kind == Value::Kind::list) for_each_stored(value.items, visit);
  }
}

/// Whether one of the values is a view of that storage.
inline bool uses(const std::vector<Value>& values, std::uintptr_t storage) {
  bool found = false;
  for_each_stored(values, [&](const Value& value) { found = found || value.storage == storage; });
  return found;
}

/// What the framework itself says of an operator.
enum class Hint : std::uint8_t { none, view, pointwise };

struct OperatorCall {
  std::string_view name;         ///< "aten::addmm", without the overload.
  std::vector<Value> arguments;  ///< In the order of the schema.
  std::vector<Value> results;
  Hint hint = Hint::none;
};

}  // namespace layerwatt::count
