// Times the kernels of a compiled graph, whose generated code calls `mark_kernel` before each.
#pragma once

#include <nanobind/nanobind.h>

namespace layerwatt::python {

void bind_graph_call(nanobind::module_& module);

}  // namespace layerwatt::python
