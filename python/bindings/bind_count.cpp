#include <nanobind/stl/tuple.h>

#include "bindings/bind.hpp"
#include "bindings/values.hpp"
#include "count/model_counter.hpp"
#include "count/rules.hpp"
#include "report/count_report.hpp"

namespace layerwatt::python {
namespace {

void bind_model_counter(nb::module_& module) {
  using count::AutogradState;
  using count::ModelCounter;
  using count::SizeKind;
  nb::enum_<count::Hint>(module, "Hint")
      .value("NONE", count::Hint::none)
      .value("VIEW", count::Hint::view)
      .value("POINTWISE", count::Hint::pointwise);
  nb::enum_<SizeKind>(module, "Holding")
      .value("ELEMENTS", SizeKind::elements)
      .value("PARAMETERS", SizeKind::parameters)
      .value("GRADIENTS", SizeKind::gradients)
      .value("OPTIMIZER", SizeKind::optimizer)
      .value("OUTPUTS", SizeKind::outputs)
      .value("SAVED", SizeKind::saved);
  nb::class_<AutogradState>(module, "Moment")
      .def(nb::init<std::uint64_t, std::optional<std::uint64_t>, bool, bool>(), "next_node"_a,
           "running_node"_a.none(), "recording"_a, "in_function"_a);
  nb::class_<ModelCounter>(module, "Tally")
      .def("__init__",
           [](ModelCounter* self, const std::vector<std::optional<LayerId>>& parents) {
             std::vector<LayerId> ids;
             ids.reserve(parents.size());
             for (const auto& parent : parents) ids.push_back(parent.value_or(kNoLayer));
             new (self) ModelCounter{std::move(ids)};
           })
      .def("enter", &ModelCounter::enter)
      .def("leave", &ModelCounter::leave, "moment"_a, "forward_macs"_a.none(),
           "backward_macs"_a.none())
      .def(
          "add",
          [](ModelCounter& self, std::string_view name, count::Hint hint, const nb::list& arguments,
             const nb::list& results, std::optional<std::uint64_t> macs,
             const AutogradState& autograd) {
            self.add({name, to_values(arguments), to_values(results), hint}, macs, autograd);
          },
          "name"_a, "hint"_a, "arguments"_a, "results"_a, "macs"_a.none(), "moment"_a)
      .def("add_uncounted", &ModelCounter::add_uncounted)
      .def("settle", &ModelCounter::settle)
      .def("hold", &ModelCounter::hold);
  module.def("has_formula", &count::has_formula);
}

}  // namespace

void bind_count(nb::module_& module) {
  using Place = std::tuple<std::optional<LayerId>, std::string, std::string>;
  bind_model_counter(module);
  nb::class_<Counts>(module, "Counts")
      .def(
          "__init__",
          [](Counts* self, const count::ModelCounter& counter, const std::vector<Place>& places,
             bool backward, bool saved, bool optimizer) {
            if (places.empty()) throw nb::value_error("A model has at least one layer.");
            std::vector<LayerInfo> layers;
            layers.reserve(places.size());
            for (const auto& [parent, name, type] : places) {
              layers.push_back({parent.value_or(kNoLayer), name, type});
            }
            new (self) Counts{summarize(counter, layers, {backward, saved, optimizer})};
          },
          "tally"_a, "places"_a, "backward"_a, "saved"_a, "optimizer"_a)
      .def("json", [](const Counts& self) { return to_json(self); })
      .def(
          "table",
          [](const Counts& self, std::optional<std::size_t> depth, bool ascii) {
            return to_table(self, depth, ascii);
          },
          "depth"_a.none(), "ascii"_a);
}

}  // namespace layerwatt::python
