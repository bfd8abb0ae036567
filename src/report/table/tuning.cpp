#include <fmt/format.h>

#include <ranges>

#include "report/bench_report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {
namespace {

// A shorter one-off cost is not worth a sentence.
constexpr double kNotableOneOffSeconds = 1;
constexpr std::size_t kLongestName = 38;

std::string saving_range(const Interval& saving) {
  return fmt::format("{:.0f} to {:.0f}%", 100 * saving.low, 100 * saving.high);
}

/// A combination is told from the others by its last changes.
std::string short_name(std::string_view name) {
  const std::size_t cut = name.size() > kLongestName
                              ? name.find(" + ", name.size() - kLongestName + 3)
                              : std::string::npos;
  return cut == std::string::npos ? shortened(name, kLongestName)
                                  : "..." + std::string{name.substr(cut)};
}

std::string saving_cell(double saving, const TextStyle& style) {
  return saving < -1 ? fmt::format("costs {}{:.1f}x", style.about, 1 - saving)
                     : fmt::format("{}{:.1f}%", style.about, 100 * saving);
}

Row tuned_row(const TunedTrial& trial, const char* verdict, const TextStyle& style) {
  const auto& [joules, seconds] = trial.per_sample;
  const auto& saving = trial.saving;
  return {style.text(short_name(trial.facts.name)) + (trial.on_pareto_front ? " *" : ""),
          verdict,
          joules ? style.joules(joules->value) : "",
          seconds ? style.time(seconds->value) : "",
          saving ? saving_cell(saving->value, style) : "",
          saving && trial.pairs > 2 ? saving_range(*saving) : ""};
}

std::string trials_table(const Tuning& tuning, const TextStyle& style) {
  std::vector<Row> rows{{"", "", style.energy_word, "time", "", "95%"},
                        {"Trial", "", "a sample", "a sample", "saving", "interval"},
                        {},
                        tuned_row(tuning.baseline, "", style)};
  std::vector<Row> apart;
  for (const TunedTrial& trial : tuning.trials) {
    const bool is_apart = trial.facts.alters_training;
    const char* const verdict = trial.rejection ? "rejected" : "accepted";
    (is_apart ? apart : rows).push_back(tuned_row(trial, is_apart ? "apart" : verdict, style));
  }
  if (!apart.empty()) rows.emplace_back();
  rows.insert(rows.end(), apart.begin(), apart.end());
  std::string out = style.table(std::move(rows), 2);
  if (tuning.baseline.per_sample.joules) {
    out += "* On the Pareto front: no valid trial is both faster and cheaper.\n";
  }
  for (const TunedTrial& trial : tuning.trials) {
    if (!trial.rejection) continue;
    out += wrap(style.text(trial.facts.name + ": " + message(*trial.rejection)), "  ");
  }
  return out;
}

std::string best_lines(const TunedTrial& best, const Tuning& tuning, const TextStyle& style) {
  const Interval saving = best.saving.value_or(Interval{});
  const Interval slowdown = best.slowdown.value_or(Interval{});
  std::string text = fmt::format(
      "{}{} saves {}{:.1f}% of the energy per sample ({}), and takes {:.2f} times as long "
      "({:.2f} to {:.2f}). That is from {} fresh pairs of runs. Its outputs differ by {:.2g}",
      kTableOpening, style.text(best.facts.name), style.estimated ? "an estimated " : "",
      100 * saving.value, saving_range(saving), slowdown.value, slowdown.low, slowdown.high,
      best.pairs, best.facts.output_difference.value_or(0));
  if (const auto& gradients = best.facts.gradient_difference) {
    text += fmt::format(" and its gradients by {:.2g}", *gradients);
  }
  text += fmt::format(", within a tolerance of {:g}.", tuning.limits.tolerance);
  const double one_off = best.facts.one_off_seconds.value_or(0);
  if (one_off - tuning.baseline.facts.one_off_seconds.value_or(0) >= kNotableOneOffSeconds) {
    text += fmt::format(" Its start takes {}, which about {} steps pay back.", style.time(one_off),
                        format_count(best.payback_steps.value_or(0)));
  }
  std::string out = wrap(text, "");
  if (const auto& saved = tuning.projected) {
    const Carbon& carbon = saved->carbon;
    out +=
        wrap(fmt::format(
                 "Over {} steps it saves {}{} kWh ({} to {}){} and {}{} CO2e, at {:g} g/kWh.",
                 format_count(static_cast<double>(saved->steps)), style.about,
                 format_plain(saved->kwh.value), format_plain(saved->kwh.low),
                 format_plain(saved->kwh.high),
                 carbon.cost ? ", " + style.about + format_plain(*carbon.cost) + " in money" : "",
                 style.about, format_grams(1000 * carbon.kg.value_or(0), style.ascii),
                 carbon.grams_per_kwh),
             "");
  }
  out += '\n';
  for (const auto line : std::views::split(best.facts.code, '\n')) {
    const std::string code = style.text(std::string{line.begin(), line.end()});
    out += code.empty() ? "\n" : "    " + code + "\n";
  }
  return out;
}

}  // namespace

std::string to_table(const Tuning& tuning, bool ascii) {
  const TextStyle style{tuning.source, ascii};
  std::string out = tuning.best
                        ? best_lines(*tuning.best, tuning, style)
                        : std::string{kTableOpening} + "no change was shown to save energy.\n";
  out += "\n" + trials_table(tuning, style);
  if (!tuning.method.empty()) out += "\n" + wrap(style.text(message(tuning.method)), "");
  return out + style.warnings(tuning.warnings);
}

}  // namespace layerwatt
