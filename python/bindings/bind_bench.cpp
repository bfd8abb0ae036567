#include <nanobind/stl/array.h>

#include "bench/benchmark.hpp"
#include "bench/isolate.hpp"
#include "bindings/bind.hpp"
#include "record/device_clock.hpp"
#include "report/bench_report.hpp"
#include "results/results.hpp"
#include "session/session.hpp"

namespace layerwatt::python {
namespace {

void bind_steady_state(nb::module_& module) {
  nb::class_<TimedLoop>(module, "Stretch").def(nb::init<std::vector<Nanos>, std::uint64_t>());
  nb::class_<SteadyStateMeter>(module, "Gauge")
      .def(
          "__init__",
          [](SteadyStateMeter* self, Session& session) {
            new (self) SteadyStateMeter{*session.snapshot()};
          },
          WithoutGil{})
      .def("next_seconds", &SteadyStateMeter::next_seconds, "so_far"_a, "limit"_a.none());
  module.def("declare_cuda_devices", [](Session& session, const std::vector<int>& ordinals) {
    for (const int ordinal : ordinals) {
      session.devices().add({cuda_uuid(ordinal), "cuda:" + std::to_string(ordinal)}, nullptr);
    }
    session.devices().declare_known();
  });
}

void bind_isolation(nb::module_& module) {
  nb::class_<Replay>(module, "Replay")
      .def(nb::init<TimedLoop, std::optional<TimedLoop>>(), "stretch"_a, "baseline"_a.none());
  nb::class_<ReplayedCall>(module, "ReplayedCall")
      .def(nb::init<LayerId, std::optional<std::size_t>, std::array<bool, 2>,
                    std::array<std::optional<std::size_t>, 2>>(),
           "layer"_a, "caller"_a.none(), "ran"_a, "replays"_a);
  module.def("isolate", &Results::isolated, "analysis"_a, "calls"_a, "replays"_a, "in_run"_a.none(),
             WithoutGil{});
  nb::class_<Isolation>(module, "Isolation")
      .def("table", [](const Isolation& self,
                       const TableOptions& options) { return to_table(self, options); })
      .def("json", [](const Isolation& self) { return to_json(self); });
}

void bind_benchmark(nb::module_& module) {
  nb::class_<Setting>(module, "Setting")
      .def(nb::init<std::string, std::string, std::optional<std::uint64_t>>(), "device"_a,
           "precision"_a, "batch_size"_a.none());
  nb::class_<Trial>(module, "Trial")
      .def(nb::init<Setting, std::string>())
      .def_static("of", &summarize_trial);
  nb::class_<Benchmark>(module, "Benchmark")
      .def("__init__",
           [](Benchmark* self, std::vector<Trial> trials) {
             new (self) Benchmark{rank_trials(std::move(trials))};
           })
      .def("table", [](const Benchmark& self, bool ascii) { return to_table(self, ascii); })
      .def("json", [](const Benchmark& self) { return to_json(self); });
}

}  // namespace

void bind_bench(nb::module_& module) {
  bind_steady_state(module);
  bind_isolation(module);
  bind_benchmark(module);
}

}  // namespace layerwatt::python
