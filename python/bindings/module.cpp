#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "analysis/analysis.hpp"
#include "analysis/budget.hpp"
#include "analysis/pass_log.hpp"
#include "bindings/backward.hpp"
#include "bindings/capture.hpp"
#include "model/error.hpp"
#include "model/text.hpp"
#include "report/csv_cells.hpp"
#include "report/emissions.hpp"
#include "report/report.hpp"
#include "runfile/reader.hpp"

namespace layerwatt::python {
namespace {

namespace fs = std::filesystem;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using nb::literals::operator""_a;

/// An Error becomes the OSError for its errno, such as FileExistsError, or else a ValueError.
void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (error.code() == 0) {
      PyErr_SetString(PyExc_ValueError, error.what());
      return;
    }
    const nb::object exception = nb::handle{PyExc_OSError}(error.code(), error.what());
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

std::vector<double> joules_of(const std::vector<Pass>& passes) {
  std::vector<double> joules;
  joules.reserve(passes.size());
  for (const Pass& pass : passes) joules.push_back(pass.joules.value_or(NAN));
  return joules;
}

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
      .def_prop_ro("source", [](const PassLog& self) { return name_of(self.profile().source); })
      .def_prop_ro("method", [](const PassLog& self) { return self.profile().method; });
}

void bind_analysis(nb::module_& module) {
  nb::class_<Grid>(module, "Grid")
      .def(
          "__init__",
          [](Grid* self, std::optional<double> grams, std::string source, std::optional<double> pue,
             std::optional<double> price) {
            Grid grid{grams, std::move(source), pue, price};
            grid.check();
            new (self) Grid{std::move(grid)};
          },
          "grams_per_kwh"_a.none(), "source"_a, "pue"_a.none(), "price_per_kwh"_a.none());
  nb::class_<Pass>(module, "Pass")
      .def_ro("start_seconds", &Pass::start_seconds)
      .def_ro("seconds", &Pass::seconds)
      .def_ro("joules", &Pass::joules);
  nb::class_<Analysis>(module, "Analysis")
      .def(
          "table",
          [](const Analysis& self, std::optional<std::size_t> depth, std::string_view sort,
             bool ascii) {
            return to_table(self.profile(), {depth, parse_sort_order(sort), ascii});
          },
          "depth"_a.none(), "sort"_a, "ascii"_a)
      .def_prop_ro("source", [](const Analysis& self) { return name_of(self.profile().source); })
      .def("json", [](const Analysis& self) { return to_json(self.profile()); })
      .def("save_csv", [](const Analysis& self,
                          const fs::path& path) { save_report(path, to_csv(self.profile())); })
      .def(
          "append_emissions",
          [](const Analysis& self, const fs::path& path,
             std::map<std::string, std::string> details) {
            return append_emissions(path, self.profile(), std::move(details));
          },
          WithoutGil{})
      .def_prop_ro("method", [](const Analysis& self) { return self.profile().method; })
      .def_prop_ro("loss_curve", [](const Analysis& self) { return self.profile().loss_curve; })
      .def("series", &Analysis::series, WithoutGil{})
      .def("passes", &Analysis::passes, WithoutGil{});
  module.def(
      "load",
      [](const fs::path& path, std::optional<double> watts_per_core, const Grid& grid) {
        return Analysis{runfile::open_run(path), {watts_per_core, grid}};
      },
      "path"_a, "watts_per_core"_a.none(), "grid"_a, WithoutGil{});
  module.def("printable", [](std::string_view text) { return printable(text); });
  module.def("inert_text", &inert_text);
}

void bind_session(nb::module_& module) {
  module.def("now", &now);
  nb::enum_<LossKind>(module, "LossKind")
      .value("TRAINING", LossKind::training)
      .value("EVALUATION", LossKind::evaluation)
      .value("GIVEN", LossKind::given);
  nb::class_<Budget>(module, "Budget")
      .def(nb::init<>())
      .def("add_loss",
           [](Budget& self, double value, LossKind kind) { self.add_loss({0, value, kind}); })
      .def("reset", &Budget::reset)
      .def(
          "exceeded",
          [](Budget& self, std::optional<double> joules, std::optional<double> per_loss,
             std::uint64_t window) { return self.exceeded({joules, per_loss, window}); },
          "joules"_a.none(), "joules_per_loss"_a.none(), "window"_a);
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, std::optional<fs::path> path, std::optional<double> watts_per_core,
             const Grid& grid, bool leave_out_cpu, bool leave_out_ram, Budget& budget) {
            if (watts_per_core) check_watts_per_core(*watts_per_core);
            new (self) Session{{.path = std::move(path),
                                .watts_per_core = watts_per_core,
                                .grid = grid,
                                .leave_out_cpu = leave_out_cpu,
                                .leave_out_ram = leave_out_ram,
                                .on_readings = std::bind_front(&Budget::take, &budget)}};
          },
          "path"_a.none(), "watts_per_core"_a.none(), "grid"_a, "leave_out_cpu"_a,
          "leave_out_ram"_a, "budget"_a, nb::keep_alive<1, 7>())
      .def("add_loss", [](Session& self, Nanos time, double value,
                          LossKind kind) { self.add_loss({time, value, kind}); })
      .def("gather_readings", &Session::gather_readings)
      .def_prop_ro("problems", &Session::problems)
      .def(
          "define",
          [](Session& self, LayerId id, std::optional<LayerId> parent, std::string name,
             std::string type, std::optional<std::uint64_t> params, std::string region) {
            if (id >= kMaxLayers) throw Error{"The run has more layers than a run file can hold."};
            self.define(id, {parent.value_or(kNoLayer), std::move(name), std::move(type), params,
                             std::move(region)});
          },
          "id"_a, "parent"_a.none(), "name"_a, "type"_a, "params"_a.none(), "region"_a)
      .def("warn", &Session::warn)
      .def("set_unseen", [](Session& self, bool device,
                            bool collectives) { self.set_unseen({device, collectives}); })
      .def("mark_step", [](Session& self) { Track{self.recorder()}.mark(EventKind::user_step); })
      .def(
          "analyze", [](Session& self) { return Analysis{self.snapshot()}; }, WithoutGil{})
      .def("stop", &Session::stop, WithoutGil{});
}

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
      .value("COMPILED", Activity::compiled);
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
      .def("backward_pass",
           [](std::shared_ptr<Capture> self) {
             return std::make_shared<BackwardPass>(std::move(self));
           })
      .def("close", &Capture::close);
  nb::class_<BackwardPass>(module, "BackwardPass")
      .def("begin", &BackwardPass::begin)
      .def("end", &BackwardPass::end);
  nb::class_<BackwardPass::Hook>(module, "_Hook")
      .def("__call__", [](const BackwardPass::Hook& self, nb::handle /*gradients*/) {
        self.pass->arrive(self.path);
      });
}

}  // namespace
}  // namespace layerwatt::python

NB_MODULE(_core, module) {
  using namespace layerwatt::python;
  nb::set_leak_warnings(false);  // A job may exit with a profile still open.
  nb::register_exception_translator(translate);
  module.attr("version") = LAYERWATT_VERSION;
  bind_series(module);
  bind_analysis(module);
  bind_session(module);
  bind_capture(module);
}
