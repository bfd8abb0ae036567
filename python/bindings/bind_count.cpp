#include "bindings/bind.hpp"

namespace layerwatt::python {

void bind_count(nb::module_& /*module*/) {}

}  // namespace layerwatt::python
