#include "bench/tune.hpp"
#include "bindings/bind.hpp"
#include "report/bench_report.hpp"
#include "results/results.hpp"

namespace layerwatt::python {

void bind_tune(nb::module_& module) {
  nb::class_<TuningLimits>(module, "TuningLimits")
      .def(nb::init<double, std::optional<double>, std::optional<std::uint64_t>>(), "tolerance"_a,
           "max_slowdown"_a.none(), "max_memory"_a.none());
  nb::class_<TrialFacts>(module, "TrialFacts")
      .def(nb::init<std::string, std::string, bool, bool>())
      .def_rw("one_off_seconds", &TrialFacts::one_off_seconds)
      .def_rw("output_difference", &TrialFacts::output_difference)
      .def_rw("gradient_difference", &TrialFacts::gradient_difference)
      .def_rw("peak_bytes", &TrialFacts::peak_bytes)
      .def_rw("error", &TrialFacts::error);
  nb::class_<SampledLoop>(module, "SampledLoop").def(nb::init<TimedLoop, double>());
  nb::class_<PairedTrial>(module, "PairedTrial")
      .def(nb::init<TrialFacts, TuningLimits, bool>())
      .def_rw("facts", &PairedTrial::facts)
      .def("add_pair", &PairedTrial::add_pair)
      .def_prop_ro("has_fault", [](const PairedTrial& self) { return self.fault().has_value(); })
      .def("is_undecided", &PairedTrial::is_undecided)
      .def_prop_ro(
          "lowest_saving",
          [](const PairedTrial& self) { return self.judge().saving.value_or(Interval{}).low; })
      .def_prop_ro("accepted_saving", [](const PairedTrial& self) {
        const TunedTrial trial = self.judge();
        return trial.rejection ? 0 : trial.saving.value_or(Interval{}).value;
      });
  module.def("tuning_evidence", [](const Results& run) { return tuning_evidence(run.profile()); });
  nb::class_<Tuning>(module, "Tuning")
      .def(
          "__init__",
          [](Tuning* self, const TrialFacts& baseline, double samples,
             const std::vector<PairedTrial>& trials, const std::optional<PairedTrial>& confirmation,
             const TuningLimits& limits, std::uint64_t steps, const Grid& grid) {
            new (self) Tuning{
                summarize_tuning({baseline, samples, trials, confirmation}, limits, steps, grid)};
          },
          "baseline"_a, "samples_per_step"_a, "trials"_a, "confirmation"_a.none(), "limits"_a,
          "steps"_a, "grid"_a)
      .def("table", [](const Tuning& self, bool ascii) { return to_table(self, ascii); })
      .def("json", [](const Tuning& self) { return to_json(self); });
}

}  // namespace layerwatt::python
