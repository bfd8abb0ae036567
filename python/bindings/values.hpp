// Converts an operator's values between Python and the core. `Described` in count.pyi has the form.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "count/operator_call.hpp"

namespace layerwatt::python {

std::vector<count::Value> to_values(const nanobind::list& described);
/// A tensor becomes its shape, the number of its type and whether it needs a gradient.
nanobind::list to_python(const std::vector<count::Value>& values);

}  // namespace layerwatt::python
