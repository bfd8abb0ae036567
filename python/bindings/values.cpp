#include "bindings/values.hpp"

#include <nanobind/stl/vector.h>

namespace layerwatt::python {
namespace {

namespace nb = nanobind;
using count::Value;

Value to_value(nb::handle described) {
  Value value;
  if (nb::isinstance<nb::list>(described)) {
    value = {.kind = Value::Kind::list, .items = to_values(nb::borrow<nb::list>(described))};
  } else if (nb::isinstance<nb::tuple>(described)) {
    value.needs_gradient = nb::cast<bool>(described[1]);
    value.kind =
        nb::try_cast(described[2], value.number) ? Value::Kind::sparse : Value::Kind::dense;
    if (!nb::try_cast(described[0], value.shape)) value.kind = Value::Kind::ragged;
    value.items = to_values(nb::cast<nb::list>(described[3]));
    value.storage = nb::cast<std::uintptr_t>(described[4]);
  } else if (nb::try_cast(described, value.number)) {
    value.kind = Value::Kind::number;
  }
  return value;
}

}  // namespace

std::vector<Value> to_values(const nb::list& described) {
  std::vector<Value> values;
  for (const nb::handle one : described) values.push_back(to_value(one));
  return values;
}

nb::list to_python(const std::vector<Value>& values) {
  nb::list described;
  for (const Value& value : values) {
    if (value.kind == Value::Kind::dense || value.kind == Value::Kind::sparse) {
      described.append(nb::make_tuple(value.shape, value.type, value.needs_gradient));
    } else if (value.kind == Value::Kind::list || value.kind == Value::Kind::ragged) {
      described.append(to_python(value.items));
    } else if (value.kind == Value::Kind::number) {
      described.append(value.number);
    } else if (value.kind == Value::Kind::real) {
      described.append(value.real);
    } else {
      described.append(nb::none());
    }
  }
  return described;
}

}  // namespace layerwatt::python
