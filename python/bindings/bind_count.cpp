#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>

#include "bindings/bind.hpp"
#include "bindings/fingerprint.hpp"
#include "count/rules.hpp"
#include "count/stored.hpp"
#include "report/count_report.hpp"
#include "session/session.hpp"

namespace layerwatt::python {
namespace {

using count::Value;

std::vector<Value> to_values(const nb::list& described);

/// See `Described` in count.pyi.
Value to_value(nb::handle described) {
  Value value;
  if (nb::isinstance<nb::list>(described)) {
    value = {.kind = Value::Kind::list, .items = to_values(nb::borrow<nb::list>(described))};
  } else if (nb::isinstance<nb::tuple>(described)) {
    value.needs_gradient = nb::cast<bool>(described[1]);
    value.kind =
        nb::try_cast(described[2], value.number) ? Value::Kind::sparse : Value::Kind::dense;
    if (!nb::try_cast(described[0], value.shape)) value.kind = Value::Kind::ragged;
  } else if (nb::try_cast(described, value.number)) {
    value.kind = Value::Kind::number;
  }
  return value;
}

std::vector<Value> to_values(const nb::list& described) {
  std::vector<Value> values;
  for (const nb::handle one : described) values.push_back(to_value(one));
  return values;
}

void bind_tally(nb::module_& module) {
  using count::Holding;
  using count::Moment;
  using count::Tally;
  nb::enum_<count::Hint>(module, "Hint")
      .value("NONE", count::Hint::none)
      .value("VIEW", count::Hint::view)
      .value("POINTWISE", count::Hint::pointwise);
  nb::enum_<Holding>(module, "Holding")
      .value("ELEMENTS", Holding::elements)
      .value("PARAMETERS", Holding::parameters)
      .value("GRADIENTS", Holding::gradients)
      .value("OPTIMIZER", Holding::optimizer)
      .value("OUTPUTS", Holding::outputs)
      .value("SAVED", Holding::saved);
  nb::class_<Moment>(module, "Moment")
      .def(nb::init<std::uint64_t, std::optional<std::uint64_t>, bool>(), "next_node"_a,
           "running_node"_a.none(), "recording"_a);
  nb::class_<Tally>(module, "Tally")
      .def("__init__",
           [](Tally* self, const std::vector<std::optional<LayerId>>& parents) {
             std::vector<LayerId> ids;
             ids.reserve(parents.size());
             for (const auto& parent : parents) ids.push_back(parent.value_or(kNoLayer));
             new (self) Tally{std::move(ids)};
           })
      .def("enter", &Tally::enter)
      .def("leave", &Tally::leave, "moment"_a, "forward_macs"_a.none(), "backward_macs"_a.none())
      .def(
          "add",
          [](Tally& self, std::string_view name, count::Hint hint, const nb::list& arguments,
             const nb::list& results, std::optional<std::uint64_t> macs, const Moment& moment) {
            self.add({name, to_values(arguments), to_values(results), hint}, macs, moment);
          },
          "name"_a, "hint"_a, "arguments"_a, "results"_a, "macs"_a.none(), "moment"_a)
      .def("hold", &Tally::hold)
      .def("uncounted", &Tally::uncounted);
  module.def("has_formula", &count::has_formula);
}

}  // namespace

void bind_count(nb::module_& module) {
  using count::Outcome;
  using count::StoredCounts;
  using Place = std::tuple<std::optional<LayerId>, std::string, std::string>;
  bind_tally(module);
  module.def("fingerprint", &fingerprint);
  nb::class_<Counts>(module, "Counts")
      .def(
          "__init__",
          [](Counts* self, const count::Tally& tally, const std::vector<Place>& places,
             bool backward, bool saved, bool optimizer) {
            if (places.empty()) throw nb::value_error("A model has at least one layer.");
            std::vector<LayerInfo> layers;
            layers.reserve(places.size());
            for (const auto& [parent, name, type] : places) {
              layers.push_back({parent.value_or(kNoLayer), name, type});
            }
            new (self) Counts{summarize(tally, layers, {backward, saved, optimizer})};
          },
          "tally"_a, "places"_a, "backward"_a, "saved"_a, "optimizer"_a)
      .def("json", [](const Counts& self) { return to_json(self); })
      .def(
          "table",
          [](const Counts& self, std::optional<std::size_t> depth, bool ascii) {
            return to_table(self, depth, ascii);
          },
          "depth"_a.none(), "ascii"_a);
  nb::enum_<Outcome>(module, "Outcome")
      .value("COUNTED", Outcome::counted)
      .value("FORWARD_ONLY", Outcome::forward_only)
      .value("SKIPPED", Outcome::skipped)
      .value("WEIGHTS", Outcome::weights);
  nb::class_<StoredCounts>(module, "StoredCounts")
      .def(nb::init<bool>())
      .def(
          "add",
          [](StoredCounts& self, LayerId entry, std::uint64_t group, std::uint64_t size,
             std::uint64_t calls, Outcome outcome, const count::Tally* tally) {
            self.cases.push_back({entry, group, size, calls, outcome,
                                  tally != nullptr ? tally->layers() : count::LayerTallies{}});
          },
          "entry"_a, "group"_a, "size"_a, "calls"_a, "outcome"_a, "tally"_a.none())
      .def("attach_to", [](const StoredCounts& self, Session& session) {
        session.attach(std::string{count::kAttachment}, encode(self));
      });
}

}  // namespace layerwatt::python
