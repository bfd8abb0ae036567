#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "model/error.hpp"
#include "model/text.hpp"
#include "report/layout.hpp"
#include "report/report.hpp"
#include "report/units.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kRowsByDefault = 60;

class Table {
 public:
  Table(const Profile& profile, const TableOptions& options)
      : profile_{&profile}, options_{options}, children_(profile.layers.size() + 1) {
    std::vector<std::size_t> path{profile.layers.size()};  // The last place holds the roots.
    std::map<std::size_t, std::size_t> rows_at_depth;
    for (std::size_t i = 0; i < profile.layers.size(); ++i) {
      const Layer& layer = profile.layers[i];
      path.resize(layer.depth + 1);
      children_[path.back()].push_back(i);
      path.push_back(i);
      ++rows_at_depth[layer.depth];
    }
    for (const Phase phase : kPhases) {
      if (std::ranges::any_of(profile.layers,
                              [&](const Layer& layer) { return layer.in(phase).has_value(); })) {
        phases_.push_back(phase);
      }
    }
    std::size_t rows = 0;
    for (const auto& [depth, count] : rows_at_depth) {
      rows += count;
      const bool shown =
          options.depth ? depth <= *options.depth : depth <= 1 || rows <= kRowsByDefault;
      if (shown) depth_ = depth;
      hidden_ += shown ? 0 : count;
    }
  }

  std::string render() {
    std::string out = summary() + "\n";
    add_header();
    rows_.emplace_back();
    add_children(profile_->layers.size(), "");
    if (!profile_->layers.empty()) rows_.emplace_back();
    for (const Outside& outside : profile_->outside) {
      Row row{std::string{name_of(outside.activity)}, "(outside)", ""};
      row.resize(row.size() + (phases_.size() > 1 ? 2 * phases_.size() : 0));
      add_row(std::move(row), outside.cost);
    }
    out += align(rows_, rule(), 2);
    if (hidden_ > 0) {
      out += fmt::format(
          "{} layers below depth {} are counted in their parents; raise the depth to list them.\n",
          hidden_, depth_);
    }
    out += loss_section();
    if (!profile_->warnings.empty()) out += '\n';
    for (const std::string& warning : profile_->warnings) {
      out += wrap("warning: " + text(warning), "  ");
    }
    return out;
  }

 private:
  [[nodiscard]] bool estimated() const { return profile_->source == Source::estimated; }
  [[nodiscard]] std::string_view rule() const { return options_.ascii ? "-" : "─"; }
  [[nodiscard]] std::string text(std::string_view raw) const {
    return printable(raw, options_.ascii);
  }
  [[nodiscard]] std::string time(double seconds) const {
    return format_seconds(seconds, options_.ascii);
  }
  [[nodiscard]] std::string joules(const std::optional<Energy>& energy) const {
    if (!energy) return "unknown";
    return (estimated() ? "~" : "") + format_joules(energy->joules, options_.ascii);
  }
  [[nodiscard]] std::string range(const std::optional<Energy>& energy) const {
    return energy ? format_joule_range(energy->low, energy->high, options_.ascii) : "";
  }

  [[nodiscard]] std::string summary() const {
    const Profile& profile = *profile_;
    std::string out{kTableOpening};
    if (profile.energy && profile.mean_watts) {
      out += fmt::format("{} {} in {}, {}{} on average", joules(profile.energy),
                         name_of(profile.source), time(profile.seconds), estimated() ? "~" : "",
                         format_watts(*profile.mean_watts, options_.ascii));
    } else {
      out += time(profile.seconds) + ", energy unknown";
    }
    if (estimated()) out += " (range " + range(profile.energy) + ")";
    if (profile.idle_watts) {
      out += ", " + format_watts(*profile.idle_watts, options_.ascii) + " when idle";
    }
    out += "\n" + wrap(text(profile.method), "") + carbon_line();

    const Steps& steps = profile.steps;
    if (!steps.mean_seconds || !steps.breakdown) return out;
    std::string line = fmt::format("{} step{} of {}", steps.count, steps.count == 1 ? "" : "s",
                                   time(*steps.mean_seconds));
    if (steps.stddev_seconds) {
      line += (options_.ascii ? " +/- " : " ± ") + time(*steps.stddev_seconds);
    }
    if (steps.warmup > 0) line += fmt::format(" ({} left out as warm-up)", steps.warmup);
    line += ": compute " + time(steps.breakdown->host_compute) + ", input " +
            time(steps.breakdown->input);
    if (steps.breakdown->compile > 0) line += ", compile " + time(steps.breakdown->compile);
    return out + wrap(line + ", other " + time(steps.breakdown->other) + ".", "");
  }

  [[nodiscard]] std::string carbon_line() const {
    const Carbon& carbon = profile_->carbon;
    if (!carbon.kg) return "";
    const std::string_view about = estimated() ? "~" : "";
    std::string line = fmt::format("{}{} CO2e at {:g} g/kWh ({}) and a PUE of {:g}", about,
                                   format_grams(*carbon.kg * 1000, options_.ascii),
                                   carbon.grams_per_kwh, text(carbon.intensity_source), carbon.pue);
    if (carbon.cost) {
      line += fmt::format("; cost {}{:.3g} at {:g} a kWh", about, *carbon.cost,
                          carbon.price_per_kwh.value_or(0));
    }
    return wrap(line + ".", "");
  }

  [[nodiscard]] std::string loss_section() const {
    if (profile_->loss_curve.empty()) return "";
    const auto amount = [&](std::optional<double> value) {
      return joules(value ? std::optional{Energy{*value}} : std::nullopt);
    };
    std::vector<Row> rows{
        {"Steps", "mean loss", estimated() ? "estimate" : "energy", "per unit of loss"}, {}};
    for (const LossBlock& block : profile_->loss_curve) {
      std::string price;
      if (block.progress) price = *block.progress ? amount(block.joules_per_loss) : "no progress";
      rows.push_back({fmt::format("{}-{}", block.first_step + 1, block.first_step + block.steps),
                      fmt::format("{:#.4g}", block.mean_loss), amount(block.joules), price});
    }
    std::string out = "\n" + align(rows, rule(), 1);
    if (const auto& knee = profile_->diminishing_returns) {
      out += fmt::format("After step {}, the last {} of the improvement took {} of the energy.\n",
                         knee->after_steps, format_percent(knee->improvement_share),
                         format_percent(knee->energy_share));
    }
    return out;
  }

  void add_header() {
    Row upper{"", "", ""};
    Row lower{"Layer", "Type", "Calls"};
    const std::string energy = estimated() ? "estimate" : "energy";
    for (std::size_t i = 0; phases_.size() > 1 && i < phases_.size(); ++i) {
      upper.insert(upper.end(), 2, std::string{name_of(phases_[i])});
      lower.insert(lower.end(), {"time", energy});
    }
    upper.insert(upper.end(), {"total", "total", estimated() ? "estimate's" : "95%", ""});
    lower.insert(lower.end(), {"time", energy, estimated() ? "range" : "interval", "share"});
    rows_ = {upper, lower};
  }

  void add_row(Row row, const Cost& total) {
    row.insert(row.end(), {time(total.seconds), joules(total.energy), range(total.energy),
                           total.share ? format_percent(*total.share) : ""});
    rows_.push_back(std::move(row));
  }

  void add_children(std::size_t parent, const std::string& indent) {
    std::vector<std::size_t> children = children_[parent];
    std::ranges::stable_sort(children, std::greater{}, [&](std::size_t child) {
      const Cost& cost = profile_->layers[child].total;
      if (options_.sort == SortOrder::energy) return cost.energy ? cost.energy->joules : 0;
      return options_.sort == SortOrder::time ? cost.seconds : 0;
    });
    for (const std::size_t child : children) {
      const Layer& layer = profile_->layers[child];
      std::string branch;
      std::string below;
      if (layer.depth > 0 && child == children.back()) {
        branch = options_.ascii ? "`-" : "└─";
        below = "  ";
      } else if (layer.depth > 0) {
        branch = options_.ascii ? "|-" : "├─";
        below = options_.ascii ? "| " : "│ ";
      }
      add_layer(layer, indent + branch);
      if (layer.depth < depth_) add_children(child, indent + below);
    }
  }

  void add_layer(const Layer& layer, const std::string& indent) {
    const auto& forward = layer.in(Phase::forward);
    Row row{indent + (layer.name.empty() ? "(model)" : text(layer.short_name)),
            text(layer.region.empty() ? layer.type : layer.type + " [" + layer.region + "]"),
            forward && forward->calls > 0 ? std::to_string(forward->calls) : ""};
    for (std::size_t i = 0; phases_.size() > 1 && i < phases_.size(); ++i) {
      const auto& phase = layer.in(phases_[i]);
      row.push_back(phase ? time(phase->total.seconds) : "");
      row.push_back(phase ? joules(phase->total.energy) : "");
    }
    add_row(std::move(row), layer.total);
  }

  const Profile* profile_;
  TableOptions options_;
  std::vector<std::vector<std::size_t>> children_;
  std::vector<Phase> phases_;
  std::size_t depth_ = 0;
  std::size_t hidden_ = 0;
  std::vector<Row> rows_;
};

}  // namespace

SortOrder parse_sort_order(std::string_view name) {
  if (name == "model") return SortOrder::model;
  if (name == "energy") return SortOrder::energy;
  if (name == "time") return SortOrder::time;
  throw Error{fmt::format("Cannot sort by '{}'. Choose model, energy or time.", printable(name))};
}

std::string to_table(const Profile& profile, const TableOptions& options) {
  return Table{profile, options}.render();
}

}  // namespace layerwatt
