#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace layerwatt::python {

/// A number that changes when a module in the tree is replaced or changes mode, or a parameter is
/// resized, frozen or thawed. It is taken at every step, so it is not written in Python.
std::uint64_t fingerprint(nanobind::handle module);

}  // namespace layerwatt::python
