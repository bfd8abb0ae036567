#include "report/report.hpp"

#include <algorithm>

#include "api/observed_thread.hpp"
#include "results/results.hpp"

namespace layerwatt::v1 {

struct Report::Contents {
  explicit Contents(auto source) : results{std::move(source)} {}

  Results results;
};

Report Report::load(std::string_view path) {
  const std::filesystem::path whole{path};
  return detail::with_public_errors(
      [&] { return Report{std::make_shared<Contents>(std::span{&whole, 1})}; });
}

Report Session::report() {
  detail::settle_observed(*core_);
  return detail::with_public_errors(
      [&] { return Report{std::make_shared<Report::Contents>(core_->snapshot())}; });
}

void Report::write(Format format, const std::function<void(std::string_view)>& take) const {
  const Profile& profile = contents_->results.profile();
  take(detail::with_public_errors([&] {
    switch (format) {
      case Format::table:
        return to_table(profile, {.full = true});
      case Format::json:
        return to_json(profile);
      case Format::csv:
        return to_csv(profile);
      case Format::html:
        return to_html(profile, contents_->results);
    }
    throw Error{"There is no such format. Choose table, json, csv or html."};
  }));
}

void Report::save(std::string_view path, Format format) const {
  detail::with_public_errors(
      [&] { save_report(path, [&](const Writer& take) { write(format, take); }); });
}

double Report::seconds() const noexcept { return contents_->results.profile().seconds; }

std::optional<double> Report::joules() const noexcept {
  const std::optional<Energy>& energy = contents_->results.profile().energy;
  return energy ? std::optional{energy->joules} : std::nullopt;
}

bool Report::measured() const noexcept {
  return contents_->results.profile().source == Source::measured;
}

std::uint64_t Report::steps() const noexcept { return contents_->results.profile().steps.count; }

std::optional<Figures> Report::layer(std::string_view name, Phase phase) const noexcept {
  const auto& rows = contents_->results.profile().layers;
  const auto row = std::ranges::find(rows, name, &layerwatt::Layer::name);
  const auto index = static_cast<std::size_t>(phase);
  if (row == rows.end() || index >= kPhases.size() || !row->phases[index]) return std::nullopt;
  const PhaseCost& cost = *row->phases[index];
  Figures figures{cost.calls, cost.total.seconds};
  if (cost.total.energy) figures.joules = cost.total.energy->joules;
  if (cost.work) figures.macs = cost.work->macs;
  return figures;
}

}  // namespace layerwatt::v1
