#include "bindings/backward.hpp"
#include "bindings/bind.hpp"
#include "bindings/capture.hpp"
#include "bindings/quick_function.hpp"
#include "record/stopwatch.hpp"

namespace layerwatt::python {

namespace {

nb::object enter_module(Capture& capture, PyObject* const* arguments) {
  const Stopwatch stopwatch{capture.session().recorder()};
  return nb::steal(PyLong_FromLong(capture.enter_module(arguments[0], arguments[1], arguments[2])));
}

nb::object leave_module(Capture& capture, PyObject* const* arguments) {
  const Stopwatch stopwatch{capture.session().recorder()};
  capture.leave(token_of(arguments[0]));
  return nb::none();
}

nb::object new_pass(const BackwardPass& unused, PyObject* const* /*arguments*/) {
  return nb::cast(std::make_shared<BackwardPass>(unused));
}

}  // namespace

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
      .def(nb::init<std::shared_ptr<Session>, nb::callable, nb::object>())
      .def("bind", &Capture::bind)
      .def("unbind", &Capture::unbind)
      .def_prop_ro("enter_module", &quick_function<enter_module, 3, Capture>)
      .def_prop_ro("leave_module", &quick_function<leave_module, 1, Capture>)
      .def("enter", &Capture::enter_activity)
      .def("leave", &Capture::leave)
      .def("sample", [](Capture& self, double share) { self.sampler = StepSampler{share}; })
      .def("optimizer_stepped",
           [](Capture& self, std::uint32_t id) { self.mark(EventKind::optimizer_step, id); })
      .def("tag_outputs", &tag_outputs)
      .def("watch_cuda",
           [](Capture& self, nb::object probe) {
             self.devices.watch(self.session().devices(), std::move(probe));
           })
      .def("add_cuda_device", [](Capture& self, int ordinal) { self.devices.add(ordinal); })
      .def(
          "backward_passes",
          [](std::shared_ptr<Capture> self, std::shared_ptr<SharedHook> shared) {
            return quick_function<new_pass, 0>(
                std::make_shared<BackwardPass>(std::move(self), std::move(shared)));
          },
          "shared"_a.none())
      .def("close", &Capture::close);
  module.def("check_sample", &StepSampler::check);
  nb::class_<SharedHook>(module, "SharedHook")
      .def(nb::init<std::shared_ptr<Capture>, nb::object, nb::dict, nb::callable>());
  nb::class_<BackwardPass>(module, "BackwardPass")
      .def("begin", &BackwardPass::begin)
      .def("end", &BackwardPass::end);
  nb::class_<BackwardPass::Hook>(module, "_Hook")
      .def("__call__", [](const BackwardPass::Hook& self, nb::handle gradients) {
        self.pass->arrive(self.path, gradients);
      });
}

}  // namespace layerwatt::python
