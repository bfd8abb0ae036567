#include "base/error.hpp"
#include "bindings/bind.hpp"
#include "energy/budget.hpp"
#include "energy/split.hpp"
#include "results/results.hpp"
#include "session/session.hpp"

namespace layerwatt::python {
namespace {

/// It never raises for a wrong code, since a warning must not end the user's job.
Diagnostic diagnostic_of(std::string_view code, const nb::args& values) {
  std::vector<Diagnostic::Argument> arguments;
  std::string as_text{code};
  for (const nb::handle value : values) {
    const std::string text = text_of(value);
    if (std::int64_t whole = 0; nb::try_cast(value, whole, false)) {
      arguments.emplace_back(whole);
    } else if (nb::isinstance<nb::float_>(value)) {
      arguments.emplace_back(nb::cast<double>(value));
    } else {
      arguments.emplace_back(text);
    }
    as_text.append(" ").append(text);
  }
  return Diagnostic::named(code, std::move(arguments)).value_or(Diagnostic{Code::uncoded, as_text});
}

std::vector<std::string> messages_of(const Diagnostics& diagnostics) {
  std::vector<std::string> messages;
  for (const Diagnostic& diagnostic : diagnostics) messages.push_back(message(diagnostic));
  return messages;
}

}  // namespace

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
      .def("spent",
           [](Budget& self) {
             const auto [joules, source] = self.spent();
             return std::pair{joules, name_of(source)};
           })
      .def(
          "exceeded",
          [](Budget& self, std::optional<double> joules, std::optional<double> per_loss,
             std::uint64_t window) { return self.exceeded({joules, per_loss, window}); },
          "joules"_a.none(), "joules_per_loss"_a.none(), "window"_a);
  nb::class_<Track>(module, "OwnWork")
      .def(
          "__init__", [](Track* self, Session& session) { new (self) Track{session.recorder()}; },
          nb::keep_alive<1, 2>())
      .def("begin", [](Track& self) { self.enter(Activity::profiler); })
      .def("end", [](Track& self) { self.exit(); });
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, std::optional<fs::path> path, std::optional<double> watts_per_core,
             const Grid& grid, bool leave_out_cpu, bool leave_out_ram, bool leave_out_gpu,
             Budget& budget) {
            if (watts_per_core) check_watts_per_core(*watts_per_core);
            new (self) Session{{.path = std::move(path),
                                .sensors = {.leave_out_cpu = leave_out_cpu,
                                            .leave_out_ram = leave_out_ram,
                                            .leave_out_gpu = leave_out_gpu},
                                .watts_per_core = watts_per_core,
                                .grid = grid,
                                .on_readings = std::bind_front(&Budget::take, &budget)}};
          },
          "path"_a.none(), "watts_per_core"_a.none(), "grid"_a, "leave_out_cpu"_a,
          "leave_out_ram"_a, "leave_out_gpu"_a, "budget"_a, nb::keep_alive<1, 8>())
      .def("add_loss", [](Session& self, Nanos time, double value,
                          LossKind kind) { self.add_loss({time, value, kind}); })
      .def("gather_readings", &Session::gather_readings)
      .def("add_region",
           [](Session& self, std::string name, Nanos begin, Nanos end, std::uint64_t tokens) {
             self.add_region({{begin, std::max(begin, end)}, std::move(name), tokens});
           })
      .def_prop_ro("problems", [](const Session& self) { return messages_of(self.problems()); })
      .def(
          "define",
          [](Session& self, LayerId id, std::optional<LayerId> parent, std::string name,
             std::string type, std::optional<std::uint64_t> params, std::string region) {
            if (id >= kMaxLayers) throw Error{"The run has more layers than a run file can hold."};
            self.define(id, {parent.value_or(kNoLayer), std::move(name), std::move(type), params,
                             std::move(region)});
          },
          "id"_a, "parent"_a.none(), "name"_a, "type"_a, "params"_a.none(), "region"_a)
      .def("warn",
           [](Session& self, std::string_view code, const nb::args& arguments) {
             const Diagnostic warning = diagnostic_of(code, arguments);
             self.warn(warning);
             return message(warning);
           })
      .def("declare_devices_known", [](Session& self) { self.devices().declare_known(); })
      .def("attach",
           [](Session& self, std::string kind, const nb::bytes& bytes) {
             self.attach(std::move(kind), {bytes.c_str(), bytes.size()});
           })
      .def("set_unseen", [](Session& self, bool device,
                            bool collectives) { self.set_unseen({device, collectives}); })
      .def("mark_step", [](Session& self) { Track{self.recorder()}.mark(EventKind::user_step); })
      .def(
          "analyze", [](Session& self) { return Results{self.snapshot()}; }, Lengthy{})
      .def(
          "write_failure",
          [](Session& self) {
            const auto failure = self.write_failure();
            return failure ? std::optional{message(*failure)} : std::nullopt;
          },
          WithoutGil{})
      .def("stop", &Session::stop, WithoutGil{});
}

}  // namespace layerwatt::python
