#include "bindings/backward.hpp"
#include "bindings/bind.hpp"
#include "bindings/capture.hpp"

namespace layerwatt::python {

void bind_capture(nb::module_& module) {
  nb::enum_<Role>(module, "Role")
      .value("LAYER", Role::layer)
      .value("WRAPPER", Role::wrapper)
      .value("LOSS", Role::loss)
      .value("CRITERION", Role::criterion)
      .value("FOREIGN", Role::foreign)
      .value("GUEST", Role::guest);
  nb::enum_<Activity>(module, "Activity")
      .value("INPUT", Activity::input)
      .value("OPTIMIZER", Activity::optimizer)
      .value("COMPILE", Activity::compile)
      .value("COLLECTIVE", Activity::collective)
      .value("COMPILED", Activity::compiled)
      .value("PROFILER", Activity::profiler);
  module.attr("WANTS_OUTPUT") = Capture::kWantsOutput;
  module.attr("TOP_LEVEL") = Capture::kTopLevel;
  nb::class_<Capture>(module, "Capture")
      .def(nb::init<std::shared_ptr<Session>, nb::callable, nb::callable>())
      .def("bind", &Capture::bind)
      .def("unbind", &Capture::unbind)
      .def("enter_module", &Capture::enter_module)
      .def("leave_module", [](Capture& self, nb::handle token) { self.leave(token_of(token)); })
      .def("enter", &Capture::enter_activity)
      .def("leave", &Capture::leave)
      .def("optimizer_stepped",
           [](Capture& self, std::uint32_t id) { self.mark(EventKind::optimizer_step, id); })
      .def("tag_outputs", &tag_outputs)
      .def("watch_cuda",
           [](Capture& self, nb::object probe) {
             self.devices.watch(self.session().devices(), std::move(probe));
           })
      .def("add_cuda_device", [](Capture& self, int ordinal) { self.devices.add(ordinal); })
      .def("backward_pass",
           [](std::shared_ptr<Capture> self) {
             return std::make_shared<BackwardPass>(std::move(self));
           })
      .def("close", &Capture::close);
  nb::class_<BackwardPass>(module, "BackwardPass")
      .def("begin", &BackwardPass::begin)
      .def("end", &BackwardPass::end);
  nb::class_<BackwardPass::Hook>(module, "_Hook")
      .def("__call__", [](const BackwardPass::Hook& self, nb::handle gradients) {
        self.pass->arrive(self.path, gradients);
      });
}

}  // namespace layerwatt::python
