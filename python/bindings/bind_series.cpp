#include "bindings/bind.hpp"
#include "energy/pass_log.hpp"
#include "session/session.hpp"

namespace layerwatt::python {
namespace {

std::vector<double> joules_of(const std::vector<Pass>& passes) {
  std::vector<double> joules;
  joules.reserve(passes.size());
  for (const Pass& pass : passes) joules.push_back(pass.joules.value_or(NAN));
  return joules;
}

}  // namespace

void bind_series(nb::module_& module) {
  nb::class_<Series::Side>(module, "Side")
      .def_prop_ro("joules", [](const Series::Side& self) { return joules_of(self.passes); })
      .def_prop_ro("sum", [](const Series::Side& self) { return self.sum.value_or(NAN); })
      .def_prop_ro("mean", [](const Series::Side& self) { return self.mean().value_or(NAN); });
  nb::class_<Series>(module, "Series")
      .def_ro("forward", &Series::forward)
      .def_ro("backward", &Series::backward)
      .def_prop_ro("totals", [](const Series& self) { return joules_of(self.totals()); })
      .def_prop_ro("sum", [](const Series& self) {
        return add_known(self.forward.sum, self.backward.sum).value_or(NAN);
      });
  nb::class_<LossBlock>(module, "LossBlock")
      .def_ro("mean_loss", &LossBlock::mean_loss)
      .def_ro("joules", &LossBlock::joules)
      .def_ro("progress", &LossBlock::progress)
      .def_ro("joules_per_loss", &LossBlock::joules_per_loss);
  module.attr("LOSS_MODULE") = kNoLayer;
  nb::class_<PassLog>(module, "PassLog")
      .def("__init__",
           [](PassLog* self, const std::vector<LayerId>& layers) { new (self) PassLog{layers}; })
      .def(
          "update", [](PassLog& self, Session& session) { self.update(session.snapshot()); },
          WithoutGil{})
      .def("forget", [](PassLog& self) { self.forget_before(now()); })
      .def(
          "series",
          [](const PassLog& self, std::size_t index) -> const Series& {
            return self.series().at(index);
          },
          nb::rv_policy::reference_internal)
      .def("losses", &PassLog::losses)
      .def("loss_blocks", &PassLog::loss_blocks)
      .def_prop_ro("source", [](const PassLog& self) { return name_of(self.source()); })
      .def_prop_ro("method", [](const PassLog& self) { return message(self.method()); });
}

}  // namespace layerwatt::python
