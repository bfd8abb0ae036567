#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "bindings/bind.hpp"
#include "bindings/capture.hpp"
#include "bindings/graph_call.hpp"
#include "bindings/module_call.hpp"
#include "bindings/node_hooks.hpp"
#include "capture/self_test.hpp"
#include "count/tensor_sizes.hpp"

namespace layerwatt::python {
namespace {

using capture::Engine;

Engine& engine_at(std::uintptr_t address) {
  return *reinterpret_cast<Engine*>(address);  // NOLINT(performance-no-int-to-ptr): from ctypes.
}

/// Gives the parameters of the layers, with their children's, and stores their bytes if asked to.
std::vector<std::uint64_t> weigh(PythonCapture& self, const nb::list& weights,
                                 const std::vector<LayerId>& layers, bool stores,
                                 bool has_optimizer) {
  using Weight = std::tuple<LayerId, std::array<std::uint64_t, 4>, std::array<std::uint64_t, 4>>;
  std::array<std::vector<count::LayerTensor>, 4> held;
  for (const nb::handle one : weights) {
    const auto [layer, keys, sizes] = nb::cast<Weight>(one);
    for (std::size_t kind = 0; kind < held.size(); ++kind) {
      held[kind].push_back({keys[kind], layer, sizes[kind]});
    }
  }
  std::array<std::vector<std::uint64_t>, 4> sums;
  for (std::size_t kind = 0; kind < held.size(); ++kind) {
    sums[kind] = count::sum_tensor_sizes(std::move(held[kind]), self.core()->parents());
  }
  std::vector<std::uint64_t> parameters;
  for (const LayerId layer : layers) {
    parameters.push_back(sums[0].at(layer));
    if (!stores || !self.core()->is_open()) continue;
    self.session().work().add_bytes(layer,
                                    {sums[1][layer], sums[2][layer],
                                     has_optimizer ? std::optional{sums[3][layer]} : std::nullopt});
  }
  return parameters;
}

void bind_enums(nb::module_& module) {
  nb::enum_<Role>(module, "Role")
      .value("LAYER", Role::layer)
      .value("WRAPPER", Role::wrapper)
      .value("LOSS", Role::loss)
      .value("CRITERION", Role::criterion)
      .value("FOREIGN", Role::foreign)
      .value("GUEST", Role::guest);
  nb::enum_<Stock>(module, "Stock")
      .value("NO", Stock::no)
      .value("FUNCTION", Stock::function)
      .value("WEIGHTED", Stock::weighted)
      .value("CONTAINER", Stock::container);
  nb::enum_<Activity>(module, "Activity")
      .value("INPUT", Activity::input)
      .value("OPTIMIZER", Activity::optimizer)
      .value("COMPILE", Activity::compile)
      .value("COLLECTIVE", Activity::collective)
      .value("COMPILED", Activity::compiled)
      .value("GRAPH", Activity::graph)
      .value("PROFILER", Activity::profiler);
  nb::enum_<HolderKind>(module, "HolderKind")
      .value("WEIGHTS", HolderKind::weights)
      .value("GRADIENTS", HolderKind::gradients)
      .value("OPTIMIZER", HolderKind::optimizer)
      .value("ACTIVATIONS", HolderKind::activations);
  module.attr("ACCUMULATOR") = kAccumulator;
  module.attr("WANTS_OUTPUT") = PythonCapture::kWantsOutput;
  module.attr("TOP_LEVEL") = PythonCapture::kTopLevel;
}

}  // namespace

void bind_capture(nb::module_& module) {
  using Self = PythonCapture;
  bind_enums(module);
  bind_module_call(module);
  bind_graph_call(module);
  module.def("check_sample", &StepSampler::check);
  module.def("unobserved_engine", [](nb::callable next_node) {
    return reinterpret_cast<std::uintptr_t>(
        static_cast<Engine*>(&UnobservedEngine::with(std::move(next_node))));
  });
  module.def("adopt_engine", [](std::uintptr_t address, const nb::callable& work) {
    const WorkCount amount = capture::count_alone(engine_at(address), [&] { work(); });
    engine_at(address).listen(capture::Capture::listener());
    return std::pair{amount.macs, amount.elementwise};
  });
  nb::class_<Self::Counting>(module, "Counting")
      .def("__init__", [](Self::Counting* self, nb::type_object tensor, nb::type_object parameter,
                          nb::type_object kind, std::size_t offset, nb::tuple hooks,
                          const std::vector<std::string>& user_rules, nb::callable run_rule) {
        new (self) Self::Counting{
            {std::move(tensor), std::move(parameter), std::move(kind), offset, std::move(hooks)},
            {user_rules.begin(), user_rules.end()},
            std::move(run_rule)};
      });
  nb::class_<Self>(module, "Capture")
      .def(
          "__init__",
          [](Self* self, std::shared_ptr<Session> session, std::uintptr_t engine,
             nb::callable resolve, nb::callable on_batch, std::optional<Self::Counting> counting) {
            new (self) Self{std::move(session), engine_at(engine), std::move(resolve),
                            std::move(on_batch), std::move(counting)};
          },
          "session"_a, "engine"_a, "resolve"_a, "on_batch"_a, "counting"_a.none())
      .def("bind",
           [](Self& self, nb::handle bound, Role role, LayerId layer, Stock stock, bool has_rule) {
             self.bind({token_of(bound), Py_TYPE(bound.ptr()), layer, role, stock, has_rule});
           })
      .def("unbind", &Self::unbind)
      .def(
          "set_parent",
          [](Self& self, LayerId layer, std::optional<LayerId> parent) {
            self.core()->set_parent(layer, parent.value_or(kNoLayer));
          },
          "layer"_a, "parent"_a.none())
      .def("weigh", &weigh)
      .def("declare_held", &Self::declare_held)
      .def("store_memory", [](Self& self) { self.core()->store_memory(); })
      .def("enter_module", &Self::enter_module)
      .def(
          "leave_module",
          // The keywords stand in for the output of a call that has none, since None is an output.
          [](Self& self, nb::handle keywords, nb::handle output) {
            self.leave_module(token_of(keywords), output.is(keywords) ? nb::handle{} : output);
          },
          "keywords"_a, "output"_a.none())
      .def("enter", [](Self& self, Activity activity,
                       Token token) { self.core()->enter_activity(activity, token); })
      .def("leave", [](Self& self, Token token) { self.core()->leave(token); })
      .def(
          "apply_rule",
          [](Self& self, Token token, std::optional<std::uint64_t> forward,
             std::optional<std::uint64_t> backward) {
            self.core()->apply_rule(token, forward, backward);
          },
          "token"_a, "forward"_a.none(), "backward"_a.none())
      .def(
          "note_generated_kernels",
          [](Self& self, bool are_known) {
            self.core()->note_unseen(
                are_known ? std::nullopt : std::optional{Diagnostic{Code::macs_generated_kernels}});
          })
      .def_prop_ro(
          "is_idle",
          [](Self& self) { return self.core()->is_open() && !self.core()->context().busy; })
      .def("graph_owner",
           [](Self& self) -> std::optional<std::int64_t> {
             const std::optional<Site> site = self.core()->graph_owner();
             if (!site) return std::nullopt;
             return site->is_layer() ? std::int64_t{site->layer()} : -1;
           })
      .def("set_accumulator",
           [](Self& self, std::uintptr_t parameter, LayerId kernel) {
             self.core()->set_accumulator(parameter, kernel);
           })
      .def("sample", [](Self& self, double share) { self.core()->sample(share); })
      .def("optimizer_stepped",
           [](Self& self, std::uint32_t id) { self.core()->mark(EventKind::optimizer_step, id); })
      .def("watch_cuda", &Self::watch_cuda)
      .def("add_cuda_device", [](Self& self, int ordinal) { self.core()->devices().add(ordinal); })
      .def_prop_ro("wants_saved_bytes", [](Self& self) { return self.core()->wants_saved_bytes(); })
      .def("saved_bytes_roots", [](Self& self) { return self.core()->saved_bytes_roots(); })
      .def(
          "begin_backward",
          [](Self& self, Token token, bool whole, bool accumulates, bool one_thread,
             const std::optional<nb::list>& not_saved) {
            const Stopwatch stopwatch{self.core()->own_time()};
            return self.core()->begin_backward(
                {token, whole, accumulates, one_thread,
                 not_saved ? std::optional{self.storages_of(*not_saved)} : std::nullopt});
          },
          "token"_a, "whole"_a, "accumulates"_a, "one_thread"_a, "not_saved"_a.none())
      .def("end_backward",
           [](Self& self, Token token) {
             self.core()->end_backward(token);
             self.run_rules();
           })
      .def("hook_nodes",
           [](Self& self, const nb::list& roots, nb::list handles) {
             hook_nodes(self.core(), roots, std::move(handles));
           })
      .def("close", &Self::close);
  nb::class_<NodeHook>(module, "_Hook")
      .def("__call__", [](const NodeHook& self, nb::handle /*gradients*/) { self(); });
}

}  // namespace layerwatt::python
