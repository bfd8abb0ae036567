// Stands in for `nn.Module.__call__`, and takes the usual call of a layer without a Python frame.
//
// Only `module(...)` reaches it. Whoever looks the method up, as Dynamo and `inspect` do, gets the
// Python wrapper, which also takes every call that is not the usual one.
#pragma once

#include <nanobind/nanobind.h>

namespace layerwatt::python {

/// Adds the class `ModuleCall(wrapper)`. While its attribute `capture` is a Capture, that is the
/// only one to be told of calls.
void bind_module_call(nanobind::module_& module);

}  // namespace layerwatt::python
