#include "ranks/merge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "analysis/carbon.hpp"

namespace layerwatt::ranks {
namespace {

/// Warnings that differ only in their figures are given once, with who gave them.
void merge_warnings(std::span<const Analysed> all, std::size_t workers, Profile& job) {
  struct Said {
    std::string text;
    const Process* first;
    std::size_t others = 0;
    bool varies = false;
  };
  std::vector<Said> said;
  std::map<std::pair<std::string, std::size_t>, std::size_t> places;
  for (const Analysed& one : all) {
    std::map<std::string, std::size_t> repeats;
    for (const std::string& warning : one.profile->warnings) {
      std::string shape = warning;
      std::erase_if(shape, [](unsigned char c) { return std::isdigit(c) != 0; });
      const auto [place, fresh] = places.try_emplace({shape, repeats[shape]++}, said.size());
      if (fresh) {
        said.push_back({warning, one.process});
      } else if (!one.process->member.launcher) {
        ++said[place->second].others;
        said[place->second].varies |= said[place->second].text != warning;
      }
    }
  }
  for (const Said& one : said) {
    const bool general = !one.first->member.launcher && one.others + 1 == workers && !one.varies;
    const std::string others = one.others > 0 ? fmt::format(", and {} more", one.others) : "";
    job.warnings.push_back(
        general ? one.text : fmt::format("{} ({}{})", one.text, one.first->label(), others));
  }
}

void set_shares(Profile& job) {
  const double total = job.energy.value_or(Energy{}).joules;
  const auto set = [&](Cost& cost) {
    cost.share =
        cost.energy && total > 0 ? std::optional{cost.energy->joules / total} : std::nullopt;
  };
  for (Outside& row : job.outside) set(row.cost);
  for (Layer& layer : job.layers) {
    set(layer.total);
    for (auto& phase : layer.phases) {
      if (phase) set(phase->total);
    }
  }
}

void sum_overhead(std::span<const Analysed> all, std::size_t workers, Profile& job) {
  Overhead sum;
  double watched = 0;
  for (const Analysed& one : all) {
    const auto& own = one.profile->overhead;
    if (!own) return;
    sum.seconds += own->seconds;
    sum.background_cpu_seconds += own->background_cpu_seconds;
    if (!one.process->member.launcher) watched += one.profile->seconds;
  }
  sum.relate(watched, job.seconds * static_cast<double>(std::max<std::size_t>(workers, 1)));
  job.overhead = sum;
}

void price_job(std::span<const Analysed> all, Profile& job) {
  const Carbon& first = all.front().profile->carbon;
  job.carbon = price_carbon(
      job.energy, {first.grams_per_kwh, first.intensity_source, first.pue, first.price_per_kwh});
  const auto differs = [&](const Analysed& one) {
    const Carbon& other = one.profile->carbon;
    return !one.process->member.launcher &&
           (other.grams_per_kwh != first.grams_per_kwh || other.pue != first.pue ||
            other.price_per_kwh != first.price_per_kwh);
  };
  if (std::ranges::any_of(all, differs)) {
    job.warnings.push_back(fmt::format(
        "The processes were given different grids. Carbon and cost are at the figures of {}.",
        all.front().process->label()));
  }
}

}  // namespace

Profile merge(std::span<const Analysed> all) {
  const std::span workers{all.begin(), std::ranges::find_if(all, [](const Analysed& one) {
                            return one.process->member.launcher;
                          })};
  Profile job;
  TimeRange whole{INT64_MAX, INT64_MIN};
  for (const Analysed& one : all) {
    const RunInfo& info = one.process->info();
    whole = {std::min(whole.begin, info.unix_start),
             std::max(whole.end, info.unix_start + info.range.length())};
  }
  job.seconds = to_seconds(whole.length());
  sum_rows(workers, job);
  sum_energy(all, job);
  if (job.energy && job.seconds > 0) job.mean_watts = job.energy->joules / job.seconds;
  if (workers.size() == 1) job.idle_watts = workers.front().profile->idle_watts;
  if (workers.size() > 1) {
    job.method += fmt::format(" Figures are summed over {} processes.", workers.size());
    if (job.source == Source::measured || job.source == Source::mixed) {
      job.method += " Those that share a counter have equal parts of it.";
    }
  }
  set_shares(job);
  sum_overhead(all, workers.size(), job);
  list_ranks(workers, job);
  price_job(all, job);
  merge_warnings(all, workers.size(), job);
  return job;
}

}  // namespace layerwatt::ranks
