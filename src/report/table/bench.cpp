#include <fmt/format.h>

#include <algorithm>

#include "report/bench_report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {
namespace {

std::string joules_cell(const std::optional<Energy>& energy, const TextStyle& style) {
  return energy ? style.joules(energy->joules) : "unknown";
}

const char* range_word(const TextStyle& style) { return style.estimated ? "range" : "interval"; }

std::vector<const IsolatedLayer*> isolated_rows(const Isolation& isolation,
                                                const TableOptions& options) {
  std::vector<const IsolatedLayer*> rows;
  for (const IsolatedLayer& layer : isolation.layers) {
    if (layer.depth <= options.depth.value_or(layer.depth)) rows.push_back(&layer);
  }
  std::ranges::stable_sort(rows, std::greater{}, [&](const IsolatedLayer* layer) {
    if (options.sort == SortOrder::energy) return layer->alone.energy.value_or(Energy{}).joules;
    return options.sort == SortOrder::time ? layer->alone.seconds : 0;
  });
  return rows;
}

std::string describe_setting(const Setting& setting, const TextStyle& style) {
  return style.text(setting.device + ", " + setting.precision) +
         (setting.batch_size ? fmt::format(", batch {}", *setting.batch_size) : "");
}

Row trial_row(const Trial& trial, const TextStyle& style) {
  const auto& [device, precision, batch] = trial.setting;
  Row row{style.text(device), style.text(precision), batch ? std::to_string(*batch) : ""};
  if (const auto& timing = trial.timing) {
    const bool unsettled = trial.source == Source::measured && !trial.settled;
    row.insert(
        row.end(),
        {style.time(timing->median), style.time(timing->upper_quartile - timing->lower_quartile),
         format_plain(timing->samples_per_second),
         fmt::format("{:.2f}x", trial.speedup.value_or(1)), joules_cell(trial.energy, style),
         style.joules(trial.joules_per_sample), unsettled ? "unsettled" : ""});
  } else {
    row.emplace_back("failed");
  }
  row.resize(10);
  return row;
}

}  // namespace

std::string to_table(const Isolation& isolation, const TableOptions& options) {
  const TextStyle style{isolation.source, options.ascii};
  const TextStyle in_run{isolation.in_run_source.value_or(Source::none), options.ascii};
  std::vector<Row> rows{{"", "", "", "alone", "alone", "", "in run", "in run", "", "", ""},
                        {"Layer", "Type", "Phase", "time", style.energy_word, range_word(style),
                         "time", in_run.energy_word, range_word(in_run), "differs", ""},
                        {}};
  for (const IsolatedLayer* layer : isolated_rows(isolation, options)) {
    const CallCost run = layer->in_run.value_or(CallCost{});
    std::string note = layer->same_as ? "as " + style.text(*layer->same_as) : "";
    if (!layer->settled && isolation.source == Source::measured) note = "unsettled";
    // An estimate's range is one factor for every row, and the method gives it.
    rows.push_back({layer->name.empty() ? "(model)" : style.text(layer->name),
                    style.text(layer->type), std::string{name_of(layer->phase)},
                    style.time(layer->alone.seconds), joules_cell(layer->alone.energy, style),
                    style.estimated ? "" : style.range(layer->alone.energy),
                    layer->in_run ? style.time(run.seconds) : "",
                    layer->in_run ? joules_cell(run.energy, in_run) : "",
                    in_run.estimated ? "" : in_run.range(run.energy),
                    layer->difference ? fmt::format("{:+.0f}%", 100 * *layer->difference) : "",
                    note});
  }
  return std::string{kTableOpening} +
         "one call of each layer with its children, replayed alone.\n" +
         wrap(style.text(message(isolation.method)), "") + "\n" + style.table(std::move(rows), 3) +
         style.warnings(isolation.warnings);
}

std::string to_table(const Benchmark& benchmark, bool ascii) {
  const TextStyle plain{Source::none, ascii};
  std::vector<Row> rows{{"", "", "", "median", "middle", "samples", "", "energy", "energy", ""},
                        {"Device", "Precision", "Batch", "time", "half", "a second", "speed-up",
                         "a call", "a sample", ""},
                        {}};
  std::vector<std::string> notes;
  for (const Trial& trial : benchmark.trials) {
    rows.push_back(trial_row(trial, {trial.source, ascii}));
    std::string note = (trial.source == Source::estimated ? "~ " : "") + message(trial.method);
    if (trial.error) note = describe_setting(trial.setting, plain) + " failed: " + *trial.error;
    if (!note.empty() && std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
  }
  std::string out = plain.table(std::move(rows), 2) + "\n";
  if (benchmark.cheapest) {
    const Trial& trial = benchmark.trials[*benchmark.cheapest];
    const TextStyle style{trial.source, ascii};
    out +=
        fmt::format("Cheapest per sample: {} ({}, {}).\n", describe_setting(trial.setting, style),
                    style.joules(trial.joules_per_sample), name_of(trial.source));
  }
  if (benchmark.fastest) {
    out += fmt::format("Most samples a second: {}.\n",
                       describe_setting(benchmark.trials[*benchmark.fastest].setting, plain));
  }
  for (const std::string& note : notes) out += wrap(plain.text(note), "  ");
  return out + plain.warnings(benchmark.warnings);
}

}  // namespace layerwatt
