// Each file bind_NAME.cpp adds one part of the module, whose types are in layerwatt/_core/NAME.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/gil.hpp"

namespace layerwatt::python {

namespace nb = nanobind;
namespace fs = std::filesystem;
using WithoutGil = nb::call_guard<GilReleased>;
using Lengthy = nb::call_guard<LongWork>;
using nb::literals::operator""_a;

/// Any object as valid UTF-8. A name that was made from a path may hold bytes that are not text.
inline std::string text_of(nb::handle value) {
  const auto bytes =
      nb::cast<nb::bytes>(nb::str(value).attr("encode")("utf-8", "backslashreplace"));
  return {bytes.c_str(), bytes.size()};
}

void bind_series(nb::module_& module);
void bind_results(nb::module_& module);
void bind_session(nb::module_& module);
void bind_capture(nb::module_& module);
void bind_count(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_bench(nb::module_& module);
void bind_tune(nb::module_& module);

}  // namespace layerwatt::python
