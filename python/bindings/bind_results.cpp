#include "base/power_window.hpp"
#include "base/text.hpp"
#include "bindings/bind.hpp"
#include "report/csv_cells.hpp"
#include "report/emissions.hpp"
#include "report/report.hpp"
#include "report/table/layout.hpp"
#include "results/results.hpp"

namespace layerwatt::python {

void bind_results(nb::module_& module) {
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
  nb::class_<Results>(module, "Analysis")
      .def(
          "table",
          [](const Results& self, std::optional<std::size_t> depth, std::string_view sort,
             bool ascii) {
            return to_table(self.profile(), {depth, parse_sort_order(sort), ascii});
          },
          "depth"_a.none(), "sort"_a, "ascii"_a)
      .def_prop_ro("source", [](const Results& self) { return name_of(self.profile().source); })
      .def("json", [](const Results& self) { return to_json(self.profile()); })
      .def("save_csv", [](const Results& self,
                          const fs::path& path) { save_report(path, to_csv(self.profile())); })
      .def(
          "save_html",
          [](const Results& self, const fs::path& path) {
            save_report(path, [&](const Writer& write) { write(to_html(self.profile(), self)); });
          },
          Lengthy{})
      .def(
          "save_perfetto",
          [](const Results& self, const fs::path& path) {
            save_report(path,
                        [&](const Writer& write) { write_perfetto(self.profile(), self, write); });
          },
          Lengthy{})
      .def(
          "notebook", [](const Results& self) { return to_notebook(self.profile(), self); },
          Lengthy{})
      .def(
          "append_emissions",
          [](const Results& self, const fs::path& path,
             std::map<std::string, std::string> details) {
            return append_emissions(path, self.profile(), std::move(details));
          },
          WithoutGil{})
      .def_prop_ro("method", [](const Results& self) { return message(self.profile().method); })
      .def_prop_ro("loss_curve", [](const Results& self) { return self.profile().loss_curve; })
      .def(
          "series", [](const Results& self, std::size_t depth) { return self.series(depth); },
          Lengthy{})
      .def(
          "passes",
          [](const Results& self, std::string_view layer, std::string_view phase) {
            return self.passes(layer, phase);
          },
          Lengthy{});
  module.def(
      "load",
      [](const fs::path& path, std::optional<double> watts_per_core, const Grid& grid,
         std::optional<fs::path> power, std::optional<double> power_window_ms) {
        AnalysisOptions options{watts_per_core, grid, std::move(power)};
        if (power_window_ms) options.power_window = power_window_from_ms(*power_window_ms);
        return Results{std::span{&path, 1}, options};
      },
      "path"_a, "watts_per_core"_a.none(), "grid"_a, "power"_a.none(), "power_window_ms"_a.none(),
      Lengthy{});
  module.def("printable", [](std::string_view text) { return printable(text); });
  module.def("barred_table", [](const std::vector<Row>& rows, std::size_t text_columns,
                                std::vector<std::size_t> least_widths) {
    return align(rows, {"-", text_columns, " | ", " |", std::move(least_widths)});
  });
  module.def("show_progress", [](std::uint64_t done, std::uint64_t total, nb::handle label) {
    draw_progress(done, total,
                  std::to_string(done + 1) + "/" + std::to_string(total) + " " + text_of(label));
  });
  module.def("wipe_progress", &wipe_progress);
  module.def("inert_text", &escape_formula);
}

}  // namespace layerwatt::python
